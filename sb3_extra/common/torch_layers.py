"""Features extractors for ``policy_kwargs``. Saved models name them by their path, so they must stay here."""

import torch as th
from stable_baselines3.common.torch_layers import NatureCNN


class BFloat16CNN(NatureCNN):
    """
    SB3's ``NatureCNN``, computed in bfloat16. Its weights, its gradients and the features that it returns stay float32.

    It pays only on a device with bfloat16 instructions, and is far slower elsewhere.

    Give ``net_arch=[]`` with it for the network of a default ``CnnPolicy``: SB3 puts two layers of 64 units after any
    extractor but ``NatureCNN`` itself.
    """

    def forward(self, observations: th.Tensor) -> th.Tensor:
        frames = observations.to(th.bfloat16).contiguous(memory_format=th.channels_last)  # faster than in one call
        # Cached casts would outlive an optimiser's step if the caller has an autocast block of its own.
        with th.autocast(observations.device.type, th.bfloat16, cache_enabled=False):
            return super().forward(frames).float()
