"""``DummyVecEnv`` under ``quick_copies``, against itself without."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces

from sb3_extra import PPO
from sb3_extra.vec_env import _copies, _step_loop
from tests.helpers import VECTOR, ToyEnv, toy_envs


class ReusingEnv(ToyEnv):
    """Returns one info again and again, with a list in it on every third step."""

    def step(self, action):
        info, log = vars(self).setdefault("info", {}), vars(self).setdefault("log", [])
        *result, _ = super().step(action)
        log.append(self.t)
        info.clear()
        info.update(t=np.float64(self.t), **({"log": log} if self.t % 3 == 0 else {}))
        return *result, info


@pytest.mark.parametrize("space", [VECTOR, spaces.Dict(a=VECTOR, b=spaces.Discrete(3))])
def test_later_steps_change_no_earlier_result(space):
    def steps(env):
        env.reset()
        results = [env.step(np.zeros(2, dtype=int)) for _ in range(12)]
        for info in (info for *_, infos in results for info in infos):
            info.get("episode", {}).pop("t", None)  # the wall time
        return results

    plain, quick = (toy_envs(env_class=ReusingEnv, observation_space=space) for _ in "ab")
    with _copies.quick_copies(quick):
        results = steps(quick)
    expected = steps(plain)
    np.testing.assert_equal(results, expected)
    assert list(map(type, results[0])) == list(map(type, expected[0]))
    assert b"sb3_extra" not in pickle.dumps(quick)


def test_learning_copies_deeply_only_the_infos_of_ended_episodes(monkeypatch):
    copied = []
    monkeypatch.setattr(_step_loop, "deepcopy", lambda info: copied.append(info) or dict(info))
    PPO("MlpPolicy", toy_envs(), n_steps=10, batch_size=20, n_epochs=1).learn(20)
    assert copied and all("terminal_observation" in info for info in copied)
