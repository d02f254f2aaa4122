"""An env that reuses its observation array, against the same env with a new array at each step."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_extra import ACER, PPO, DeepGA, VineTRPO
from sb3_extra.vec_env import BatchedVecEnv, ParallelVecEnv
from sb3_extra.vec_env._copies import quick_copies
from tests.helpers import Hook
from tests.vec_env.envs import Echo, Walk
from tests.vec_env.test_parallel import assert_same


class OwnDummy(DummyVecEnv):
    def step_wait(self):
        observations, rewards, dones, infos = super().step_wait()
        return observations, 2 * rewards, dones, infos


class OwnSubproc(SubprocVecEnv):
    def step_wait(self):
        return super().step_wait()


SINGLE_ENVS = {
    "dummy": DummyVecEnv,
    "dummy subclass": OwnDummy,
    "subproc": partial(SubprocVecEnv, start_method="fork"),
    "subproc subclass": partial(OwnSubproc, start_method="fork"),
    "parallel": partial(ParallelVecEnv, n_processes=2, start_method="fork"),
}
BATCHED = {
    "sync": lambda env_fns: BatchedVecEnv(SyncVectorEnv(env_fns, copy=False)),
    "same step": lambda env_fns: BatchedVecEnv(SyncVectorEnv(env_fns, autoreset_mode=AutoresetMode.SAME_STEP)),
    "async": lambda env_fns: BatchedVecEnv(AsyncVectorEnv(env_fns, context="fork")),
}
ALGORITHMS = {
    PPO: {"n_steps": 8, "batch_size": 16, "n_epochs": 1},
    ACER: {"n_steps": 8},
    VineTRPO: {"n_steps": 8, "n_branch_states": 4, "branch_length": 5},
    DeepGA: {"population_size": 4, "n_parents": 2, "n_elite_candidates": 2, "n_elite_episodes": 1},
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "algorithm, kind",
    [(each, kind) for each in ALGORITHMS for kind in [*SINGLE_ENVS, *(BATCHED if each is not VineTRPO else ())]],
)
def test_training_is_the_same(algorithm, kind):
    def train(reuses, as_dict):
        env = {**SINGLE_ENVS, **BATCHED}[kind]([lambda: Monitor(Walk(reuses, as_dict))] * 2)
        finals = []
        hook = Hook(lambda hook: finals.extend(info.get("terminal_observation") for info in hook.locals["infos"]))
        with closing(VecNormalize(VecFrameStack(env, 2)) if as_dict else env) as env:
            model = algorithm("MultiInputPolicy" if as_dict else "MlpPolicy", env, seed=0, **ALGORITHMS[algorithm])
            return model.learn(32, hook).policy.parameters_to_vector(), finals

    for as_dict in (False, True):
        np.testing.assert_equal(train(True, as_dict), train(False, as_dict))


@pytest.mark.parametrize("kind", ["dummy", "dummy subclass", "subproc"])
def test_sb3s_classes_give_their_own_results_otherwise(kind):
    def steps(env):
        env.seed(0)
        env.reset()
        results = [(env.step(np.zeros((3, 3))), list(env.reset_infos)) for _ in range(12)]
        return [(*step[:3], list(step[3]), reset_infos) for step, reset_infos in results]

    with closing(SINGLE_ENVS[kind]([Echo] * 3)) as plain, closing(SINGLE_ENVS[kind]([Echo] * 3)) as guarded:
        with quick_copies(guarded), quick_copies(guarded):
            results = steps(guarded)
        assert_same(results, steps(plain))
        assert "step_wait" not in vars(guarded)


def test_a_worker_without_any_wrapper_is_covered():
    with closing(SINGLE_ENVS["subproc"]([partial(Walk, True)])) as env, quick_copies(env):
        env.reset()
        assert [env.step([0])[3][0] for _ in range(4)][-1]["terminal_observation"] == [4]
