"""A study's real processes: on this machine, and on a Ray cluster on 127.0.0.1."""

import csv
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import psutil
import pytest

from tests.zoo.helpers import algorithm, tiny_config

#: The first training env to reach step 50 says so, and then crawls.
ENV = """
import os, time
from pathlib import Path
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Crawling(CartPoleEnv):
    n_steps, is_crawling = 0, False

    def step(self, action):
        self.n_steps += 1
        if self.n_steps == 50 and not Path("crawling").exists():
            self.is_crawling = True
            Path("pid").write_text(str(os.getpid()))
            Path("pid").rename("crawling")
        time.sleep(2 * self.is_crawling)
        return super().step(action)

gym.register("Crawling-v0", Crawling, max_episode_steps=4)
"""
FLAGS = "--gym-packages crawling_env -conf ppo_penalty.yml --seeds 0 --score-episodes 1 --eval-episodes 1"
COMPARE = f"compare --algos ppo_penalty --envs Crawling-v0 --eval-freq 32 {FLAGS}"
RUN = Path("study/ppo_penalty/Crawling-v0_1")
GETADDRINFO = socket.getaddrinfo


@pytest.fixture(autouse=True)
def crawling_env(monkeypatch):
    Path("crawling_env.py").write_text(ENV)
    tiny_config("ppo_penalty", n_envs=1, n_timesteps=128)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, filter(None, sys.path))))
    yield
    gym.registry.pop("Crawling-v0", None)
    sys.modules.pop("crawling_env", None)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def crawling_process():
    wait_until(Path("crawling").exists)
    return psutil.Process(int(Path("crawling").read_text()))


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def saved_timesteps():
    return algorithm("ppo_penalty").load(RUN / "Crawling-v0.zip").num_timesteps


def test_the_runs_of_a_killed_study_save_and_end():
    with subprocess.Popen([sys.executable, "-m", "sb3_extra", *COMPARE.split()], stdout=subprocess.DEVNULL) as study:
        try:
            run = crawling_process()
        finally:
            study.kill()
    wait_until(lambda: has_ended(run))
    assert 50 <= saved_timesteps() < 128


def test_a_run_is_stopped_and_saved_without_a_signal_from_outside(monkeypatch):
    """On Windows, such a signal ends a process at once."""
    from sb3_extra.zoo._study.runner import Runner
    from sb3_extra.zoo._study.runs import RunSpec

    monkeypatch.syspath_prepend(Path.cwd())
    __import__("crawling_env")
    flags = ("--gym-packages", "crawling_env", "-conf", "ppo_penalty.yml")
    runner = Runner(1, print)
    runner.start(RunSpec("ppo_penalty", "Crawling-v0", 0, Path("study"), flags))
    with monkeypatch.context() as windows:
        try:
            crawling_process()
            windows.setattr(subprocess.Popen, "send_signal", lambda process, _: os.kill(process.pid, 9))
        finally:
            runner.close()
    assert 50 <= saved_timesteps() < 128


@pytest.fixture
def cluster(monkeypatch):
    """Give a cluster whose head has no CPU, and a function that adds a node with one."""
    cluster_utils = pytest.importorskip("ray.cluster_utils")
    from sb3_extra.deep_ga._workers.ray import NO_ACCELERATORS, on_loopback

    def loopback_only(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost")
        return GETADDRINFO(host, *args, **kwargs)

    def add_node(n_cpus=1, **options):
        with on_loopback():
            options.update(NO_ACCELERATORS, node_ip_address="127.0.0.1", include_dashboard=False)
            return cluster.add_node(num_cpus=n_cpus, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("RAY_worker_niceness", "0")  # Or other tests would starve the runs.
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    # Not under tmp_path, which is too long for Ray's socket names.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        with on_loopback():
            cluster = cluster_utils.Cluster()
        try:
            add_node(0, _system_config={"health_check_period_ms": 500})
            assert cluster.address.startswith("127.0.0.1:")
            yield cluster, add_node
        finally:
            cluster.shutdown()


@pytest.mark.skipif(sys.platform != "linux", reason="Ray supports clusters on Linux only")
def test_a_lost_node_costs_only_the_steps_since_a_checkpoint(command, cluster, monkeypatch):
    from sb3_extra.zoo._study.runner import Runner

    cluster, add_node = cluster
    nodes, collect = [add_node()], Runner.collect

    def lose_the_node_and_collect(runner):
        if len(nodes) == 1 and Path("crawling").exists():
            run = crawling_process()
            assert nodes[0].all_processes["raylet"][0].process.pid in [each.pid for each in run.parents()]
            run.suspend()  # It gets no chance to save.
            try:
                cluster.remove_node(nodes[0], allow_graceful=False)
            finally:
                with suppress(psutil.NoSuchProcess):
                    run.kill()
            nodes.append(add_node())
        return collect(runner)

    monkeypatch.setattr(Runner, "collect", lose_the_node_and_collect)
    assert "has lost its node" in command(f"{COMPARE} --ray-address {cluster.address}")
    assert "Resuming at timestep 32" in Path("study/output/ppo_penalty_Crawling-v0_seed0.txt").read_text()
    (row,) = csv.DictReader(Path("study/scores.csv").read_text().splitlines())
    assert (row["timesteps"], row["folder"]) == ("128", "ppo_penalty/Crawling-v0_1")

    # An env that only a node can make shows where the runs of tune are.
    on_a_node = "assert 'RAY_JOB_ID' in os.environ\n        self.n_steps += 1"
    Path("crawling_env.py").write_text(ENV.replace("self.n_steps += 1", on_a_node))
    command(f"tune --algo ppo_penalty --env Crawling-v0 --trials 1 {FLAGS} --ray-address {cluster.address}")
    assert Path("tuning/best.yml").exists()
