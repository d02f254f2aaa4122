"""SB3's wrappers, and policies that users have changed."""

import multiprocessing

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from tests.contract.base import PLAIN_AND_COMBINED, ContractBase
from tests.helpers import SmallExtractor, toy_envs, weights


def subprocess_envs(functions):
    # Forking spares each process its own import of torch.
    return SubprocVecEnv(functions, "fork" if "fork" in multiprocessing.get_all_start_methods() else None)


class PipelineContract(ContractBase):
    @pytest.mark.parametrize(
        "wrap",
        [VecNormalize, lambda env: VecFrameStack(env, 2), lambda env: VecFrameStack(VecNormalize(env), 2)],
        ids=["normalize", "stack", "normalize-then-stack"],
    )
    @PLAIN_AND_COMBINED
    def test_vec_wrappers(self, wrap):
        model = self.make(wrap(toy_envs()))
        before = weights(model)
        assert np.isfinite(weights(model.learn(self.steps))).all()
        assert not np.array_equal(weights(model), before)

    @PLAIN_AND_COMBINED
    def test_subprocess_envs_give_the_same_weights(self):
        env = toy_envs(vec_env_cls=subprocess_envs)
        try:
            np.testing.assert_array_equal(weights(self.trained(env)), weights(self.trained()))
        finally:
            env.close()

    def test_a_custom_extractor_is_trained(self):
        model = self.make(policy_kwargs={"features_extractor_class": SmallExtractor})
        layer = model.policy.features_extractor.net[1]
        before = layer.weight.detach().clone()
        model.learn(self.steps)
        assert not th.equal(layer.weight, before)

    def test_frozen_parameters_stay_as_they_are(self):
        model = self.make()
        frozen = next(each for each in model.policy.parameters() if each.ndim == 2).requires_grad_(False)
        before, all_before = frozen.clone(), weights(model)
        model.learn(self.steps)
        assert th.equal(frozen, before)
        assert not np.array_equal(weights(model), all_before)

    def test_a_recurrent_policy_is_trained_or_refused_by_name(self):
        if self.refuses_memory:
            with pytest.raises(ValueError, match=r"does not support the recurrent.*MlpLstmPolicy"):
                self.make(policy="MlpLstmPolicy")
            return
        model = self.make(policy="MlpLstmPolicy", policy_kwargs={"lstm_hidden_size": 4})
        before = model.policy.lstm_actor.weight_hh_l0.detach().clone()
        assert not th.equal(model.learn(self.steps).policy.lstm_actor.weight_hh_l0, before)

    def test_says_which_path_it_took(self, capsys):
        self.trained(verbose=1)
        assert "Using the fast path" in capsys.readouterr().out or th.cuda.is_available()
        self.trained(verbose=1, fast_path=False)
        assert "Using torch: fast_path=False" in capsys.readouterr().out
