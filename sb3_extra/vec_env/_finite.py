"""Refusing NaN and infinite input before it reaches the weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra.data.observations import stack
from sb3_extra.vec_env._vec_normalize import statistics_restorer


class NonFiniteInputError(ValueError):
    """An env returned NaN or infinity."""


def check_finite(field: str, values: Any, timestep: int, first_env: int = 0) -> None:
    """
    Raise if a batch holds NaN or infinity.

    :param field: What the values are, for the message.
    :param values: An array or a dict of arrays, with one row per env.
    :param timestep: The timestep, for the message.
    :param first_env: The index of the env of the first row.
    """
    if isinstance(values, dict):
        for key, part in values.items():
            check_finite(f"{field}[{key!r}]", part, timestep, first_env)
        return
    # This runs at every step, and one dot product is the cheapest test. It can overflow, so look again before raising.
    if values.dtype.kind != "f" or math.isfinite(np.vdot(values, values)):
        return
    bad = np.argwhere(~np.isfinite(values))
    if len(bad):
        raise NonFiniteInputError(
            f"env {first_env + bad[0][0]} returned {field} {values[tuple(bad[0])]} at timestep {timestep}; "
            "the weights were not changed"
        )


class InputGuard:
    """
    Checks what a VecEnv returns.

    Under ``VecNormalize`` one bad value spoils the statistics, and through them every env's row, while clipping can
    hide an infinity. So the guard looks at the raw values first, and on an error puts back the statistics that it
    found when it was made.
    """

    def __init__(self, normalizer: VecNormalize | None) -> None:
        self._normalizer = normalizer
        self._restore_statistics = statistics_restorer(normalizer)

    def check(
        self,
        timestep: int,
        observations: Any,
        rewards: np.ndarray | None = None,
        infos: Sequence[dict[str, Any]] = (),
        ended: Sequence[int] = (),
    ) -> None:
        """Check the result of a ``step``, or of a ``reset``, which has only observations."""
        try:
            if self._normalizer is not None:
                # A normaliser that has just been put on a running model has seen none yet.
                check_finite("observation", vars(self._normalizer).get("old_obs", {}), timestep)
                if rewards is not None:
                    check_finite("reward", self._normalizer.old_reward, timestep)
            check_finite("observation", observations, timestep)
            if rewards is not None:
                check_finite("reward", rewards, timestep)
            for env in ended:
                if (final := infos[env].get("terminal_observation")) is not None:
                    check_finite("final observation", stack([final]), timestep, env)
        except NonFiniteInputError:
            self._restore_statistics()
            raise
