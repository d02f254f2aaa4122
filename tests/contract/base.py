import inspect

import pytest

from tests.helpers import toy_envs


class ContractBase:
    def make(self, env=None, policy="MlpPolicy", **overrides):
        arguments = {"seed": 0, **self.settings, **overrides}
        return self.algorithm(policy, toy_envs() if env is None else env, **arguments)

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
