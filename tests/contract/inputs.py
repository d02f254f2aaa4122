"""Spaces, arguments, non-finite input and time limits."""

import inspect
import re
from contextlib import suppress

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from tests.contract.base import IN_EVERY_VARIANT, PLAIN_AND_COMBINED, ContractBase
from tests.helpers import IMAGE, PARTS, VECTOR, Hook, ToyEnv, toy_envs, weights

ACTION_SPACES = {
    "box": spaces.Box(np.float32([-1, 2]), np.float32([0.5, 3])),
    "box-matrix": spaces.Box(-1, 1, (2, 3), np.float32),
    "box-scalar": spaces.Box(-1, 1, (), np.float32),
    "box-float64": spaces.Box(-0.1, 0.1, (2,), np.float64),
    "discrete-start": spaces.Discrete(3, start=-7),
    "multi-discrete": spaces.MultiDiscrete([2, 3]),
    "multi-discrete-start": spaces.MultiDiscrete([2, 3], start=[5, -4]),
    "multi-binary": spaces.MultiBinary(3),
    "parts": PARTS,
    "choices": spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2)]),
}
OBSERVATION_SPACES = {
    "float64": ("MlpPolicy", spaces.Box(-1, 1, (3,), np.float64)),
    "matrix": ("MlpPolicy", spaces.Box(-1, 1, (2, 2), np.float32)),
    "discrete": ("MlpPolicy", spaces.Discrete(4)),
    "discrete-start": ("MlpPolicy", spaces.Discrete(4, start=10)),
    "multi-discrete-start": ("MlpPolicy", spaces.MultiDiscrete([2, 3], start=[5, -4])),
    "multi-binary": ("MlpPolicy", spaces.MultiBinary(3)),
    "image": ("CnnPolicy", IMAGE),
    "dict": ("MultiInputPolicy", spaces.Dict(image=IMAGE, vector=VECTOR, index=spaces.Discrete(3, start=1))),
}
BAD_ARGUMENTS = [
    ("gamma", 1.5),
    ("gamma", float("nan")),
    ("gamma", "0.9"),
    ("target_kl", -0.01),
    ("n_steps", 0),
    ("n_steps", 2.5),
    ("learning_rate", -1e-3),
    ("fast_path", "False"),
    ("stats_window_size", 0),
    ("seed", -1),
]


class FaultyEnv(ToyEnv):
    """Returns ``value`` in ``field`` once it is armed."""

    armed = None

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        field, value = self.armed or (None, None)
        if field == "reward":
            reward = value
        elif field == "observation" or (field == "final observation" and truncated):
            observation[1] = value
        return observation, reward, terminated, truncated, info


class FinalObservationEnv(ToyEnv):
    def __init__(self, final, terminates):
        super().__init__(terminates=terminates)
        self.final = final

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        if terminated or truncated:
            observation = np.full_like(observation, self.final)
        return observation, reward, terminated, truncated, info


class InputContract(ContractBase):
    @pytest.mark.parametrize("fast_path", [True, False])
    @pytest.mark.parametrize("name", ACTION_SPACES)
    @PLAIN_AND_COMBINED
    def test_action_spaces(self, name, fast_path):
        space = ACTION_SPACES[name]
        env = toy_envs(action_space=space)
        if isinstance(space, self.refused_actions):
            with pytest.raises(ValueError, match=type(space).__name__):
                self.make(env)
            return
        model = self.make(env, fast_path=fast_path)
        before = weights(model)
        model.learn(self.steps)  # the env refuses any action outside its space
        assert np.isfinite(weights(model)).all()
        assert not np.array_equal(before, weights(model))
        for predict in (model.predict, model.policy.predict):
            for deterministic in (True, False):
                action, _ = predict(VECTOR.sample(), deterministic=deterministic, action_masks=self.masks(model))
                assert space.contains(action if space.shape is None else action.astype(space.dtype))

    @pytest.mark.parametrize("name", OBSERVATION_SPACES)
    @PLAIN_AND_COMBINED
    def test_observation_spaces(self, name):
        policy, space = OBSERVATION_SPACES[name]
        model = self.make(toy_envs(observation_space=space), policy)
        before = weights(model)
        model.learn(self.steps)
        assert np.isfinite(weights(model)).all()
        assert not np.array_equal(before, weights(model))
        assert model.action_space.contains(model.predict(space.sample(), action_masks=self.masks(model))[0])

    @pytest.mark.parametrize(
        ("spaces_", "named"),
        [
            ({"action_space": spaces.Tuple([spaces.Discrete(2), spaces.Text(3)])}, "Text"),
            ({"action_space": spaces.Dict(speed=spaces.Box(0, np.inf))}, "unbounded"),
            ({"action_space": spaces.MultiBinary((2, 2))}, "MultiBinary"),
            ({"action_space": spaces.Box(-np.inf, np.inf, (1,))}, "unbounded"),
            ({"observation_space": spaces.Tuple([VECTOR])}, "Tuple"),
        ],
    )
    def test_unsupported_spaces_are_refused_by_name(self, spaces_, named):
        with pytest.raises(ValueError, match=named):
            self.make(ToyEnv(**spaces_))

    def test_bad_arguments_are_named_with_their_value_and_range(self, tmp_path):
        self.make().save(tmp_path / "model")
        for name, value in BAD_ARGUMENTS:
            if self.takes(name):
                message = re.escape(f"{name}={value!r}") + ".* must be "
                with pytest.raises(ValueError, match=message):
                    self.make(**{name: value})
                with pytest.raises(ValueError, match=message):
                    self.algorithm.load(tmp_path / "model", **{name: value})

    def test_every_numeric_argument_is_checked(self):
        for name, parameter in inspect.signature(self.algorithm).parameters.items():
            if isinstance(parameter.default, int | float) and name not in ("verbose", "_init_setup_model"):
                with pytest.raises(ValueError, match=name):
                    self.make(**{name: float("nan")})

    def test_a_batch_of_one_is_refused_where_advantages_are_standardised(self):
        self.require("normalize_advantage")
        with pytest.raises(ValueError, match="n_steps=1"):
            self.make(toy_envs(1), n_steps=1, normalize_advantage=True)

    def test_load_names_a_misspelt_argument(self, tmp_path):
        self.make().save(tmp_path / "model")
        with pytest.raises(ValueError, match=r"'fast_pth'.*'fast_path'"):
            self.algorithm.load(tmp_path / "model", fast_pth=False)

    def test_what_zoo_passes_for_playing_is_legal(self, tmp_path):
        model = self.trained()
        model.save(tmp_path / "model")
        replaced = {"learning_rate": 0.0, "lr_schedule": lambda _: 0.0, "clip_range": lambda _: 0.0}
        loaded = self.algorithm.load(tmp_path / "model", env=None, custom_objects=replaced, seed=3)
        np.testing.assert_array_equal(weights(loaded), weights(model))
        with pytest.raises(ValueError, match="no env"):
            loaded.learn(1)
        assert self.algorithm("MlpPolicy", None, **self.settings).get_env() is None

    @pytest.mark.parametrize("normalize", [False, True])
    @pytest.mark.parametrize(
        ("field", "value"),
        [("reward", np.nan), ("reward", np.inf), ("observation", -np.inf), ("final observation", np.nan)],
    )
    @pytest.mark.filterwarnings("ignore::RuntimeWarning")
    def test_non_finite_input_is_named_and_changes_nothing(self, field, value, normalize):
        envs = [FaultyEnv(), FaultyEnv()]
        env = DummyVecEnv([lambda env=env: Monitor(env) for env in envs])
        model = self.trained(VecNormalize(env) if normalize else env)
        before = weights(model)
        envs[1].armed = field, value
        with pytest.raises(ValueError, match=rf"env 1 returned {field} -?(nan|inf) at timestep \d+"):
            model.learn(self.steps)
        np.testing.assert_array_equal(weights(model), before)
        envs[1].armed = None
        assert np.isfinite(weights(model.learn(self.steps, reset_num_timesteps=False))).all()

    def test_a_non_finite_gradient_never_reaches_the_weights(self):
        if not issubclass(self.algorithm, OnPolicyAlgorithm):
            pytest.skip("no gradients")
        model = self.make()
        before = weights(model)
        for parameter in model.policy.parameters():
            parameter.register_hook(lambda gradient: gradient * np.nan)
        with pytest.raises(ValueError, match="could take no step"):
            model.learn(self.steps)
        np.testing.assert_array_equal(weights(model), before)

    @pytest.mark.parametrize("fast_path", [True, False])
    def test_an_overflowing_reward_leaves_the_weights_finite(self, fast_path):
        env = FaultyEnv()
        env.armed = "reward", 3e38
        model = self.make(env, fast_path=fast_path)
        with np.errstate(all="ignore"), suppress(ValueError):  # which says that no step could be taken
            model.learn(self.steps)
        assert np.isfinite(weights(model)).all()

    @pytest.mark.parametrize("terminates", [False, True])
    @IN_EVERY_VARIANT
    def test_only_a_time_limit_bootstraps_from_the_final_observation(self, terminates):
        one, other = (
            weights(self.trained(toy_envs(env_class=FinalObservationEnv, final=final, terminates=terminates)))
            for final in (-1, 1)
        )
        bootstraps = not terminates and issubclass(self.algorithm, OnPolicyAlgorithm)
        assert np.array_equal(one, other) != bootstraps

    def test_schedules_see_progress_within_zero_and_one(self):
        seen = []

        def recording(value):
            return lambda progress: seen.append(progress) or value * progress

        parameters = inspect.signature(self.algorithm).parameters
        rules = self.algorithm.argument_rules
        scheduled = [name for name in rules if rules[name].schedule and name in parameters]
        model = self.make(**{name: recording(0.01) for name in scheduled})
        model.learn(self.steps + 1, Hook(lambda hook: seen.append(hook.model._current_progress_remaining)))
        assert scheduled
        assert 0 <= min(seen) < max(seen) == 1
        assert np.isfinite(weights(model)).all()
