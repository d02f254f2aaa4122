"""Workers as real processes."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.deep_ga.helpers import RECOMBINING, DriftEnv, FaultyEnv, full_run, has_ended, state_of, survivors
from tests.helpers import Hook

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


def workers():
    return [each for each in psutil.Process().children() if "LokyProcess" in " ".join(each.cmdline())]


@pytest.mark.parametrize(("n_workers", "options"), [(2, RECOMBINING), (3, {})])
def test_one_seed_gives_one_elite_on_any_number_of_workers(n_workers, options):
    seen = set()
    model = full_run(Hook(rollout_end=lambda _: seen.update(workers())), n_workers=n_workers, **options)
    assert state_of(model) == state_of(full_run(**options))
    assert (len(seen), workers()) == (n_workers, [])


def test_a_killed_worker_and_then_a_stalled_one_are_replaced_and_change_nothing(tmp_path):
    with pytest.warns(UserWarning, match="another takes over") as caught:
        model = full_run(n_workers=1, worker_timeout=3, env_factory=partial(FaultyEnv, tmp_path, ["kill", "stall"]))
    messages = " ".join(str(each.message) for each in caught)
    assert "died" in messages
    assert "no answer for 3 s" in messages
    assert state_of(model) == state_of(full_run())
    assert workers() == []


def test_a_workers_exception_arrives_with_its_traceback():
    class Broken(DriftEnv):
        def step(self, action):
            return self.divide_by_zero()

        def divide_by_zero(self):
            return 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        full_run(n_workers=1, env_factory=Broken)
    assert "in divide_by_zero" in str(caught.value.__cause__)
    assert workers() == []


INTERRUPTED = """
import sys
import numpy as np
from tests.deep_ga.helpers import DriftEnv, small_ga
from tests.helpers import Hook, weights

model = small_ga(n_workers=1, env_factory=DriftEnv)
try:
    model.learn(10**9, Hook(rollout_end=lambda _: model.generation == 2 and print("running", flush=True)))
except KeyboardInterrupt:
    expected = small_ga().learn(10**9, Hook(lambda hook: hook.model.generation < model.generation))
    print("whole" if np.array_equal(weights(model), weights(expected)) else "broken", flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("ending", ["ctrl-c", "kill"])
def test_no_process_outlives_an_interrupted_run(ending):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A shell makes background jobs ignore SIGINT, and Python would inherit that.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + INTERRUPTED
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", script], cwd=root, text=True, start_new_session=True, **pipes) as run:
        try:
            assert run.stdout.readline() == "running\n"
            family = psutil.Process(run.pid).children(recursive=True)
            [worker] = [each for each in family if "LokyProcess" in " ".join(each.cmdline())]
            if ending == "ctrl-c":
                os.killpg(run.pid, signal.SIGINT)  # as a terminal does
                assert run.stdout.readline() == "whole\n"
                assert has_ended(worker)
                assert run.communicate(timeout=60) == ("", "")
        finally:
            run.kill()
        assert survivors(family) == []
