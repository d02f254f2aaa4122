"""``ParallelVecEnv``'s workers: how they start, fail and end."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import psutil
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_extra import DeepGA
from sb3_extra.vec_env import ParallelVecEnv
from sb3_extra.vec_env._parallel import channel, processes, spinner, worker
from tests.vec_env import tunable, tunable_prices
from tests.vec_env.envs import Echo, Probe

forked = partial(ParallelVecEnv, n_processes=2, start_method="fork")
ACTIONS = np.zeros((4, 3), np.float32)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def shared_files():
    return set(Path("/dev/shm").glob("sb3_extra_*"))


@pytest.mark.parametrize("start_method", multiprocessing.get_all_start_methods())
def test_workers_start_and_end_under_each_method(start_method, tmp_path, monkeypatch):
    marker = tmp_path / "closed"
    for env_id in [each.id for each in gym.registry.values() if callable(each.entry_point)]:
        monkeypatch.delitem(gym.registry, env_id)  # Other tests have registered classes whose modules import torch.
    spec = gym.envs.registration.EnvSpec("Late-v0", Probe, disable_env_checker=True, kwargs={"closed_marker": marker})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with closing(ParallelVecEnv([partial(gym.make, spec.id)] * 5, 3, start_method)) as env:
        pids = env.get_attr("pid")
        assert pids[0] == os.getpid() and [pids.count(pid) for pid in dict.fromkeys(pids)] == [1, 2, 2]
        assert len(set(env.env_method("draw_globally"))) == 5
        draws = [(env.seed(0), env.reset(), env.env_method("draw_globally")[1:])[2] for _ in range(2)]
        assert draws[0] == draws[1]
        assert env.step(np.zeros((5, 3), np.float32))[0].all()
        assert env.env_method("has_torch", indices=4) == [start_method == "fork"]
        assert env.env_method("run_a_child", indices=4) == [0]
    env.close()
    assert marker.read_text() == "x" * 5 and not any(map(is_running, pids[1:]))
    with pytest.raises(RuntimeError, match="closed"):
        env.reset()


def test_a_new_process_plays_the_task_that_the_script_has_set(monkeypatch):
    def bonus(self):
        return 7

    bonus.__module__ = "__main__"
    monkeypatch.setenv("TUNABLE_PID", "")
    monkeypatch.setattr(tunable, "connected", False)
    monkeypatch.setattr(tunable, "GRAVITY", 2.0)
    monkeypatch.setattr(tunable, "MAP", np.ones(5))
    monkeypatch.setattr(tunable.WEATHER, "wind", 4.0)
    monkeypatch.setattr(tunable.Tunable, "mass", 1.5)
    monkeypatch.setattr(tunable.Tunable, "bonus", bonus)
    monkeypatch.setattr(tunable, "REWARD", tunable.sparse)
    monkeypatch.setattr(tunable.Tunable, "drag", 9)
    monkeypatch.setattr(tunable.Base.Terrain, "slope", 10)
    monkeypatch.setattr(tunable.CONFIG, "level", 11)
    monkeypatch.setattr(tunable, "_n_open", 20)
    monkeypatch.setitem(tunable_prices.PRICES, "fuel", 6)
    with closing(ParallelVecEnv([tunable.Tunable] * 3, 3, "spawn")) as env:
        assert env.env_method("task") == [(3, 4, 5, 6, 7)] * 3
        assert env.env_method("rules") == [(8, 9, 10, 11)] * 3
        assert env.env_method("n_open") == [21, 1, 1]  # A private global is not sent, and the first envs are closed.
        draws, are_connected = zip(*env.env_method("own_parts"), strict=True)
        assert len(set(draws)) == 3 and all(are_connected)


def test_a_new_process_takes_an_id_that_the_caller_has_registered_anew(monkeypatch):
    monkeypatch.setitem(gym.registry, "CartPole-v1", replace(gym.spec("CartPole-v1"), max_episode_steps=7))
    with closing(ParallelVecEnv([partial(gym.make, "CartPole-v1")] * 2, 2, "spawn")) as env:
        assert [spec.max_episode_steps for spec in env.get_attr("spec")] == [7, 7]


def test_an_exception_arrives_with_its_traceback_and_the_env_goes_on():
    with closing(forked([Probe] * 4)) as env:
        with pytest.raises(ConnectionError, match="went away") as raised:
            env.env_method("fail", "raises", indices=3)
        assert "envs 2 to 3" in str(raised.value.__cause__) and "in fail" in str(raised.value.__cause__)
        with pytest.raises(RuntimeError, match="Stubborn: this and that"):
            env.env_method("fail", "stubborn", indices=3)
        with pytest.raises(ConnectionError):  # The caller's own env fails first, and the worker's answer is left.
            env.env_method("fail", "raises")
        with pytest.raises(AttributeError, match="nothing"):
            env.get_attr("nothing", 3)
        assert env.env_method("advance", 2) == [2] * 4


@pytest.mark.parametrize("with_child", [[], [3]], ids=["alone", "with a child that holds its pipes"])
def test_a_dead_worker_is_an_error(with_child):
    with closing(forked([Probe] * 4)) as env:
        children = env.env_method("fork_a_sleeper", indices=with_child)
        for attempt in (partial(env.env_method, "fail", "dies", indices=3), env.reset, partial(env.step, ACTIONS)):
            with pytest.raises(ChildProcessError, match=r"worker of envs 2 to 3 .* exit code -9"):
                attempt()
    for pid in children:
        assert is_running(pid)  # Nothing has waited for it.
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("failing", [0, 3])
def test_a_failing_start_leaves_no_process(failing):
    before = set(multiprocessing.active_children())
    with pytest.raises(ZeroDivisionError):
        forked([(lambda: 1 / 0) if index == failing else Echo for index in range(4)], n_processes=3)
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("n_bytes_read", [0, 3, channel.HEADER_BYTES])
def test_the_env_goes_on_after_an_interrupt_within_an_answer(monkeypatch, n_bytes_read):
    def interrupted(ends, _):
        ends._reader.read(n_bytes_read)
        raise KeyboardInterrupt

    with closing(forked([Echo] * 4)) as env:
        env.seed(0)
        first = env.reset()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(channel._PosixChannel, "receive", interrupted)
            env.step(ACTIONS)
        env.seed(0)
        np.testing.assert_array_equal(env.reset(), first)


def test_an_abandoned_step_is_not_given_the_next_ones_actions():
    class Keeper(Echo):
        def step(self, action):
            vars(self).setdefault("kept", []).append(action[0])
            return super().step(action)

    with closing(forked([Echo, Keeper])) as env:
        env.reset()
        env.set_attr("t", None, 0)
        pid = env._workers[0].process.pid
        os.kill(pid, signal.SIGSTOP)  # so that it has yet to read the first actions when the second come
        threading.Timer(0.2, os.kill, (pid, signal.SIGCONT)).start()
        for value in (1, 2):
            with pytest.raises(TypeError):  # of the caller's env
                env.step(np.full((2, 3), value, np.float32))
        assert env.get_attr("kept", 1) == [[1, 2]]


@pytest.mark.parametrize(("n_cores", "spins"), [(1, False), (2, True)])
def test_processes_poll_only_if_each_has_a_core(monkeypatch, n_cores, spins):
    monkeypatch.setattr("loky.cpu_count", lambda: n_cores)
    with closing(forked([Echo] * 2)) as env:
        assert (env._workers[0]._channel._spinner is not None) == spins


def test_the_default_is_a_process_for_each_core_but_only_one_in_a_daemon(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    for is_daemon, expected in [(False, 2), (True, 1)]:
        monkeypatch.setattr(multiprocessing.current_process(), "daemon", is_daemon)
        with closing(forked([Echo] * 3, n_processes=None)) as env:
            assert env.n_processes == expected


@pytest.mark.parametrize("is_portable", [False, True])
def test_messages_larger_than_a_pipe(monkeypatch, is_portable):
    for module in (processes, worker) if is_portable else ():
        monkeypatch.setattr(module, "open_channel", lambda incoming, outgoing, _: channel.Channel(incoming, outgoing))
    with closing(forked([Echo] * 2)) as env:
        env.set_attr("t", large := np.arange(10**5), 1)
        env.set_attr("t", None, 0)
        with pytest.raises(TypeError):  # in the caller's env only, so that a large answer is left unread
            env.env_method("advance")
        np.testing.assert_array_equal(env.get_attr("t", 1)[0], large + 1)


def test_close_kills_a_worker_that_is_stuck(monkeypatch):
    env = forked([Echo, Probe])
    [pid] = env.get_attr("pid", 1)
    with pytest.raises(AttributeError):  # of the caller's env, which leaves the worker to itself
        env.env_method("fail", "hangs")
    monkeypatch.setattr(processes, "GRACE_SECONDS", 0.1)
    env.close()
    assert not is_running(pid)


def test_a_waiting_worker_sleeps_and_a_forgotten_one_ends():
    env = forked([Probe] * 4)
    env.reset()
    process = psutil.Process(env.get_attr("pid")[3])
    assert eventually(lambda: process.status() == psutil.STATUS_SLEEPING)
    del env
    gc.collect()
    assert not is_running(process.pid)


# One process imports torch, and forks a caller for each way to end.
ENDINGS = """
import os, signal, sys, time
from sb3_extra.vec_env import ParallelVecEnv
from sb3_extra.vec_env._parallel import processes, worker
from tests.vec_env.envs import Probe

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
processes.GRACE_SECONDS = worker.GRACE_SECONDS = 0.2
for line in sys.stdin:
    method, doing = line.split()
    if pid := os.fork():
        os.waitpid(pid, 0)
        continue
    os.setsid()
    env = ParallelVecEnv([Probe] * 3, 3, method)
    print(*env.get_attr("pid"), flush=True)
    if doing == "hangs":
        env.env_method("fail", "hangs", indices=2)
    if doing == "waits":
        time.sleep(60)
    sys.exit()
"""


def test_no_process_and_no_memory_outlives_the_caller():
    files, root = shared_files(), Path(__file__).parents[2]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", ENDINGS], cwd=root, text=True, **pipes) as callers:
        for method, doing, end in [
            ("fork", "exits", lambda pid: None),
            ("fork", "hangs", lambda pid: os.killpg(pid, signal.SIGINT)),
            ("fork", "hangs", lambda pid: os.kill(pid, signal.SIGKILL)),
            ("forkserver", "waits", lambda pid: os.kill(pid, signal.SIGKILL)),
            ("spawn", "waits", lambda pid: os.killpg(pid, signal.SIGINT)),
        ]:
            print(method, doing, file=callers.stdin, flush=True)
            pids = list(map(int, callers.stdout.readline().split()))
            assert len(set(pids)) == 3 and (doing != "hangs" or callers.stdout.readline() == "hanging\n")
            end(pids[0])
            assert eventually(lambda pids=pids: not any(map(is_running, pids))), (method, doing)
    assert shared_files() <= files


@pytest.mark.filterwarnings("ignore:.*did not finish")
def test_a_gas_worker_may_start_processes():
    def make_env():
        SubprocVecEnv([partial(gym.make, "CartPole-v1")]).close()
        return make_vec_env("CartPole-v1", 2, vec_env_cls=forked)

    assert DeepGA("MlpPolicy", "CartPole-v1", n_workers=1, env_factory=make_env).learn(50).num_timesteps >= 50


def test_a_process_that_keeps_losing_its_core_stops_polling_for_a_while(monkeypatch):
    yields = []  # Each loses the core for a time slice.
    monkeypatch.setattr(spinner, "os", SimpleNamespace(sched_yield=lambda: yields.append(0.003)))
    monkeypatch.setattr(spinner, "time", SimpleNamespace(perf_counter=lambda: sum(yields)))
    incoming, outgoing = multiprocessing.Pipe(duplex=False)
    waiter = spinner.Spinner(incoming.fileno())
    assert not any(waiter.finds_input() for _ in range(20)) and len(yields) == 3
    yields.append(1)
    assert not waiter.finds_input() and len(yields) == 5
    outgoing.send(None)
    assert waiter.finds_input()
