"""
The replay buffer's file: a zip of ``header.json`` and plain ``.npy`` arrays, with nothing pickled.

The arrays are named ``<chunk>/<field>``, or ``<chunk>/<field>/<index of the key>`` for Dict observations. Chunks keep
saving and loading from holding the buffer twice.
"""

import json
import zipfile
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_extra.acer._policies import MlpPolicy
from sb3_extra.acer._replay import SequenceReplayBuffer
from sb3_extra.acer._transitions import Transitions
from sb3_extra.data.inputs import Inputs, map_arrays
from sb3_extra.networks.memory import state_shape
from sb3_extra.saving import migrations
from sb3_extra.saving.files import PathOrFile, damage_named, reader, safe_writer, whole_archive

FORMAT = "sb3_extra ACER replay buffer"

# SB3's callbacks and RL Zoo name the file so, although this one is no pickle.
_SUFFIX = "pkl"
_KIND = "a replay buffer saved by ACER"
_CHUNK_BYTES = 2**25


def _describe(space: spaces.Space) -> Any:
    """What must be equal for stored values to mean the same, as JSON."""
    if isinstance(space, spaces.Dict):
        return {key: _describe(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return list(map(_describe, space.spaces))
    if isinstance(space, spaces.Box):
        return f"Box({space.shape}, {space.dtype})"
    if isinstance(space, spaces.MultiDiscrete):
        return f"MultiDiscrete({space.nvec.tolist()})"
    if isinstance(space, spaces.Discrete):
        return f"Discrete({int(space.n)})"
    return f"MultiBinary({space.shape})"


def layout(policy: MlpPolicy, use_masking: bool) -> dict[str, Any]:
    """Return what a file and a model must agree on, as JSON."""
    shape = state_shape(policy)
    return {
        "observation_space": _describe(policy.observation_space),
        "action_space": _describe(policy.env_action_space),
        "norm_action": policy.norm_action,
        "use_masking": use_masking,
        "lstm_state": None if shape is None else list(shape),
    }


def _members(chunk: int, layout: dict[str, Any]) -> Any:
    """Transitions with each array's name in its place."""

    def inputs(observations: Any, actions: str | None, prefix: str) -> Inputs:
        if isinstance(keys := layout["observation_space"], dict):
            observations = {key: f"{observations}/{index}" for index, key in enumerate(sorted(keys, key=str))}
        memory = (f"{prefix}state", f"{prefix}starts") if layout["lstm_state"] else ()
        return Inputs(observations, actions, f"{prefix}masks" if layout["use_masking"] else None, *memory)

    names = Transitions._make(Transitions._fields)
    names = names._replace(inputs=inputs("observations", "actions", ""), finals=inputs("finals", None, "final_"))
    return map_arrays(f"{chunk}/{{}}.npy".format, names)


def save(buffer: SequenceReplayBuffer, path: PathOrFile, layout: dict[str, Any]) -> None:
    contents = {"size": len(buffer), "observation_form": buffer.observation_form}
    header = {"format": FORMAT, "version": migrations.REPLAY_VERSION, **layout, **contents}
    with safe_writer(path, _SUFFIX) as file, zipfile.ZipFile(file, "w") as archive:
        n_chunks = 0
        for chunk in buffer.chunks(_CHUNK_BYTES):
            map_arrays(partial(_write, archive), _members(n_chunks, layout), chunk)
            n_chunks += 1
        archive.writestr("header.json", json.dumps({**header, "n_chunks": n_chunks}))


def _write(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    with archive.open(name, "w", force_zip64=True) as member:
        np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: PathOrFile, buffer_size: int, layout: dict[str, Any]) -> SequenceReplayBuffer:
    """Return a buffer with all of the file's transitions, larger than ``buffer_size`` if they need it."""
    with reader(path, _SUFFIX) as file:
        name = getattr(file, "name", "the given file")
        with damage_named(name, _KIND):
            archive = whole_archive(file)
            header = json.loads(archive.read("header.json"))
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
        header = migrations.upgrade_replay_header(name, header)
        for key, own in layout.items():
            if header[key] != json.loads(json.dumps(own)):  # which turns a Dict's keys into text
                raise ValueError(f"{name} was saved with {key} {header[key]}, but this model has {own}")

        buffer = SequenceReplayBuffer(max(buffer_size, header["size"]))
        buffer.observation_form = header["observation_form"]
        for chunk in range(header["n_chunks"]):
            with damage_named(name, _KIND):
                transitions = map_arrays(partial(migrations.read_replay_array, archive), _members(chunk, layout))
            buffer.add(transitions)
    return buffer
