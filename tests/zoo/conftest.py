"""
RL Zoo patches Gymnasium when it is imported. No module here imports it at the top, and the patch is in
place only while one of these tests runs.
"""

import shlex
import socket
import sys
from functools import cache

import gymnasium as gym
import matplotlib
import pytest
import torch as th

from sb3_extra.zoo import register
from sb3_extra.zoo.cli import main

_TIME_LIMIT_HOLDERS = [gym.wrappers, gym.wrappers.common, gym.envs.registration]


@cache
def _zoo_time_limit():
    stock = gym.wrappers.TimeLimit
    register()
    patched = gym.wrappers.TimeLimit
    for holder in _TIME_LIMIT_HOLDERS:
        holder.TimeLimit = stock
    return patched


@pytest.fixture(autouse=True)
def zoo(monkeypatch, tmp_path):
    """A registered Zoo in an empty folder, with no screen and no network."""
    patched = _zoo_time_limit()
    for holder in _TIME_LIMIT_HOLDERS:
        monkeypatch.setattr(holder, "TimeLimit", patched, raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"tried to reach {host}"))
    threads = th.get_num_threads()
    th.set_num_threads(1)
    with matplotlib.rc_context():
        matplotlib.use("Agg")
        yield
    th.set_num_threads(threads)


@pytest.fixture
def command(capsys):
    """Run an ``sb3-extra`` command line in this process, and return what it printed."""

    def run(line):
        capsys.readouterr()
        main(shlex.split(line))
        return capsys.readouterr().out

    return run


@pytest.fixture
def zoos_enjoy(capsys, monkeypatch):
    """Run RL Zoo's own ``enjoy`` on the runs in logs/, and return what it printed."""
    from rl_zoo3.enjoy import enjoy

    def run(flags):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["enjoy.py", "-f", "logs", *shlex.split(flags)])
        enjoy()
        return capsys.readouterr().out

    return run


@pytest.fixture
def refusal(command):
    """Run a command line that must end with a one-line message and no traceback, and return the message."""

    def run(line):
        with pytest.raises(SystemExit) as ended:
            command(line)
        message = ended.value.code  # Python prints text given to exit(), and ends with status 1.
        assert isinstance(message, str) and "\n" not in message
        return message

    return run
