"""Configs as people write them."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_extra.zoo._config.file import read_entry
from sb3_extra.zoo._config.scalars import parse_scalar
from tests.zoo.helpers import final_model, saved_config

TRAIN = "train --algo ppo_penalty --env CartPole-v1 --seed 0 --verbose 0 --eval-freq -1"
CLEAN = """\
CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 64
  n_steps: 32
  batch_size: 16
  n_epochs: 10
  learning_rate: 0.0003
  target_kl: lin_0.02
  adaptive_beta: false
  normalize: false
  policy_kwargs: {net_arch: [8], ortho_init: false, optimizer_kwargs: {eps: 0.00001}}
"""


def edited(**values):
    """Return the clean config with some values replaced, and other keys added at the end."""
    lines = dict(line.strip().split(": ", 1) for line in CLEAN.splitlines()[1:]) | values
    return "CartPole-v1:\n" + "".join(f"  {key}: {value}\n" for key, value in lines.items() if value is not None)


def write(content, name="config.yml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return f"--conf-file {name}"


def assert_same_as_clean(command, flags):
    command(f"{TRAIN} {flags}")
    command(f"{TRAIN} {write(CLEAN, 'clean.yml')}")
    first, second = (final_model("ppo_penalty", number).policy.parameters_to_vector() for number in (1, 2))
    np.testing.assert_array_equal(first, second)
    assert saved_config("ppo_penalty", 1) == saved_config("ppo_penalty", 2)


SAME = {
    "exponents": edited(n_timesteps="6.4e1", n_steps="32E0", learning_rate="3e-4", target_kl="lin_2e-2"),
    "floats": edited(n_timesteps="!!float 64", n_steps="32.0", batch_size="16.", learning_rate="+.0003"),
    "not octal": edited(n_epochs="010", n_timesteps="6_4"),
    "quoted": edited(n_steps="'32'", learning_rate='" 0.0003"', normalize="'False'", adaptive_beta="'no'"),
    "booleans": edited(normalize="0", adaptive_beta="OFF", target_kl="'LIN_.02'"),
    "nested": edited(policy_kwargs="{net_arch: ['8.0'], ortho_init: 'false', optimizer_kwargs: {eps: 1e-5}}"),
    "empty values": edited(env_wrapper="", frame_stack="None", env_kwargs="null", vec_env_wrapper="~"),
    "merged": edited(n_steps="8").replace("CartPole-v1:", "base: &a") + "CartPole-v1:\n  <<: *a\n  n_steps: 32\n",
    "anchored": "n_steps: &steps 32\n" + edited(n_steps="*steps"),
    "default": CLEAN.replace("CartPole-v1", "default"),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": f"# réglé\n{CLEAN}".encode("utf-16"),
    "utf-16 big-endian": f"\ufeff{CLEAN}".encode("utf-16-be"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_spelling_does_not_change_the_run(command, content):
    assert_same_as_clean(command, write(content))


@pytest.mark.parametrize("name", ["config.YML", "config.Yaml", "config.yml.txt", "config"])
def test_file_name_does_not_change_the_run(command, name):
    assert_same_as_clean(command, write(CLEAN, name))


@pytest.mark.parametrize("flag", ["settings_of_a_test.py", "settings_of_a_test"])
def test_python_configs_are_read_alike(command, monkeypatch, flag):
    write(CLEAN)
    Path("settings_of_a_test.py").write_text(
        f"hyperparams = {{'default': {read_entry('config.yml', ['CartPole-v1']).values}}}"
    )
    monkeypatch.syspath_prepend(".")
    assert_same_as_clean(command, f"--conf-file {flag}")


@pytest.mark.parametrize(
    "overrides",
    [
        "n_steps:3.2e1 target_kl:lin_2e-2 normalize:false adaptive_beta:no policy:MlpPolicy",
        "n_steps:2**5 \"target_kl:'lin_0.02'\" normalize:False \"adaptive_beta:'False'\" \"policy:'MlpPolicy'\"",
        "n_steps:032 target_kl:lin_0.02 --hyperparams normalize:off adaptive_beta:0 policy:MlpPolicy",
    ],
)
def test_hyperparams_flag_takes_yaml_and_python_spellings(command, overrides):
    other = edited(n_steps="8", target_kl="0.5", normalize="true", adaptive_beta="true", policy="CnnPolicy")
    assert_same_as_clean(command, f"{write(other)} --hyperparams {overrides}")


def test_lin_schedules_fall_to_zero_and_null_switches_an_option_off(command):
    command(f"{TRAIN} {write(edited(early_stop_kl='lin_0.4', clip_range='null'))}")
    model = final_model("ppo_penalty")
    assert [model.early_stop_kl(progress) for progress in (1, 0.25, 0)] == pytest.approx([0.4, 0.1, 0])
    assert model.target_kl(0.5) == pytest.approx(0.01)
    assert model.clip_range is None


def test_a_lin_schedule_may_name_its_end(command):
    command(f"{TRAIN} {write(edited(early_stop_kl='lin_0.4_to_8e-1', target_kl='LIN_0.02_TO_0'))}")
    model = final_model("ppo_penalty")
    assert [model.early_stop_kl(progress) for progress in (1, 0.25, 0)] == pytest.approx([0.4, 0.7, 0.8])
    assert model.target_kl(0.5) == pytest.approx(0.01)


def test_quotes_keep_text_for_the_users_own_code(command):
    from sb3_extra.zoo._config.settings import checked_settings
    from tests.zoo.helpers import algorithm

    write(edited(env_kwargs="{a: '10', b: 1e-3}", policy_kwargs="{features_extractor_kwargs: {norm: none}}"))
    checked = checked_settings(read_entry("config.yml", ["CartPole-v1"]), algorithm("ppo_penalty"))
    assert checked["env_kwargs"] == {"a": "10", "b": 0.001}
    assert checked["policy_kwargs"] == {"features_extractor_kwargs": {"norm": "none"}}


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(80))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(80))
MISTAKES = {
    "misspelt": (edited(learnign_rate="0.1"), ["line 12", "learnign_rate", "did you mean learning_rate"]),
    "misspelt zoo key": (edited(normalise="true"), ["normalise", "did you mean normalize"]),
    "misspelt policy": (edited(policy="MLPPolicy"), ["line 2", "policy", "MlpPolicy"]),
    "misspelt policy argument": (edited(policy_kwargs="dict(net_arc=[8])"), ["policy_kwargs", "net_arc"]),
    "misspelt normalize argument": (edited(normalize="{norm_ob: true}"), ["normalize", "norm_ob"]),
    "misspelt env argument": (edited(env_kwargs="{gravety: 1}"), ["env_kwargs", "gravety"]),
    "misspelt boolean": (edited(normalize="flase"), ["line 10", "normalize", "flase"]),
    "misspelt env": (CLEAN.replace("CartPole", "Cartpole"), ["CartPole-v1", "did you mean Cartpole-v1"]),
    "duplicate": (CLEAN + "  n_steps: 64\n", ["line 12", "n_steps", "line 4"]),
    "duplicate entry": (CLEAN + CLEAN, ["line 12", "CartPole-v1", "line 1"]),
    "nested duplicate": (edited(policy_kwargs="{net_arch: [8], net_arch: [9]}"), ["line 11", "net_arch", "already"]),
    "unknown schedule": (edited(learning_rate="cos_0.0003"), ["learning_rate", "cos_0.0003", "lin_<number>"]),
    "broken schedule": (edited(target_kl="lin_0.1_fast"), ["target_kl", "lin_0.1_fast", "lin_<number>"]),
    "schedule out of range": (edited(target_kl="lin_-1"), ["target_kl", "-1", "(0, inf)"]),
    "schedule with no end": (edited(target_kl="lin_0.1_to_"), ["target_kl", "lin_<first>_to_<last>"]),
    "schedule that ends out of range": (edited(target_kl="lin_0.1_to_-2"), ["target_kl", "-2", "(0, inf)"]),
    "schedule not taken": (edited(gamma="lin_0.9"), ["gamma", "only these", "learning_rate"]),
    "out of range": (edited(gamma="1.5"), ["line 12", "gamma", "1.5", "[0, 1]"]),
    "fraction": (edited(n_envs="1.5"), ["n_envs", "1.5", "integer"]),
    "decimal comma": (edited(learning_rate="0,0003"), ["learning_rate", "0,0003", "number"]),
    "sexagesimal": (edited(n_steps="1:30"), ["n_steps", "1:30", "integer"]),
    "no value": (edited(n_steps=""), ["n_steps", "None", "integer"]),
    "combination": (edited(batch_size="1"), ["batch_size", "normalize_advantage"]),
    "broken code": (edited(policy_kwargs='"dict(net_arch=[8)"'), ["line 11", "policy_kwargs", "SyntaxError"]),
    "unknown wrapper": (edited(env_wrapper="gymnasium.wrappers.Nope"), ["env_wrapper", "Nope"]),
    "flag as key": (edited(seed="3"), ["seed", "--seed"]),
    "no budget": (edited(n_timesteps=None), ["n_timesteps", "needs this key"]),
    "no policy": (edited(policy=None), ["policy", "needs this key"]),
    "empty": ("", ["empty"]),
    "only comments": ("# nothing yet\n---\n", ["empty"]),
    "empty entry": ("CartPole-v1:\n", ["CartPole-v1", "no settings"]),
    "no entry": ("policy: MlpPolicy\n", ["no entry named CartPole-v1", "indented"]),
    "not indented": (CLEAN + "gamma: 0.5\n", ["line 12", "gamma", "indent"]),
    "a list": ("- 1\n", ["no entries"]),
    "tab": (CLEAN.replace("  n_steps", "\tn_steps"), ["line 4 has a tab", "not valid YAML"]),
    "pasted": (CLEAN.replace("policy: ", "policy:\xa0"), ["line 2 has a no-break space"]),
    "two documents": (f"{CLEAN}---\n{CLEAN}", ["line 12", "another document"]),
    "bad tag": (edited(normalize="!!bool maybe"), ["line 10", "maybe"]),
    "python tag": (edited(gamma="!!python/name:os.sep"), ["line 12", "not valid YAML"]),
    "latin-1": (f"# réglé\n{CLEAN}".encode("latin-1"), ["save it as UTF-8"]),
    "too large": (CLEAN + "#" * 1_000_000, ["larger than 1 MB"]),
    "alias bomb": (ALIAS_BOMB + CLEAN, ["aliases", "1 MB"]),
    "merge bomb": (MERGE_BOMB + CLEAN, ["aliases", "1 MB"]),
    "alias loop": ("a: &a [*a]\n" + CLEAN, ["alias contains itself"]),
}


@pytest.mark.parametrize(("content", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gets_one_message_and_leaves_no_run(refusal, content, words):
    message = refusal(f"{TRAIN} {write(content)}")
    assert [word for word in ["config.yml", *words] if word not in message] == []
    assert list(Path().glob("logs/*/*")) == []


def test_a_mistake_is_found_when_resuming_and_before_a_search(command, refusal):
    command(f"{TRAIN} {write(CLEAN)}")
    resume = "-i logs/ppo_penalty/CartPole-v1_1/CartPole-v1.zip"
    assert "learning_rate?" in refusal(f"{TRAIN} {write(edited(learnign_rate='0.1'))} {resume}")
    assert "net_arc" in refusal(f"{TRAIN} {write(edited(policy_kwargs='{net_arc: [8]}'))} -optimize")


def test_a_mistake_in_a_flag_names_the_flag(command, refusal, capsys):
    assert "--hyperparams: gamma: 'high' is not allowed" in refusal(f"{TRAIN} --hyperparams gamma:high")
    with pytest.raises(SystemExit, match="2"):
        command(f"{TRAIN} --hyperparams gamma=0.9")
    assert "'gamma=0.9' is not key:value" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["absent.yml", "absent.py", "absent", "folder/absent"])
def test_a_missing_config_is_named(refusal, name):
    assert f"error: {name}: " in refusal(f"{TRAIN} --conf-file {name}")


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.floats(allow_nan=False), st.sampled_from(["{!r}", "{:.17e}", "{:+.17E}", " {!r} "]))
def test_every_spelling_of_a_float_reads_back(number, form):
    assert parse_scalar(form.format(number)) == number


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.integers(-(10**12), 10**12), st.sampled_from(["{}", "{:_}", "{:+}", "{:015}", "{:.15e}"]))
def test_every_spelling_of_an_integer_reads_back(number, form):
    value = parse_scalar(form.format(number))
    assert value == number and type(value) is int
