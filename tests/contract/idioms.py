"""What scripts written for SB3 do."""

import copy
import math
import warnings

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from tests.contract.base import ContractBase
from tests.helpers import Hook, toy_envs, weights

BOTH_PATHS = pytest.mark.parametrize("fast_path", [True, False])


class IdiomContract(ContractBase):
    def require_gradients(self):
        if not issubclass(self.algorithm, OnPolicyAlgorithm):
            pytest.skip("has no gradients and no critic")

    @BOTH_PATHS
    @pytest.mark.parametrize("action_space", [spaces.Discrete(3), spaces.Box(-1, 1, (2,))])
    def test_the_locals_hold_sb3s_tensors(self, fast_path, action_space):
        self.require_gradients()
        checked = []

        @th.no_grad()
        def check(hook, at_the_end=False):
            shown, policy = dict(hook.locals), hook.model.policy
            actions = th.as_tensor(shown["actions"], device=policy.device)
            actions = actions.flatten() if isinstance(action_space, spaces.Discrete) else actions
            values, log_probs, _ = policy.evaluate_actions(shown["obs_tensor"], actions)
            if at_the_end:
                values = policy.predict_values(th.as_tensor(hook.model._last_obs, device=policy.device))
                np.testing.assert_array_equal(shown["new_obs"], hook.model._last_obs)
                np.testing.assert_array_equal(shown["obs_tensor"].cpu(), hook.model.rollout_buffer.observations[-1])
                assert shown["n_steps"] == shown["n_rollout_steps"] == hook.model.n_steps
            th.testing.assert_close((shown["values"], shown["log_probs"]), (values, log_probs), atol=1e-5, rtol=1e-4)
            checked.append(at_the_end)

        model = self.make(toy_envs(action_space=action_space), fast_path=fast_path)
        model.learn(self.steps, Hook(check, lambda hook: check(hook, at_the_end=True)))
        assert set(checked) == {False, True}

    def test_the_locals_compute_only_what_is_read_and_only_once(self, monkeypatch):
        self.require_gradients()
        model, calls = self.make(), []
        compute = model._state_values
        monkeypatch.setattr(model, "_state_values", lambda inputs: calls.append(inputs) or compute(inputs))

        def read(hook):
            assert "values" in hook.locals and hook.locals.get("unheard of", 7) == 7 and not calls
            assert hook.n_calls < 3 or hook.locals["values"] is hook.locals.get("values")
            return hook.n_calls < 3

        model.learn(self.steps, Hook(read))
        assert len(calls) == 1

    def test_a_function_may_be_the_callback(self):
        model = self.make().learn(10**6, lambda shown, _: shown["self"].num_timesteps < 6 and "infos" in shown)
        assert model.num_timesteps == 6

    def test_learning_for_ever_ends_with_a_callback(self, tmp_path):
        model = self.make().learn(math.inf, StopTrainingOnMaxEpisodes(20))
        assert model._current_progress_remaining == 1
        assert not np.array_equal(weights(model), weights(self.make()))
        assert self.reloaded(model, tmp_path, toy_envs()).num_timesteps == model.num_timesteps

    def test_the_last_gradient_is_the_same_on_both_paths(self):
        self.require_gradients()
        clipping = {"max_grad_norm": 0.01} if self.takes("max_grad_norm") else {}
        fast, slow = (
            th.cat([each.grad.ravel() for each in self.make(fast_path=flag, **clipping).learn(1).policy.parameters()])
            for flag in (True, False)
        )
        assert slow.norm() > 0
        assert (fast - slow).norm() < 1e-2 * slow.norm()

    @BOTH_PATHS
    @pytest.mark.parametrize("when", ["between calls", "in a callback"])
    def test_a_replaced_policy_is_the_one_trained(self, fast_path, when):
        self.require_gradients()
        model = self.trained(fast_path=fast_path)
        old = model.policy
        new = type(old)(old.observation_space, old.action_space, model.lr_schedule, net_arch=[5]).to(old.device)
        new.action_net.bias.data[1] = 4
        before, kept = new.parameters_to_vector(), []

        def replace(hook=None):
            if hook is None or hook.n_calls == 2:
                model.policy = new
                kept.append(old.parameters_to_vector())

        if when == "between calls":
            replace()
        model.learn(1, Hook(replace) if when == "in a callback" else None)
        assert (model.rollout_buffer.actions[2:] == 1).mean() > 0.7
        assert not np.array_equal(new.parameters_to_vector(), before)
        np.testing.assert_array_equal(old.parameters_to_vector(), kept[0])

    def test_a_subclass_with_keywords_loads_with_its_own_and_its_parents_arguments(self, tmp_path):
        class Flavoured(self.algorithm):
            def __init__(self, *args, flavour=1, **kwargs):
                super().__init__(*args, **kwargs)

        self.make().save(tmp_path / "model")
        assert Flavoured.load(tmp_path / "model", stats_window_size=5, flavour=2).flavour == 2
        with pytest.raises(ValueError, match="did you mean 'flavour'"):
            Flavoured.load(tmp_path / "model", flavor=2)

    def test_the_older_spelling_of_net_arch_means_the_same(self):
        self.require_gradients()
        layers = {"pi": [4], "vf": [5]}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            older = self.trained(policy_kwargs={"net_arch": [copy.deepcopy(layers)]})
        np.testing.assert_array_equal(weights(older), weights(self.trained(policy_kwargs={"net_arch": layers})))
