"""Workers, their pool and their reports, with threads in place of processes, which take seconds to start."""

import pickle
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_extra.deep_ga import _algorithm
from sb3_extra.deep_ga._workers.worker import Worker
from tests.deep_ga.helpers import RECOMBINING, DriftEnv, drift_envs, full_run, queued_episodes, small_ga, state_of
from tests.deep_ga.test_scores import LINEAR, Lever, aim, pull
from tests.helpers import Hook, ToyEnv, weights


class ThreadBackend:
    """``fate(worker_number, method)`` may return "die" or "stall"."""

    def __init__(self):
        self.handles, self.messages, self.is_closed = [], [], False
        self.fate = lambda number, method: None

    def spawn(self):
        self.handles.append(ThreadHandle(self, len(self.handles)))
        return self.handles[-1]

    def close(self):
        self.is_closed = True


class ThreadHandle:
    def __init__(self, backend, number):
        self.backend, self.number, self.is_killed = backend, number, False
        self.worker, self.executor = Worker(), ThreadPoolExecutor(1)

    def submit(self, method, *arguments):
        self.backend.messages.append((method, message := pickle.dumps(arguments)))
        if (fate := self.backend.fate(self.number, method)) is None:
            return self.executor.submit(self.worker.call, method, *pickle.loads(message))
        future = Future()
        if fate == "die":
            future.set_exception(EOFError())
        return future

    def kill(self):
        self.executor.shutdown()
        self.is_killed = True


@pytest.fixture(autouse=True)
def backend(monkeypatch):
    backend = ThreadBackend()
    monkeypatch.setattr(_algorithm, "make_backend", lambda *_: backend)
    yield backend
    assert all(handle.is_killed for handle in backend.handles)
    assert backend.is_closed or not backend.handles


def worker_envs(backend):
    """The pool does not wait for all its workers, so on a busy machine one may have no env yet."""
    return [handle.worker._evaluator.env for handle in backend.handles if hasattr(handle.worker, "_evaluator")]


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("options", [{}, {**RECOMBINING, "max_episode_steps": lambda left: 8 - 5 * left}])
def test_workers_give_what_the_models_own_env_would(fast_path, options):
    expected = state_of(full_run(fast_path=fast_path, **options))
    assert state_of(full_run(n_workers=3, fast_path=fast_path, **options)) == expected
    assert expected["counts"][0] > 4


def test_workers_with_several_envs_count_every_step_alike_on_any_number(backend):
    def run(n_workers):
        backend.handles.clear()
        hook = Hook(
            lambda hook: hook.model.generation < 3, lambda hook: counts.append((hook.model.num_timesteps, taken()))
        )
        return state_of(full_run(hook, n_workers=n_workers, env_factory=lambda: VecNormalize(drift_envs(4))))

    def taken():
        return sum(sum(env.get_attr("n_steps")) for env in worker_envs(backend))

    counts = []
    assert run(1) == run(2)
    assert len(counts) == 6
    assert all(counted == really for counted, really in counts)


def test_tasks_hold_no_weights_and_workers_hold_only_the_parents(backend):
    model = small_ga(n_workers=2, env_factory=DriftEnv, policy_kwargs={"net_arch": [64, 64]}).learn(600)
    assert max(len(message) for method, message in backend.messages if method == "play") < 2000 < weights(model).nbytes
    assert [len(handle.worker._decoder.known) for handle in backend.handles] == [model.n_parents] * 2


def test_weights_that_no_seed_gives_reach_the_workers():
    models = [small_ga(n_workers=n, env_factory=DriftEnv) for n in (0, 2)]
    for model in models:
        model.set_parameters(small_ga(seed=5).learn(200).get_parameters())
    np.testing.assert_array_equal(*(weights(model.learn(300)) for model in models))


def test_episodes_reach_callbacks_logs_and_monitor_files(backend, tmp_path):
    env = make_vec_env(DriftEnv, 7, monitor_dir=str(tmp_path))
    timesteps, ended = [], []

    def note(hook):
        timesteps.append(hook.num_timesteps)
        ended.extend(
            hook.locals["infos"][env_index]["episode"]["r"] for env_index in np.flatnonzero(hook.locals["dones"])
        )

    model = small_ga(env, n_workers=1, env_factory=DriftEnv).learn(200, Hook(note))
    assert timesteps == list(range(7, 204, 7))
    episodes = queued_episodes(*worker_envs(backend))
    within_budget = np.cumsum([len(each["observations"]) for each in episodes]) <= 203
    expected = pytest.approx([each["return"] for each in episodes[: within_budget.sum()]])
    assert ended == expected
    assert [each["r"] for each in model.ep_info_buffer] == expected
    assert load_results(str(tmp_path))["r"].tolist() == expected
    assert len(model.ep_success_buffer) == len(ended)
    assert sum(env.get_attr("n_steps")) == 0


def test_a_stop_callback_counts_the_workers_episodes():
    model = small_ga(drift_envs(2), n_workers=2, env_factory=lambda: DriftEnv((5, 6)))
    assert model.learn(np.inf, StopTrainingOnMaxEpisodes(4)).num_timesteps == 40


@pytest.mark.filterwarnings("ignore:.*did not finish")
def test_an_endless_episode_ends_with_the_budget():
    model = small_ga(drift_envs(3), n_workers=2, env_factory=lambda: DriftEnv((10**8, 10**9)))
    assert model.learn(100).num_timesteps == 102


@pytest.mark.filterwarnings("ignore:.*did not finish")
@pytest.mark.parametrize("n_envs", [1, 3])
def test_calls_shorter_than_an_episode_get_as_far_as_one_long_call(n_envs):
    whole, pieces = (small_ga(drift_envs(n_envs), n_workers=2, env_factory=lambda: drift_envs(2)) for _ in "ab")
    for _ in range(70):
        pieces.learn(3, reset_num_timesteps=False)
    assert pieces.generation == whole.learn(210).generation >= 2
    np.testing.assert_array_equal(weights(pieces), weights(whole))
    assert [each["r"] for each in pieces.ep_info_buffer] == [each["r"] for each in whole.ep_info_buffer]


@pytest.mark.filterwarnings("error:workers go on", "ignore:.*did not finish")
def test_workers_do_not_silently_go_on_with_the_env_before_set_env(backend):
    def short():
        return gym.make("CartPole-v1", max_episode_steps=3)

    model = small_ga("CartPole-v1", n_workers=1)
    model.set_env(make_vec_env("CartPole-v1"))
    assert model.env_factory is not None
    model.set_env(short())
    with pytest.raises(ValueError, match=r"needs env_factory.*set_env"):
        model.learn(30)
    model.env_factory = short
    assert {each["l"] for each in model.learn(30).ep_info_buffer} == {3}

    model = small_ga(n_workers=1, env_factory=DriftEnv)
    with pytest.warns(UserWarning, match="old env until model.env_factory"):
        model.set_env(drift_envs())
    model.env_factory = lambda: DriftEnv((2, 3))
    model.set_env(drift_envs())
    assert {each["l"] for each in model.learn(30).ep_info_buffer} == {2}


def test_a_score_from_another_factorys_env_does_not_count():
    settings = {"n_elite_episodes": 0, "n_workers": 1, **LINEAR}
    # It stops within a generation, some of whose episodes were paid well.
    model = small_ga(Lever(None), env_factory=lambda: Lever(aim(0.5, bonus=1000)), **settings).learn(153)
    assert pull(model) == pytest.approx(0.5, abs=0.1)
    model.env_factory = lambda: Lever(aim(-0.5))
    assert pull(model.learn(300, reset_num_timesteps=False)) == pytest.approx(-0.5, abs=0.1)


def test_a_worker_closes_its_env(backend, tmp_path):
    class Closing(DriftEnv):
        def close(self):
            (tmp_path / "closed").touch()

    small_ga(n_workers=1, env_factory=lambda: Closing((5, 6))).learn(60)
    assert (tmp_path / "closed").exists()


def test_a_task_that_ends_every_worker_is_given_up(backend):
    backend.fate = lambda number, method: "stall" if method == "play" else None
    with (
        pytest.warns(UserWarning, match="another takes over"),
        pytest.raises(RuntimeError, match=r"3 workers were lost on the same episode.*0\.01 s.*worker_timeout"),
    ):
        full_run(n_workers=1, worker_timeout=0.01)


@pytest.mark.filterwarnings("ignore:a DeepGA worker died")
def test_workers_that_cannot_start_are_done_without_while_there_is_another(backend):
    backend.fate = lambda number, method: "die" if number else None
    with pytest.warns(UserWarning, match="going on without it"):
        assert state_of(full_run(n_workers=2)) == state_of(full_run())
    with pytest.raises(RuntimeError, match="no worker could be started"):
        full_run(n_workers=2)


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def test_an_exception_that_cannot_be_rebuilt_still_arrives():
    def factory():
        raise Awkward("this", "that")

    with pytest.raises(RuntimeError, match="a worker raised Awkward: this and that") as caught:
        full_run(n_workers=1, env_factory=factory)
    assert "in factory" in str(caught.value.__cause__)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (None, "n_workers=1 needs env_factory"),
        (lambda: "CartPole-v1", "env_factory returned 'CartPole-v1'"),
        (ToyEnv, "env_factory has the observation_space"),
        (lambda: VecFrameStack(drift_envs(), 2), "env_factory has the observation_space"),
        (lambda: VecNormalize(drift_envs()), "has a VecNormalize that the model's env does not"),
        (lambda held=threading.Lock(): DriftEnv(), "must be picklable"),  # noqa: B008
    ],
)
def test_a_bad_factory_is_named(factory, message):
    with pytest.raises(ValueError, match=message):
        small_ga(n_workers=1, env_factory=factory).learn(100)


def test_workers_gather_the_statistics_that_the_models_own_env_does(backend):
    alone, shared = (small_ga(n_workers=each, env_factory=DriftEnv).learn(600) for each in (0, 2))
    assert alone.policy.obs_normalizer.count > 0
    for name, values in alone.policy.state_dict().items():
        np.testing.assert_array_equal(shared.policy.state_dict()[name], values, err_msg=name)
