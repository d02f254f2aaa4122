"""
Every migration: what turns the files of earlier releases, and of SB3, into those that today's code reads.

``load`` builds a model with today's defaults and then overwrites its attributes. So a migration gives an earlier file
every argument that it lacks, with the value under which that file's model behaved as it did.
"""

import io
import json
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.running_mean_std import RunningMeanStd

MODEL_VERSION = 3
REPLAY_VERSION = 3

_TANH, _RELU = str(th.nn.Tanh), str(th.nn.ReLU)
_WIDEST_SQUARE_FACTOR = 4096
_MASKABLE_BUFFERS = "sb3_contrib.common.maskable.buffers"


def _refuse_newer(name: str, version: int, newest: int) -> None:
    if version > newest:
        raise ValueError(
            f"{name} has format version {version}, and this release reads up to {newest}; upgrade sb3_extra"
        )


def _add_missing(attributes: dict[str, Any], **values: Any) -> None:
    attributes.update({**values, **attributes})


def _tensors(member: bytes) -> Any:
    return th.load(io.BytesIO(member), map_location="cpu", weights_only=True)


def _as_bytes(tensors: Any) -> bytes:
    th.save(tensors, content := io.BytesIO())
    return content.getvalue()


# Models


def upgrade_model(
    name: str, stamp: dict[str, Any] | None, attributes: dict[str, Any], members: dict[str, bytes]
) -> dict[str, Any]:
    """Bring a model's attributes and members up to date in place, and return its stamp as today's format has it."""
    if stamp is None:
        stamp = _model_from_sb3(attributes, members)
    _refuse_newer(name, stamp["version"], MODEL_VERSION)
    if stamp["version"] < 2:
        _model_to_version_2(stamp["algorithm"], attributes)
    if stamp["version"] < 3:
        stamp = _model_to_version_3(stamp["algorithm"], attributes, members)
    return stamp


def _model_from_sb3(attributes: dict[str, Any], members: dict[str, bytes]) -> dict[str, Any]:
    """SB3's file is one of version 1 without a stamp and a random stream."""
    _add_missing(attributes, fast_path=True, _rng_state={"generator": None, "seed": None})
    is_maskable_ppos = attributes.get("rollout_buffer_class", {}).get("__module__") == _MASKABLE_BUFFERS
    _add_missing(attributes, use_masking=is_maskable_ppos or None)
    if is_maskable_ppos and ".MultiBinary'" in attributes["action_space"][":type:"]:
        _join_logits_of_bits(members)
    return {"algorithm": None, "version": 1}


def _join_logits_of_bits(members: dict[str, bytes]) -> None:
    """MaskablePPO has two logits for each bit. Their difference is the one logit that SB3's policies have."""
    weights, optimizer = _tensors(members["policy.pth"]), _tensors(members["policy.optimizer.pth"])
    for name in ("action_net.weight", "action_net.bias"):
        weights[name] = weights[name][1::2] - weights[name][0::2]
    # The last four parameters are those of action_net and value_net.
    for index in optimizer["param_groups"][0]["params"][-4:-2]:
        optimizer["state"].pop(index, None)
    members.update({"policy.pth": _as_bytes(weights), "policy.optimizer.pth": _as_bytes(optimizer)})


def _model_to_version_2(algorithm: str | None, attributes: dict[str, Any]) -> None:
    """Version 2 brought masks, memory, and the GA's recombination and records."""
    _add_missing(attributes, use_masking=False)
    if algorithm != "DeepGA":
        _add_missing(attributes, sequence_length=None)
        return
    _add_missing(attributes, recombination=False, alive_bonus_offset=0.0, n_record_episodes=0)
    population = attributes["_saved_population"]
    _add_missing(population, centre=None, is_incumbent=population["elite_return"] is not None)


def _model_to_version_3(algorithm: str | None, attributes: dict[str, Any], members: dict[str, bytes]) -> dict[str, Any]:
    """Version 3 brought normalisation, ``bound_coef``, and a stamp that describes the policy."""
    _add_missing(attributes, norm_obs=False, _initial_weights=None)
    if algorithm != "DeepGA":
        _add_missing(attributes, norm_reward=False, norm_action=False, bound_coef=0.0)
    if algorithm == "PPOPenalty":
        _add_missing(attributes, recompute_advantage=False)
    if algorithm == "ACKTR":
        members["policy.optimizer.pth"] = _without_wide_factors(members["policy.optimizer.pth"])
    return {
        "algorithm": algorithm,
        "version": 3,
        "policy_settings": _policy_settings(algorithm, attributes),
        "critic_heads": ["value_net", "advantage_net"] if algorithm == "ACER" else ["value_net"],
    }


def _policy_settings(algorithm: str | None, attributes: dict[str, Any]) -> dict[str, str]:
    """Read them from ``policy_kwargs``, of which SB3 writes each value as text beside the pickle."""
    policy_class, defaults = attributes.get("policy_class", {}), {}
    is_alias = isinstance(policy_class, str)
    if is_alias or policy_class.get("__module__", "").startswith(("stable_baselines3.", "sb3_contrib.")):
        has_discrete_actions = ".Discrete'" in attributes["action_space"][":type:"]
        defaults = {
            "activation_fn": _RELU if algorithm == "ACER" and not has_discrete_actions else _TANH,
            "squash_output": str(algorithm == "DeepGA"),
            "normalize_images": "True",
        }
    given = attributes.get("policy_kwargs", {})
    names = ("activation_fn", "squash_output", "normalize_images")
    return defaults | {name: str(given[name]) for name in names if given.get(name) is not None}


def _without_wide_factors(optimizer: bytes) -> bytes:
    """K-FAC once kept every factor square. A wide one is dropped, and the next batch starts a sketch in its place."""
    saved = _tensors(optimizer)
    for state in saved["state"].values():
        for name in state.keys() & {"a", "g"}:
            if len(state[name]) > _WIDEST_SQUARE_FACTOR:
                del state[name]
    return _as_bytes(saved)


# ACER's replay buffers

#: Before version 3, observations were raw under any stack of wrappers, with NaN for a frame stack's empty frames.
PADDED_WITH_NAN = "raw, padded with NaN"


def upgrade_replay_header(name: str, header: dict[str, Any]) -> dict[str, Any]:
    """Version 2 brought masks and memory. Version 3 says in what form the observations and actions are."""
    _refuse_newer(name, header["version"], REPLAY_VERSION)
    earlier = {"use_masking": False, "lstm_state": None, "observation_form": PADDED_WITH_NAN, "norm_action": False}
    return {**earlier, **header}


def read_replay_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Return a member. A file without ``as_seen`` holds no reward that was changed after ``VecNormalize``."""
    if name.endswith("/as_seen.npy") and name not in archive.namelist():
        return np.zeros_like(read_replay_array(archive, name.replace("as_seen", "cut")))
    with archive.open(name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def without_padding(observations: np.ndarray) -> np.ndarray:
    """Set empty frames, in place, to the zeros that a policy sees."""
    if observations.dtype.kind == "f":
        observations[np.isnan(observations)] = 0
    return observations


def normalized_frames(stacks: np.ndarray, statistics: RunningMeanStd, clip: float, epsilon: float) -> np.ndarray:
    """Return raw frame stacks, padded with NaN, as a ``VecFrameStack`` around ``VecNormalize`` gives them."""
    repeats = np.array(stacks.shape[1:]) // statistics.mean.shape
    mean, variance = np.tile(statistics.mean, repeats), np.tile(statistics.var, repeats)
    return np.nan_to_num(np.clip((stacks - mean) / np.sqrt(variance + epsilon), -clip, clip)).astype(np.float32)


# Run folders. Stock RL Zoo, and c852290, save no ``moment.json`` in a model.


def unrecorded_checkpoint(archive: zipfile.ZipFile) -> dict[str, Any]:
    """Return what can be known in place of ``moment.json``."""
    return {"timesteps": int(json.loads(archive.read("data"))["num_timesteps"]), "is_recorded": False}


def unrecorded_statistics(model: Path, subfolders: Iterable[Path]) -> Path | None:
    """Find a model's ``VecNormalize`` by name: the model's own, or else the one that Zoo saves at the end of a run."""
    subfolders = list(subfolders)
    paths = (folder / name for name in (f"{model.stem}.pkl", "vecnormalize.pkl") for folder in subfolders)
    return next((path for path in paths if path.is_file()), None)


def unrecorded_run_is_finished(timesteps: int, flags: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    budget = flags["n_timesteps"] if flags.get("n_timesteps", 0) > 0 else settings["n_timesteps"]
    return timesteps >= budget


# Studies. In format 1, of release 0.1.0, a run's key does not cover its env's code, and cannot be computed again
# once the shipped entry has changed. Such a run is found by its flags, and then given a key of today.

STUDY_VERSION = 2
_STUDY_FLAGS = ["algo", "env", "n_timesteps", "hyperparams", "env_kwargs", "eval_env_kwargs", "conf_file"]
_STUDY_FLAGS += ["gym_packages", "trained_agent", "study_name", "trial_id"]


def is_run_of_first_studies(recorded: Mapping[str, Any], flags: Mapping[str, Any]) -> bool:
    """Tell whether a study of format 1 began a run with these flags, whatever its seed."""
    is_first = "study_key" in recorded and recorded.get("study_version", 1) == 1
    return is_first and all(recorded.get(name) == flags[name] for name in _STUDY_FLAGS)


def has_current_study_key(recorded: Mapping[str, Any]) -> bool:
    return "study_version" in recorded


def give_study_key(recorded: dict[str, Any], key: str) -> None:
    recorded.update(study_key=key, study_version=1)


def comparable_settings(settings: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what only format 2 writes into ``config.yml`` for the same flags and config."""
    added = ["norm_obs", "norm_reward"] if settings.get("normalize") is False else []
    added += ["env_kwargs"] if flags["env_kwargs"] else []
    return {key: value for key, value in settings.items() if key not in added}
