import inspect

import pytest
import torch as th
from gymnasium import spaces

from tests.helpers import MaskedEnv, ToyEnv, toy_envs

#: Runs a test with masks, with an LSTM and with both, besides plainly.
IN_EVERY_VARIANT = pytest.mark.usefixtures("variant")
#: Runs a test plainly, and with as much of masks and an LSTM as its settings allow. For tests with many cases.
PLAIN_AND_COMBINED = pytest.mark.usefixtures("plain_or_combined")


class ContractBase:
    is_masked = is_recurrent = is_combined = False

    @pytest.fixture(params=["plain", "masked", "recurrent", "masked-recurrent"])
    def variant(self, request, monkeypatch):
        self.is_masked, self.is_recurrent = "masked" in request.param, "recurrent" in request.param
        if self.is_recurrent:
            self.require_memory()
        self.prepare(monkeypatch)

    @pytest.fixture(params=["plain", "combined"])
    def plain_or_combined(self, request, monkeypatch):
        self.is_masked = self.is_combined = request.param == "combined"
        self.is_recurrent = self.is_combined and not self.refuses_memory
        self.prepare(monkeypatch)

    def prepare(self, monkeypatch):
        self.monkeypatch = monkeypatch
        if self.is_recurrent:
            monkeypatch.setattr(th.backends.mkldnn, "enabled", False)  # it compiles an LSTM anew for each shape
        if self.is_masked:
            monkeypatch.setattr(ToyEnv, "action_masks", MaskedEnv.action_masks, raising=False)

    def require_memory(self):
        if self.refuses_memory:
            pytest.skip(f"{self.algorithm.__name__} refuses recurrent policies")

    def make(self, env=None, policy="MlpPolicy", **overrides):
        arguments, env = {"seed": 0, **self.settings, **overrides}, toy_envs() if env is None else env
        masks = self.is_masked and not isinstance(env.action_space, spaces.Box)
        memory = self.is_recurrent and not overrides.get("fast_path")
        if (masks, memory) != (self.is_masked, self.is_recurrent) and not (self.is_combined and (masks or memory)):
            pytest.skip("Box actions have no masks, and an LSTM has one path")
        if masks:
            arguments["use_masking"] = True
        elif self.is_masked:
            self.monkeypatch.delattr(ToyEnv, "action_masks", raising=False)
        if memory:
            policy = policy.replace("Policy", "LstmPolicy")
            arguments["policy_kwargs"] = {"lstm_hidden_size": 4, **arguments.get("policy_kwargs", {})}
        return self.algorithm(policy, env, **arguments)

    def trained(self, env=None, policy="MlpPolicy", **overrides):
        return self.make(env, policy, **overrides).learn(self.steps)

    def takes(self, name):
        return name in inspect.signature(self.algorithm).parameters

    def masks(self, model):
        """Some masks to predict with, if the model needs them."""
        return MaskedEnv(action_space=model.action_space).action_masks() if model.use_masking else None

    def unnormalized(self):
        return {name: False for name in ("norm_obs", "norm_reward") if self.takes(name)}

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
