"""The env wrapper that a ``default`` entry may be given. Runs name it in their ``config.yml``, so it must stay here."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces

__all__ = ["FlattenParts"]


class FlattenParts(gym.ObservationWrapper):
    """
    Flattens some parts of a Dict observation, and leaves the others as they are.

    :param env: An env with a Dict observation.
    :param keys: The parts to flatten.
    """

    def __init__(self, env: gym.Env, keys: list[str]) -> None:
        super().__init__(env)
        space = env.observation_space
        if not (isinstance(space, spaces.Dict) and set(keys) <= set(space)):
            raise ValueError(f"FlattenParts needs a Dict observation with the keys {keys}, not {space}")
        self._flattened = {key: space[key] for key in keys}
        parts = [(key, spaces.flatten_space(part) if key in keys else part) for key, part in space.items()]
        self.observation_space = spaces.Dict(parts)

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        flat = {key: spaces.flatten(part, observation[key]) for key, part in self._flattened.items()}
        return {**observation, **flat}
