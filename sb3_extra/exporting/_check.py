"""The inputs that an export is tried on, and its comparison with ``predict``."""

import copy
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_extra.data.actions import choice_sizes
from sb3_extra.data.masks import MASK_KEY, OBSERVATION
from sb3_extra.data.normalization import columns_of
from sb3_extra.data.spaces import space_parts
from sb3_extra.exporting._formats import Arrays
from sb3_extra.exporting._interface import MASKS, NEXT_STATE, STATE, Interface, Normalizing, through_stages
from sb3_extra.networks.normalizer import normalizer_of
from sb3_extra.networks.tensors import to_numpy

N_PROBES = 120
#: The probes' distances from the usual observation, in deviations. The largest is well past every clipping.
_SPREADS = (0.3, 1.0, 3.0, 30.0)
#: A bound beyond this only says that there is none.
_LARGEST_BOUND = 1e9
_TOLERANCE = 1e-4
#: A relative change of the observations that is as large as a few roundings in float32.
_ROUNDING = 2e-6
_N_ROUNDINGS = 6


def probes(model: Any, interface: Interface) -> Arrays:
    """
    Return a batch of inputs. It is always the same, and draws from no global generator.

    They go beyond the observation space, as envs do, unless ``predict`` has no answer there, as after a logarithm.
    """
    inputs = _drawn(interface, model._plain_policy, within_bounds=False)
    with suppress(Exception):  # the user's own code may raise any kind
        if all(np.isfinite(each).all() for each in _predicted(model, interface, inputs).values()):
            return inputs
    return _drawn(interface, model._plain_policy, within_bounds=True)


def _drawn(interface: Interface, policy: Any, within_bounds: bool) -> Arrays:
    rng, inputs = np.random.default_rng(0), {}
    for key, space in space_parts(interface.observation_space).items():
        if key == MASK_KEY and interface.mask_source == OBSERVATION:
            values = _masks(interface.action_space, rng).reshape(N_PROBES, *space.shape or ())
        elif isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):  # type: ignore[arg-type]
            center, deviation = _usual_values(key, space, interface, policy)
            spreads = np.resize(_SPREADS, N_PROBES).reshape(-1, *[1] * len(space.shape))
            values = center + deviation * spreads * rng.normal(size=(N_PROBES, *space.shape))
            if within_bounds:
                values = _mirrored_into(space, values, center)
        else:
            sampler = copy.deepcopy(space)
            sampler.seed(int(rng.integers(2**31)))
            values = np.array([sampler.sample() for _ in range(N_PROBES)])
        inputs[interface.observation_names[key]] = values.astype(space.dtype)
    if interface.takes_masks:
        inputs[MASKS] = _masks(interface.action_space, rng)
    if interface.state_shape is not None:
        inputs[STATE] = rng.uniform(-1, 1, (N_PROBES, *interface.state_shape)).astype(np.float32)
    return inputs


def first_rows(inputs: Arrays, n_rows: int) -> Arrays:
    return {name: values[:n_rows] for name, values in inputs.items()}


def _usual_values(key: Any, space: spaces.Box, interface: Interface, policy: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the center and the deviation of one part: by the statistics that it meets first, or else by its bounds."""
    for stage in interface.stages:
        if isinstance(stage, Normalizing) and stage.key == key:
            return stage.mean, stage.deviation
    if (normalizer := normalizer_of(policy)) is not None and key in normalizer.shapes:
        columns = columns_of(normalizer.shapes)[key]
        center, scale = (to_numpy(each)[columns].reshape(space.shape) for each in (normalizer.center, normalizer.scale))
        return center, 1 / scale
    is_bounded = (np.abs(space.low) < _LARGEST_BOUND) & (np.abs(space.high) < _LARGEST_BOUND)
    low, high = np.where(is_bounded, space.low, -2), np.where(is_bounded, space.high, 2)
    return (low + high) / 2, (high - low) / 4


def _mirrored_into(space: spaces.Box, values: np.ndarray, center: np.ndarray) -> np.ndarray:
    """Not clipped, since a logarithm may have no value on the bound either."""
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    values = np.where(values < low, 2 * low - values, np.where(values > high, 2 * high - values, values))
    return np.where((low <= values) & (values <= high), values, center)


def _masks(action_space: spaces.Space, rng: np.random.Generator) -> np.ndarray:
    """Each choice has at least one legal option."""
    draws = [rng.random((N_PROBES, size)) for size in choice_sizes(action_space)]
    return np.hstack([(each > 0.5) | (each == each.max(axis=1, keepdims=True)) for each in draws])


def difference_from_predict(model: Any, interface: Interface, inputs: Arrays, outputs: Arrays) -> str | None:
    """
    Say how a file's outputs differ from those of ``predict``, or return None if they do not.

    They may differ by as much as ``predict`` itself moves when its inputs are rounded otherwise, as at a near tie.
    """
    wanted = _predicted(model, interface, inputs)
    for name, values in wanted.items():
        if outputs[name].shape != values.shape:
            return f"its {name} has shape {outputs[name].shape}, where predict gives {values.shape}"
        errors, allowed = np.abs(outputs[name] - values), _TOLERANCE * np.maximum(1, np.abs(values))
        if (errors <= allowed).all():
            continue
        rng = np.random.default_rng(0)
        moves = np.abs([_predicted(model, interface, inputs, rng)[name] - values for _ in range(_N_ROUNDINGS)])
        # The largest move in each row, since a single output may stand still by chance.
        largest = moves.max(axis=(0, *range(2, moves.ndim)), keepdims=True)[0]
        if not (errors <= allowed + largest).all():
            return f"its {name} differs from that of predict(deterministic=True) by up to {errors.max():.3g}"
    return None


def _predicted(model: Any, interface: Interface, inputs: Arrays, rng: np.random.Generator | None = None) -> Arrays:
    """Return what ``predict`` gives, in the form of a file's outputs. With ``rng``, floats are rounded otherwise."""
    parts = through_stages(interface.stages, {key: inputs[name] for key, name in interface.observation_names.items()})
    for key, values in parts.items():
        if rng is not None and values.dtype.kind == "f" and key != MASK_KEY:
            # Each in its own direction: a common factor would not move a sum whose large terms cancel.
            parts[key] = (values * (1 + rng.choice([-_ROUNDING, _ROUNDING], values.shape))).astype(values.dtype)
    observation = interface.as_observation(parts)
    state = tuple(inputs[STATE].transpose(1, 2, 0, 3).copy()) if STATE in inputs else None
    masks = {"action_masks": inputs[MASKS]} if MASKS in inputs else {}
    # cuDNN rounds to fewer digits than float32 has. And a loaded model warns that its observations need normalising.
    with th.backends.cudnn.flags(enabled=False), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "this model was trained under VecNormalize")
        actions, state = model.predict(observation, state, deterministic=True, **masks)

    outputs = {} if state is None else {NEXT_STATE: np.stack(state).transpose(2, 0, 1, 3)}
    for path, name in interface.action_names.items():
        part = actions
        for key in path:
            part = [each[key] for each in part]
        outputs[name] = np.array(part, np.float64)
    return outputs
