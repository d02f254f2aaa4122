"""An exported file acts as its model does."""

import numpy as np
from gymnasium import spaces

from tests.contract.base import PLAIN_AND_COMBINED, ContractBase
from tests.exporting.helpers import assert_same_actions, exported, samples, scrambled
from tests.helpers import PARTS, toy_envs, weights

PRESSURES = spaces.Dict(pressure=spaces.Box(9e4, 11e4, (2,), np.float64), valve=spaces.Discrete(3, start=2))


class ExportContract(ContractBase):
    @PLAIN_AND_COMBINED
    def test_an_exported_policy_plays_as_predict_does(self, tmp_path):
        suffix = "pt2" if self.is_combined else "onnx"
        space = PARTS if self.is_combined else spaces.Box(np.float32([-1, 2]), np.float32([0.5, 3]))
        env = toy_envs(observation_space=PRESSURES, action_space=space)
        model = scrambled(self.trained(env, "MultiInputPolicy", norm_obs=True))
        before, run = weights(model), exported(model, tmp_path / f"policy.{suffix}")
        np.testing.assert_array_equal(weights(model), before)

        observations, state, inputs = samples(PRESSURES, 12), None, {}
        observations["pressure"][:3] *= 5  # past the clipping
        if self.is_masked:
            inputs["action_masks"] = np.tile(self.masks(model), (12, 1))
        if self.is_recurrent:
            inputs["state"] = np.zeros((12, 2, 1, 4), np.float32)
        for _ in range(3):
            outputs = run(observations, **inputs)
            wanted, state = model.predict(observations, state, None, True, inputs.get("action_masks"))
            assert_same_actions(outputs, wanted, space)
            if self.is_recurrent:
                inputs["state"] = outputs["next_state"]
                np.testing.assert_allclose(inputs["state"][:, 1, 0], state[1][0], atol=1e-4)
        model.learn(self.steps)
