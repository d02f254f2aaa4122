import inspect

import pytest
import torch as th
from gymnasium import spaces

from tests.helpers import MaskedEnv, ToyEnv, toy_envs

#: Runs a test with masks, with an LSTM and with both, besides plainly.
IN_EVERY_VARIANT = pytest.mark.usefixtures("variant")


class ContractBase:
    is_masked = is_recurrent = False

    @pytest.fixture(params=["plain", "masked", "recurrent", "masked-recurrent"])
    def variant(self, request, monkeypatch):
        self.is_masked, self.is_recurrent = "masked" in request.param, "recurrent" in request.param
        if self.is_recurrent:
            self.require_memory()
            monkeypatch.setattr(th.backends.mkldnn, "enabled", False)  # it compiles an LSTM anew for each shape
        if self.is_masked:
            monkeypatch.setattr(ToyEnv, "action_masks", MaskedEnv.action_masks, raising=False)

    def require_memory(self):
        if self.refuses_memory:
            pytest.skip(f"{self.algorithm.__name__} refuses recurrent policies")

    def make(self, env=None, policy="MlpPolicy", **overrides):
        arguments, env = {"seed": 0, **self.settings, **overrides}, toy_envs() if env is None else env
        if self.is_masked:
            if isinstance(env.action_space, spaces.Box):
                pytest.skip("Box actions have no masks")
            arguments["use_masking"] = True
        if self.is_recurrent:
            if overrides.get("fast_path"):
                pytest.skip("an LSTM has one path")
            policy = policy.replace("Policy", "LstmPolicy")
            arguments["policy_kwargs"] = {"lstm_hidden_size": 4, **arguments.get("policy_kwargs", {})}
        return self.algorithm(policy, env, **arguments)

    def trained(self, env=None, policy="MlpPolicy", **overrides):
        return self.make(env, policy, **overrides).learn(self.steps)

    def takes(self, name):
        return name in inspect.signature(self.algorithm).parameters

    def require(self, name):
        if not self.takes(name):
            pytest.skip(f"{self.algorithm.__name__} has no {name}")

    def reloaded(self, model, folder, env, **kwargs):
        """Save and load all that the model needs to go on."""
        model.save(folder / "model")
        loaded = self.algorithm.load(folder / "model", env, **kwargs)
        if hasattr(model, "save_replay_buffer"):
            model.save_replay_buffer(folder / "replay")
            loaded.load_replay_buffer(folder / "replay")
        return loaded
