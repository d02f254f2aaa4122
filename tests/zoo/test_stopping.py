"""Runs that are stopped, killed or out of disk, and ``resume``."""

import errno
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_extra.vec_env._finite import NonFiniteInputError
from tests.zoo.helpers import algorithm, final_model, run_folder, tiny_config

RUN = run_folder("ppo_penalty")
#: What the next run does at which timestep, once.
EVENTS = {}
SEEN = []


class Scripted(BaseCallback):
    def _on_step(self):
        EVENTS.pop(self.num_timesteps, lambda model: None)(self.model)
        return True

    def _on_rollout_start(self):
        SEEN.append((self.num_timesteps, self.model.policy.optimizer.param_groups[0]["lr"]))


@pytest.fixture(autouse=True)
def script():
    EVENTS.clear()
    SEEN.clear()
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    yield
    signal.signal(signal.SIGINT, earlier)


def train(algo="ppo_penalty", **changes):
    return f"train {tiny_config(algo, normalize=True, callback=f'{__name__}.Scripted', **changes)}"


def send(number):
    return lambda model: os.kill(os.getpid(), number)


def crash(model):
    raise FileNotFoundError("the simulator went away")


@pytest.mark.parametrize(("algo", "kind", "seed"), [("acer", 2, 1), ("ppo_penalty", 0, 3), ("deep_ga", 1, 4)])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_run_resumes_with_matching_statistics(algo, kind, seed):
    from benchmarks import kill_runs

    kill_runs.kill_and_resume(algo, kill_runs.KINDS[kind], seed, kill_runs.duration(algo))


def test_sigterm_saves_and_the_run_goes_on_as_one(command):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    EVENTS[128] = send(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        command(f"{train(learning_rate='lin_0.008')} --eval-freq 64 -tb board -f 'logs' -params gamma:0.5")
    assert final_model("ppo_penalty").num_timesteps == 128
    first_episodes = load_results(str(RUN))["l"].tolist()
    Path("ppo_penalty.yml").unlink()
    command(f"train {tiny_config('ppo_penalty')} -n 32 -tb board")  # A later run, with a log of its own.

    assert "Resuming at timestep 128" in command(f"resume {RUN}")
    model = final_model("ppo_penalty")
    assert (model.num_timesteps, model.gamma) == (256, 0.5)
    assert SEEN[-3:] == [(steps, pytest.approx(0.008 * (1 - steps / 256))) for steps in (160, 192, 224)]
    assert np.load(RUN / "evaluations.npz")["timesteps"].tolist() == [64, 128, 192, 256]
    episodes = load_results(str(RUN))["l"].tolist()
    assert episodes[: len(first_episodes)] == first_episodes and len(episodes) > len(first_episodes) > 0
    board = EventAccumulator("board/CartPole-v1/PPOPenalty_1").Reload()
    assert [event.step for event in board.Scalars("eval/mean_reward")] == [64, 128, 192, 256]

    saved = (RUN / "CartPole-v1.zip").read_bytes()
    assert "is finished" in command(f"resume {RUN}")
    assert (RUN / "CartPole-v1.zip").read_bytes() == saved


def test_what_followed_the_checkpoint_is_dropped_and_the_best_score_stays(command, monkeypatch, capsys):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator  # the server's

    from sb3_extra.zoo._playing import evaluation

    scores = iter([9.0, 1.0, 2.0, 3.0, 4.0])
    monkeypatch.setattr(evaluation, "play_episodes", lambda *_: evaluation.Episodes([next(scores)], [1], []))
    EVENTS[130] = lambda model: [shutil.copy(path, Path()) for path in RUN.glob("**/checkpoint.*")]
    EVENTS[230] = crash
    with pytest.raises(FileNotFoundError, match="went away"):
        command(f"{train(env_kwargs={'max_episode_steps': 4})} --eval-freq 64 -tb board")
    assert final_model("ppo_penalty").num_timesteps == 230
    (RUN / "CartPole-v1.zip").write_bytes(b"cut")
    shutil.copy("checkpoint.zip", RUN), shutil.copy("checkpoint.pkl", RUN / "CartPole-v1")  # That of timestep 128.
    time.sleep(1)  # TensorBoard orders its files by the second in their names
    command(f"resume {RUN}")
    assert np.load(RUN / "evaluations.npz")["results"].ravel().tolist() == [9, 1, 3, 4]
    assert algorithm("ppo_penalty").load(RUN / "best_model.zip").num_timesteps == 64
    assert load_results(str(RUN))["l"].sum() == 256
    board = EventAccumulator("board/CartPole-v1/PPOPenalty_1").Reload()
    assert [event.tensor_proto.float_val[0] for event in board.Tensors("eval/mean_reward")] == [9, 1, 3, 4]


def test_the_best_score_is_the_best_models_not_the_starting_checkpoints(command, monkeypatch):
    from sb3_extra.zoo._playing import evaluation

    scores = iter([9.0, 1.0, 2.0, 3.0, 4.0])
    monkeypatch.setattr(evaluation, "play_episodes", lambda *_: evaluation.Episodes([next(scores)], [1], []))
    EVENTS[100] = send(signal.SIGINT)
    command(f"{train()} --eval-freq 64")
    (RUN / "evaluations.npz").unlink()  # As after a kill between saving the best model and noting its evaluation.
    assert "Resuming at timestep 100" in command(f"resume {RUN}")
    assert algorithm("ppo_penalty").load(RUN / "best_model.zip").num_timesteps == 64


@pytest.mark.parametrize(("name", "value", "start"), [("TIMESTEPS", 48, 96), ("SECONDS", 0, 100)])
def test_a_killed_run_has_one_recent_checkpoint_with_its_buffer(command, monkeypatch, name, value, start):
    monkeypatch.setattr(f"sb3_extra.zoo._training.callbacks.ROLLING_{name}", value)
    run = run_folder("acer")
    EVENTS[102] = lambda model: shutil.copytree(run, "killed")
    command(f"{train('acer')} -n 128 --eval-freq -1")
    assert [path.name for path in Path("killed").glob("*.zip")] == ["checkpoint.zip"]
    shutil.rmtree(run), shutil.move("killed", run)
    assert "checkpoint.zip" in command("enjoy --algo acer --no-render -n 1 --load-last-checkpoint")
    printed = command(f"resume {run}")
    assert f"Resuming at timestep {start}" in printed and "Loading replay buffer" in printed
    assert sorted(path.name for path in run.rglob("*") if path.suffix in (".zip", ".pkl")) == [
        "CartPole-v1.zip",
        "vecnormalize.pkl",
    ]


def test_a_stopped_acer_goes_on_with_its_buffer(command):
    EVENTS[100] = send(signal.SIGINT)
    EVENTS[102] = lambda model: SEEN.append(len(model.replay_buffer))
    command(f"{train('acer')} -n 128")
    command(f"resume {run_folder('acer')}")
    assert 96 in SEEN


@pytest.mark.parametrize(
    ("place", "error"),
    [
        ("os.mkdir", OSError(errno.ENOSPC, "No space left on device")),
        ("os.fsync", OSError(errno.ENOSPC, "No space left on device")),
        ("gymnasium.envs.registration.make", FileNotFoundError(errno.ENOENT, "No usable temporary directory found in")),
    ],
)
def test_a_full_disk_at_the_start_is_named_and_leaves_no_run(refusal, monkeypatch, place, error):
    line = train()
    with monkeypatch.context() as full:
        full.setattr(place, Mock(side_effect=error))
        message = refusal(line)
    assert ("No space left" in message or "the disk is full" in message) and not RUN.exists()


def test_an_overdue_stop_needs_no_pthread_kill(command, monkeypatch):
    def hang(model):
        send(signal.SIGINT)(model)
        for _ in range(6000):
            time.sleep(0.01)
        pytest.fail("slept on")

    monkeypatch.setattr("sb3_extra.zoo._training.stopping.GRACE_SECONDS", 0.05)
    monkeypatch.delattr(signal, "pthread_kill")
    EVENTS[40] = hang
    assert "Stopped at timestep 40" in command(train())


def test_an_ended_childs_cpu_time_counts_where_the_system_forgets_it(monkeypatch):
    from sb3_extra.zoo._training.history import CpuClock

    monkeypatch.setattr(os, "times", lambda: os.times_result((1, 0, 0, 0, 0)))
    clock = CpuClock()
    program = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True); input()"
    before = clock.seconds()
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        clock.on_training_end()
        child.communicate(b"\n")
    assert clock.seconds() - before > 0.25


def test_a_robotics_env_keeps_its_episodes_and_their_successes(command, monkeypatch):
    monkeypatch.setattr("rl_zoo3.exp_manager.ExperimentManager.is_robotics_env", lambda *_: True)
    monkeypatch.setattr(CartPoleEnv, "step", lambda env, _: (env.reset()[0], 1.0, True, False, {"is_success": True}))
    EVENTS[32] = send(signal.SIGINT)
    command(f"{train()} -n 64")
    command(f"resume {RUN}")
    assert load_results(str(RUN))["is_success"].tolist() == [True] * 64


def test_a_run_that_hangs_is_saved_after_the_grace_period(command, monkeypatch):
    monkeypatch.setattr("sb3_extra.zoo._training.stopping.GRACE_SECONDS", 0.05)
    EVENTS[40] = lambda model: (send(signal.SIGINT)(model), time.sleep(60), pytest.fail("slept on"))
    assert f"sb3-extra resume {RUN}" in command(train())
    assert final_model("ppo_penalty").num_timesteps == 40


def hang(action):
    os.kill(os.getppid(), signal.SIGINT)
    time.sleep(60)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_run_ends_although_only_one_of_its_env_processes_has_answered(command, monkeypatch):
    fork, processes = multiprocessing.get_context("fork"), []
    monkeypatch.setattr(multiprocessing, "get_context", lambda _: fork)  # This saves the processes their imports.
    monkeypatch.setattr("sb3_extra.zoo._training.stopping.GRACE_SECONDS", 0.2)

    def spoil(model):
        processes.extend(model.env.unwrapped.processes)
        model.env.env_method("set_wrapper_attr", "step", hang, indices=[1])

    EVENTS[8] = spoil
    rescue = threading.Timer(20, lambda: [process.terminate() for process in processes])
    rescue.start()
    command(f"{train()} --vec-env subproc --eval-freq -1")
    rescue.cancel()
    assert [process.exitcode for process in processes] == [-signal.SIGKILL] * 2
    assert final_model("ppo_penalty").num_timesteps == 8


@pytest.mark.parametrize("events", [{}, {8: send(signal.SIGINT)}])
def test_envs_are_closed_after_the_save_and_can_be_interrupted(command, monkeypatch, events):
    closings = []
    monkeypatch.setattr(
        CartPoleEnv,
        "close",
        lambda _: closings.append(((RUN / "CartPole-v1.zip").exists(), signal.getsignal(signal.SIGINT))),
    )
    EVENTS.update(events)
    command(f"{train()} -n 32")
    assert closings == [(True, signal.default_int_handler)] * 3


def test_no_checkpoint_holds_unsound_statistics(command):
    EVENTS[96] = lambda model: setattr(model.env.ret_rms, "mean", np.nan)
    with pytest.raises(NonFiniteInputError):
        command(f"{train()} --save-freq 48 --eval-freq 96 --eval-episodes 1")
    assert [path.name for path in RUN.glob("*.zip")] == ["rl_model_48_steps.zip"]


def test_unsound_weights_are_not_saved_and_enjoy_passes_over_the_run(command):
    command(f"{train()} -n 32")
    EVENTS[40] = lambda model: (next(model.policy.parameters()).data.fill_(np.nan), crash(model))
    with pytest.raises(FileNotFoundError):
        command(train())
    assert list(run_folder("ppo_penalty", 2).glob("*.zip")) == []
    assert "id=1" in command("enjoy --algo ppo_penalty --no-render -n 1")
    assert "from the start" in command(f"resume {run_folder('ppo_penalty', 2)}")
    assert final_model("ppo_penalty", 2).num_timesteps == 256


def test_a_model_is_never_used_with_other_statistics(command, refusal):
    command(f"{train()} --save-freq 128")
    statistics = RUN / "CartPole-v1"
    (statistics / "rl_model_256_steps.pkl").unlink()
    shutil.copy(statistics / "rl_model_128_steps.pkl", statistics / "vecnormalize.pkl")
    play = "enjoy --algo ppo_penalty --no-render -n 1"
    for line in (play, f"{play} --load-checkpoint 256", f"{train()} -i {RUN}/CartPole-v1.zip"):
        assert "of another checkpoint" in refusal(line)
    assert "rl_model_128_steps.zip" in command(f"{play} --load-last-checkpoint")
    (RUN / "rl_model_128_steps.zip").unlink()
    assert "no whole checkpoint" in refusal(f"resume {RUN}")


def test_a_full_disk_costs_only_the_replay_buffer(command, refusal, monkeypatch):
    def full(model, file):
        raise OSError(errno.ENOSPC, "No space left on device")

    EVENTS[100] = lambda model: monkeypatch.setattr(algorithm("acer"), "save_replay_buffer", full)
    EVENTS[200] = send(signal.SIGINT)
    run = run_folder("acer")
    assert "is saved, but its replay buffer is not" in refusal(f"{train('acer')} --save-freq 64 --save-replay-buffer")
    assert "Loading replay buffer" in command(f"{train('acer')} -n 32 -i {run}/rl_model_64_steps.zip")
    assert "Loading replay buffer" not in command(f"{train('acer')} -n 32 -i {run}/rl_model_128_steps.zip")
    assert "replay buffer is not" in refusal(f"resume {run}")
    assert final_model("acer").num_timesteps == 200 + 64


def test_a_run_in_training_and_a_folder_without_one_are_refused(command, refusal):
    EVENTS[2] = lambda model: SEEN.append(refusal(f"resume {RUN}"))
    command(f"{train()} -n 32")
    assert "still training" in SEEN[-1]
    assert "holds no run" in refusal("resume logs")


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_keeps_no_run_from_starting(monkeypatch, number):
    from sb3_extra.zoo._logs.folders import locked

    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(number, os.strerror(number))))
    with (
        locked(Path(), ""),
        locked(Path(), ""),
    ):  # The first stands for what a run left that was killed on another machine.
        pass


def test_folders_are_claimed_once_under_any_name(command):
    from sb3_extra.zoo._logs.folders import claim

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: claim(Path("a [b]"), "E.1-v0"), range(64)))) == 64
    for _ in range(2):
        command(f"{train()} -n 32 --save-freq 32 -f 'logs [v2]'")
    assert "CartPole-v1_2" in command("enjoy --algo ppo_penalty -f 'logs [v2]' --no-render -n 1 --load-last-checkpoint")


@pytest.mark.parametrize("algo", ["ars", "ppo_lstm", "dqn"])
def test_zoos_own_algorithms_resume_with_their_weights(command, monkeypatch, algo):
    from rl_zoo3.utils import ALGOS

    recurrent = "policy:MlpLstmPolicy n_envs:1 n_steps:32 batch_size:32 n_epochs:1"
    small = {"ars": "n_envs:1 n_delta:2 n_top:2", "ppo_lstm": recurrent, "dqn": ""}
    stock_step, steps = gym.wrappers.OrderEnforcing.step, iter(range(10**6))

    def step(env, action):
        if next(steps) == 150:
            send(signal.SIGINT)(None)
        return stock_step(env, action)

    monkeypatch.setattr(gym.wrappers.OrderEnforcing, "step", step)
    command(f"train --algo {algo} --seed 0 -n 200 --save-replay-buffer -params normalize:True {small[algo]}")
    path, learn, starts = run_folder(algo) / "CartPole-v1.zip", ALGOS[algo].learn, []
    stopped = ALGOS[algo].load(path).policy.parameters_to_vector()

    def noting(model, *args, **kwargs):
        starts.append(model.weights.numpy().copy() if algo == "ars" else model.policy.parameters_to_vector())
        return learn(model, *args, **kwargs)

    monkeypatch.setattr(ALGOS[algo], "learn", noting)
    assert ("Loading replay buffer" in command(f"resume {path.parent}")) == (algo == "dqn")
    assert np.array_equal(starts[0], stopped) and stopped.any()
    assert ALGOS[algo].load(path).num_timesteps >= 200


def test_statistics_differ_if_only_their_returns_do():
    from sb3_extra.zoo._logs.checkpoints import digest

    normalizer = VecNormalize(DummyVecEnv([CartPoleEnv]), norm_obs=False)
    before = digest(normalizer)
    normalizer.ret_rms.update(np.ones(2))
    assert digest(normalizer) != before


@pytest.mark.parametrize(("fatal", "start"), [("CartPole-v1.zip", 8), ("vecnormalize.pkl", 16)])
def test_a_save_that_ends_at_a_rename_leaves_the_old_checkpoint_or_the_new(command, refusal, monkeypatch, fatal, start):
    def replace(path, target):
        if Path(target).name == fatal:
            raise OSError(errno.EIO, "Input/output error")
        os.replace(path, target)

    EVENTS.update(dict.fromkeys([8, 16], send(signal.SIGINT)))
    command(f"{train()} -n 32")
    with monkeypatch.context() as broken:
        broken.setattr(Path, "replace", replace)
        assert "could not save" in refusal(f"resume {RUN}")
    assert f"Resuming at timestep {start}" in command(f"resume {RUN}")
    assert not list(RUN.rglob("*.new.pkl"))


def test_resume_goes_back_one_checkpoint_for_its_buffer_and_keeps_its_periods_and_clock(command, monkeypatch):
    from sb3_extra.zoo._logs.checkpoints import periodic_models, read_checkpoint

    monkeypatch.setattr("sb3_extra.zoo._training.history.CpuClock.seconds", lambda _: 1.0)
    run = run_folder("acer")
    EVENTS[50] = lambda model: shutil.copy(run / "replay_buffer.pkl", "kept.pkl")
    EVENTS.update(dict.fromkeys([60, 70], send(signal.SIGINT)))
    command(f"{train('acer')} -n 96 --save-freq 48 --save-replay-buffer")
    shutil.copy("kept.pkl", run / "replay_buffer.pkl")
    for start in (48, 70):
        printed = command(f"resume {run}")
        assert f"Resuming at timestep {start}" in printed and "Loading replay buffer" in printed
    assert list(periodic_models(run)) == [48, 96]
    assert read_checkpoint(run / "CartPole-v1.zip").cpu_seconds == 3


def test_sigterm_after_the_last_step_saves_a_finished_run(command, monkeypatch):
    monkeypatch.setattr(Scripted, "_on_training_end", send(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        command(f"{train()} -n 32")
    assert "is finished" in command(f"resume {RUN}")
