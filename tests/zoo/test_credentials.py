"""Passwords and keys reach the env, and no file, output or upload."""

import io
import pickle
import signal
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from sb3_extra.zoo._credentials import without_credentials, words_without_credentials
from tests.zoo.helpers import final_model, run_folder, tiny_config
from tests.zoo.test_hub import hub  # noqa: F401
from tests.zoo.test_stopping import EVENTS, Scripted, script, send  # noqa: F401
from tests.zoo.test_study import started  # noqa: F401

ENV, SECRET = "Guarded-v0", "hunter2"
RUN = run_folder("ppo_penalty", env=ENV)
KEY = f"--env-kwargs \"api_key:'{SECRET}'\""


class Guarded(CartPoleEnv):
    def __init__(self, api_key, level, render_mode=None):
        if (api_key, level) != (SECRET, 7):
            raise RuntimeError("refused")
        super().__init__(render_mode=render_mode)


@pytest.fixture(autouse=True)
def guarded(monkeypatch):
    monkeypatch.setitem(gym.registry, ENV, gym.envs.registration.EnvSpec(ENV, Guarded, max_episode_steps=5))


def files_with(word, folder):
    def content(path):
        if not zipfile.is_zipfile(path):
            return path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))

    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return [path.name for path in files if word.encode() in content(path)]


@pytest.mark.parametrize(
    "value",
    [
        "postgresql://me:hunter2@db:5432/trials",
        "mysql+pymysql://me:p@ss/hunter2@db/trials",
        "https://hunter2@sim.example/level",
        "postgresql://db/trials?user=me&password=hunter2",
        "dict(api_key='hunter2')",
        {"server": [{"db_password": "hunter2"}]},
        {"headers": {"Authorization": "Bearer hunter2", "X-Api-Key": "hunter2"}},
        {"password": 20242},
        {"credentials": ("me", "hunter2")},
        {"credentials": {"user": "me", "pass": "hunter2"}},
    ],
)
def test_a_credential_is_hidden(value):
    hidden = str(without_credentials(value))
    assert "<hidden>" in hidden and "hunter2" not in hidden and "20242" not in hidden


@pytest.mark.parametrize(
    "value", ["postgresql://me@db:5432/trials", "http://host:80/a@b", {"pad_token": "<pad>", "key": "C", "secret": 7}]
)
def test_what_is_no_credential_stays(value):
    assert without_credentials(value) == value


def test_a_command_line_hides_values_with_and_without_quotes():
    words = ["token:'hunter2'", "password:20242", "n_envs:2"]
    assert words_without_credentials(words) == ["token:'<hidden>'", "password:<hidden>", "n_envs:2"]


def test_a_run_saves_no_credential_and_goes_on_when_it_is_given_again(command, refusal):
    EVENTS[32] = send(signal.SIGINT)
    flags = f"{tiny_config('ppo_penalty', callback=f'{Scripted.__module__}.Scripted')} --env {ENV} -n 64"
    printed = command(f"train {flags} {KEY} level:7 --storage postgresql://me:{SECRET}@db/trials")
    assert "env_kwargs.api_key holds a credential" in refusal(f"resume {RUN}")
    printed += command(f"resume {RUN} {KEY}")
    assert final_model("ppo_penalty", env=ENV).num_timesteps == 64

    enjoy, again = f"enjoy --algo ppo_penalty --env {ENV} --no-render -n 5", f"train --algo ppo_penalty --env {ENV}"
    for line in (f"{again} -conf {RUN}/{ENV}/config.yml", enjoy, f"train {flags} -i {RUN}/{ENV}.zip"):
        assert "api_key holds a credential" in refusal(line)
        printed += command(f"{line} {KEY}")
    assert SECRET not in printed and files_with(SECRET, "logs") == []


def test_a_credential_of_the_env_for_evaluation_is_asked_for_too(command, refusal):
    EVENTS[32], evaluation = send(signal.SIGINT), KEY.replace("--env", "--eval-env")
    flags = f"{tiny_config('ppo_penalty', callback=f'{Scripted.__module__}.Scripted')} --env {ENV} -n 64 {KEY} level:7"
    command(f"train {flags} {evaluation} level:7")
    for line in (f"resume {RUN} {KEY}", f"train {flags} -i {RUN}/{ENV}.zip"):
        assert "with --eval-env-kwargs" in refusal(line)
    command(f"resume {RUN} {KEY} {evaluation}")
    assert final_model("ppo_penalty", env=ENV).num_timesteps == 64 and files_with(SECRET, "logs") == []


def test_the_traceback_in_a_runs_output_file_has_no_credential(monkeypatch):
    from sb3_extra.zoo._study import worker

    def fail(_order):
        raise ConnectionError(f"cannot reach postgresql://me:{SECRET}@db/levels")

    monkeypatch.setattr(worker, "serve", fail)
    monkeypatch.setattr(worker, "_stop_when_asked", lambda *_: None)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pickle.dumps(None))))
    with pytest.raises(SystemExit, match=r"(?s)Traceback.*in fail.*postgresql://me:<hidden>@db/levels$"):
        worker.main("1", "stop")


@pytest.mark.usefixtures("started")
@pytest.mark.parametrize("line", [f"compare --algos ppo_penalty --envs {ENV}", f"tune --algo ppo_penalty --env {ENV}"])
@pytest.mark.parametrize("is_in_config", [False, True])
def test_a_study_saves_no_credential(command, line, is_in_config):
    tiny_config("ppo_penalty", env_kwargs={"api_key": SECRET, "level": 7} if is_in_config else None)
    flags = f"{'' if is_in_config else f'{KEY} level:7'} {'--trials 1' if 'tune' in line else ''}"
    printed = command(f"{line} {flags} -conf ppo_penalty.yml -n 32 --seeds 0 --score-episodes 1 -f out")
    assert SECRET not in printed and files_with(SECRET, "out") == []


def test_a_searchs_reports_do_not_hold_its_storage(command):
    search = f"-optimize --n-trials 1 --no-optim-plots --study-name s --storage sqlite:///me:{SECRET}@trials.db"
    printed = command(f"train {tiny_config('ppo_penalty', n_envs=1)} -n 32 {search}")
    assert SECRET not in printed and files_with(SECRET, "logs") == []
    assert SECRET.encode() not in Path(f"me:{SECRET}@trials.db").read_bytes()


@pytest.mark.parametrize(("flag", "is_private"), [("", True), ("--public", False)])
def test_an_upload_is_private_lists_its_files_and_holds_nothing_of_the_authors(command, hub, flag, is_private):  # noqa: F811
    import huggingface_hub

    flags = f"{tiny_config('deep_ga', ray_address='head.internal:6379')} --env {ENV}"
    command(f"train {flags} {KEY} level:7 -tb my_board")
    with (run_folder("deep_ga", env=ENV) / ENV / "args.yml").open("a") as recorded:  # As 0.1.0 would have written it.
        recorded.write(f"  - - storage\n    - postgresql://me:{SECRET}@db/trials\n")
    assert not [name for name in files_with("head.internal", "logs") if name.endswith(".zip")]

    printed = command(f"push_to_hub --algo deep_ga --env {ENV} -orga org -name it --no-render {KEY} {flag}")
    assert huggingface_hub.HfApi().create_repo.call_args.kwargs["private"] is is_private
    assert [path.name for path in (hub / "org/it").iterdir() if f"  {path.name} (" not in printed] == []
    assert "'level': 7" in printed and SECRET not in printed
    assert [files_with(word, hub) for word in (SECRET, "head.internal", "my_board")] == [[], [], []]
