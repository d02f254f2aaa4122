"""What an exported file takes and gives, and which of the env's wrappers it holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecTransposeImage

from sb3_extra.data.actions import Path, leaves
from sb3_extra.data.masks import OBSERVATION
from sb3_extra.data.observations import WHOLE
from sb3_extra.data.spaces import space_parts
from sb3_extra.vec_env._vec_normalize import Saved, normalizes_observations, saved_statistics, statistics_of
from sb3_extra.vec_env._wrappers import Wrapper

MASKS, STATE, NEXT_STATE = "action_masks", "state", "next_state"


@dataclass(frozen=True)
class Normalizing:
    """What a ``VecNormalize`` does to one part of the observation: clip((x − mean) / deviation), in float64."""

    key: Any
    mean: np.ndarray
    deviation: np.ndarray
    limit: float
    #: The wrapper declares an image as floats from here on.
    is_image: bool


@dataclass(frozen=True)
class Transposing:
    """What a ``VecTransposeImage`` does to one part of the observation: it moves the channels to the front."""

    key: Any


Stage = Normalizing | Transposing


@dataclass(frozen=True)
class LeftOut:
    """
    The wrappers that the user must go on applying, from the env outwards.

    :param statistics: Those of each ``VecNormalize`` among them.
    """

    names: list[str]
    statistics: list[Saved]

    def __bool__(self) -> bool:
        return bool(self.names)

    def advice(self) -> str:
        text = f"the exported policy does not hold these wrappers, so play it through them: {', '.join(self.names)}"
        if self.statistics:
            text += ". The statistics of VecNormalize are in the file's metadata, as vec_normalize_left_out"
        return text


@dataclass(frozen=True)
class Interface:
    """
    :param observation_space: Of the observations that the file takes.
    :param stages: What turns those into the observations that the model takes, in order.
    :param mask_source: Where the model's masks come from, or None.
    :param state_shape: One row's h and c, each by layer. None without an LSTM.
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    stages: list[Stage]
    left_out: LeftOut
    mask_source: str | None
    state_shape: tuple[int, ...] | None

    @classmethod
    def of(cls, model: Any) -> "Interface":
        _require_statistics(model)
        statistics = model._held_statistics if model.env is None else saved_statistics(model.env)
        stages, left_out = _split(_wrappers_of(model), list(statistics))
        state_shape = None
        if hasattr(model._plain_policy, "lstm_hidden_state_shape"):
            n_layers, _, width = model._plain_policy.lstm_hidden_state_shape
            state_shape = (2, n_layers, width)
        mask_source = model._mask_source if model.use_masking else None
        space = _space_before(stages, model.observation_space)
        return cls(space, model.action_space, stages, left_out, mask_source, state_shape)

    @property
    def takes_masks(self) -> bool:
        """Masks that are a part of the observation need no input of their own."""
        return self.mask_source not in (None, OBSERVATION)

    @property
    def observation_names(self) -> dict[Any, str]:
        """The name of each part's input, by its key."""
        if not isinstance(self.observation_space, spaces.Dict):
            return {WHOLE: "observation"}
        return {key: f"observation.{key}" for key in self.observation_space}

    def as_observation(self, parts: dict[Any, Any]) -> Any:
        return parts if isinstance(self.observation_space, spaces.Dict) else parts[WHOLE]

    @property
    def action_names(self) -> dict[Path, str]:
        """The name of each part's output, by the keys that lead to the part."""
        names = {path: ".".join(["action", *map(str, path)]) for path, _ in leaves(self.action_space)}
        if len(set(names.values())) < len(names):
            raise ValueError(f"two parts of {self.action_space} would be exported under one name; rename one")
        return names

    @property
    def output_names(self) -> list[str]:
        return [*self.action_names.values(), *([] if self.state_shape is None else [NEXT_STATE])]


def _wrappers_of(model: Any) -> list[Wrapper]:
    wrappers = model._env_wrappers
    if wrappers is None and model._shows_a_vec_normalize():
        unknown = "the statistics of its VecNormalize"
    elif wrappers is None and any(is_image_space(part) for part in space_parts(model.observation_space).values()):
        unknown = "where the env's images have their channels"
    elif model.env is None and _has_unplaced_statistics(model._held_statistics, wrappers or []):
        unknown = "where the VecNormalize of its weights stands among the wrappers"
    else:
        return wrappers or []
    raise ValueError(
        f"this model cannot be exported without its env, since its file does not record {unknown}. Pass the env to "
        "load(), wrapped as it was in training"
    )


def _has_unplaced_statistics(statistics: Sequence[Saved], wrappers: list[Wrapper]) -> bool:
    """``set_parameters`` brings a file's statistics along, but not its wrappers."""
    n_normalizers = sum(wrapper["kind"].endswith("normalize") for wrapper in wrappers)
    return normalizes_observations(statistics) and len(statistics) != n_normalizers


def _require_statistics(model: Any) -> None:
    """Refuse a new ``VecNormalize`` around a model whose file had no statistics to give it."""
    normalizer = model.get_vec_normalize_env()
    if model.num_timesteps == 0 or normalizer is None or normalizer.old_reward.size:
        return
    statistics = statistics_of(normalizer).values()
    if statistics and all((each.mean == 0).all() and (each.var == 1).all() for each in statistics):
        raise ValueError(
            "this model cannot be exported with a new VecNormalize, since its file has no statistics to give it. "
            "Wrap the env with VecNormalize.load, from the file that was saved in training"
        )


def _split(wrappers: list[Wrapper], statistics: list[Saved]) -> tuple[list[Stage], LeftOut]:
    """
    The file holds the outer wrappers, up to the first one that it cannot hold.

    :param statistics: Those of each ``VecNormalize``, from the outside in.
    """
    stages: list[Stage] = []
    left_out = LeftOut([], [])
    for wrapper in reversed(wrappers):
        saved = statistics.pop(0) if wrapper["kind"].endswith("normalize") and statistics else None
        if saved is not None and not saved["observations"]:  # it only scales rewards
            continue
        if left_out or wrapper["kind"] in ("other", "own normalize"):
            left_out.names.insert(0, wrapper["name"])
            left_out.statistics[:0] = [] if saved is None else [saved]
        elif saved is not None:
            stages[:0] = _normalizing(saved, wrapper["keys"])
        else:
            stages[:0] = map(Transposing, wrapper["keys"])
    return stages, left_out


def _normalizing(saved: Saved, images: list[Any]) -> list[Normalizing]:
    epsilon, limit = saved["settings"]["epsilon"], saved["settings"]["clip_obs"]
    return [
        Normalizing(key, np.array(mean), np.sqrt(np.array(variance) + epsilon), limit, key in images)
        for key, mean, variance, _ in saved["observations"]
    ]


def _space_before(stages: list[Stage], space: spaces.Space) -> spaces.Space:
    parts: dict[Any, Any] = dict(space_parts(space))
    for stage in reversed(stages):
        if isinstance(stage, Transposing):
            channels, height, width = parts[stage.key].shape
            parts[stage.key] = spaces.Box(0, 255, (height, width, channels), np.uint8)
        elif stage.is_image:
            parts[stage.key] = spaces.Box(0, 255, parts[stage.key].shape, np.uint8)
    return spaces.Dict(list(parts.items())) if isinstance(space, spaces.Dict) else parts[WHOLE]


def through_stages(stages: list[Stage], parts: dict[Any, np.ndarray]) -> dict[Any, np.ndarray]:
    """Return a batch of the file's observations as the model gets them."""
    parts = dict(parts)
    for stage in stages:
        if isinstance(stage, Transposing):
            parts[stage.key] = VecTransposeImage.transpose_image(parts[stage.key])
        else:
            scaled = (parts[stage.key] - stage.mean) / stage.deviation
            parts[stage.key] = np.clip(scaled, -stage.limit, stage.limit).astype(np.float32)
    return parts
