"""Advantages from a critic that has learned since the rollout (Andrychowicz et al. 2021, arXiv 2006.05990, 3.5)."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Literal

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_extra.common.buffers import compute_advantages
from sb3_extra.data.batch import Batch
from sb3_extra.data.inputs import Inputs
from sb3_extra.data.rollout import Rollout


def reestimated(
    batch: Batch, buffer: RolloutBuffer, rollout: Rollout, critic: Callable[[Inputs], np.ndarray], gamma: float
) -> Batch:
    """
    Return ``buffer``'s ``batch`` with the advantages and returns that ``critic`` gives. Neither is changed.

    GAE is linear, so this adds the estimate for the values' change alone. Whatever a callback has added stays.
    """
    change, shape = copy(buffer), buffer.rewards.shape
    order: Literal["C", "F"] = "C" if batch.inputs.sequences is None else "F"  # sequences are ordered by env
    change.values = (critic(batch.inputs) - batch.values).reshape(shape, order=order)
    change.rewards, change.advantages = np.zeros((2, *shape), dtype=np.float32)
    if rollout.finals.size:
        cut_short = rollout.truncated
        change.rewards[cut_short] = gamma * (critic(rollout.finals) - rollout.final_values[cut_short])
    compute_advantages(change, critic(rollout.last) - rollout.last_values, rollout.dones[-1])
    advantages, returns = change.advantages.ravel(order), change.returns.ravel(order)
    return replace(batch, advantages=batch.advantages + advantages, returns=batch.returns + returns)
