"""Make the envs and the model that a run or a trial trains."""

import argparse
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch as th
from gymnasium.envs.registration import load_env_creator
from sb3_contrib import ARS
from sb3_contrib.common.vec_env import AsyncEval
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._config.arguments import evaluated, model_arguments
from sb3_extra.zoo._config.settings import episode_limit, keywords_of
from sb3_extra.zoo._errors import UsageError, suggestion, warn
from sb3_extra.zoo._logs import checkpoints
from sb3_extra.zoo._playing.device import pick_device
from sb3_extra.zoo._playing.envs import EnvRecipe, normalizers_in
from sb3_extra.zoo._rl_zoo import ALGOS
from sb3_extra.zoo._training.history import rewind_monitors, start_monitors_at
from sb3_extra.zoo._training.run import Run, Settings
from sb3_extra.zoo._training.trained import FIXED_BY_THE_MODEL, record_what_applies, record_what_is_kept


def env_recipe(flags: argparse.Namespace, settings: Settings) -> EnvRecipe:
    # The GA's workers step their own envs, and report to a monitor in this process.
    vec_env = "dummy" if settings.values.get("n_workers") else flags.vec_env
    options = {"vec_env": vec_env, "statistics": settings.statistics}
    return EnvRecipe.of(flags.env, settings.values, settings.entry.error, **options)


def n_training_envs(algo: str, settings: Settings) -> int:
    """ARS has one env, and ``n_envs`` processes that each have one more."""
    return 1 if issubclass(ALGOS[algo], ARS) else int(settings.values.get("n_envs", 1))


def training_env(run: Run, recipe: EnvRecipe) -> VecEnv:
    """Return the env that writes the run's monitor files. Those of a resumed run go on from its checkpoint."""
    n_envs = n_training_envs(run.flags.algo, run.settings)
    if run.start is None:
        env = recipe.make(n_envs, run.flags.seed, str(run.folder))
        _require_savable_statistics(run, env)
        return env
    kwargs = recipe.monitor_kwargs
    extra_keys = (*kwargs.get("reset_keywords", ()), *kwargs.get("info_keywords", ()))
    n_files = n_envs if recipe.batching is None else 1
    elapsed = rewind_monitors(run.folder, n_files, run.start.monitor_sizes, extra_keys)
    appending = replace(recipe, monitor_kwargs={**kwargs, "override_existing": False})
    env = appending.make(n_envs, run.flags.seed, str(run.folder))
    start_monitors_at(env, elapsed + 1)
    return env


def _require_savable_statistics(run: Run, env: VecEnv) -> None:
    """Zoo's file holds the outermost normaliser. Only our algorithms save the others, in the model."""
    inner = list(normalizers_in(env))[1:]
    if not is_ours(run.flags.algo) and any(each.norm_obs for each in inner):
        env.close()
        cause = f"the env has two VecNormalize wrappers, and {run.flags.algo} could not save the inner one's statistics"
        raise run.settings.entry.error("vec_env_wrapper", f"{cause}; remove one")


def evaluation_env(flags: argparse.Namespace, settings: Settings, recipe: EnvRecipe) -> VecEnv:
    env_kwargs = flags.eval_env_kwargs or recipe.env_kwargs
    limit = episode_limit(settings.values, env_kwargs)
    return replace(recipe, env_kwargs=env_kwargs, limit=limit, is_frozen=True).make(flags.n_eval_envs, flags.seed)


def constructor_arguments(
    flags: argparse.Namespace, settings: Settings, recipe: EnvRecipe, env: VecEnv
) -> dict[str, Any]:
    arguments = model_arguments(flags.algo, settings.values, env.action_space, settings.entry.error)
    if "env_factory" in getattr(ALGOS[flags.algo], "argument_rules", ()) and arguments.get("env_factory") is None:
        arguments["env_factory"] = partial(_for_workers(recipe).make, env.num_envs, flags.seed)
    return arguments


def _for_workers(recipe: EnvRecipe) -> EnvRecipe:
    """Return a recipe that needs no file, since a worker may be on another machine. It is sent its statistics."""
    normalize = recipe.normalize
    if recipe.statistics is not None and normalize is not None:  # The same parts are normalised as were before.
        saved = vars(pickle.loads(recipe.statistics.read_bytes()))
        normalize = {**normalize, "norm_obs": saved["norm_obs"], "norm_obs_keys": saved["norm_obs_keys"]}
    return replace(recipe, vec_env="dummy", statistics=None, normalize=normalize)


def new_model(flags: argparse.Namespace, env: VecEnv, arguments: dict[str, Any], **options: Any) -> BaseAlgorithm:
    """:param options: The arguments that flags set, but for the device."""
    algorithm: Any = ALGOS[flags.algo]
    device = flags.device
    if device is None and is_ours(flags.algo):
        device = pick_device(lambda: algorithm(env=env, device="cpu", **arguments))
    return algorithm(env=env, device=device or "auto", **options, **arguments)


def make_model(run: Run, recipe: EnvRecipe, env: VecEnv) -> BaseAlgorithm:
    flags, arguments = run.flags, constructor_arguments(run.flags, run.settings, recipe, env)
    tensorboard_log = run.tensorboard_parent and str(run.tensorboard_parent)
    options = {"seed": flags.seed, "verbose": flags.verbose, "tensorboard_log": tensorboard_log}
    if not flags.trained_agent:
        return new_model(flags, env, arguments, **options)
    path = Path(flags.trained_agent)
    model = _loaded_model(flags, env, arguments, **options)
    if run.start is None:
        record_what_applies(run.settings.values, {**arguments, "normalize": recipe.normalize or {}}, model, path)
        record_what_is_kept(run.settings.values, flags.algo, model, path)
        run.write_records()
    if hasattr(model, "load_replay_buffer"):
        buffer = path.with_name(checkpoints.REPLAY_BUFFER)
        if checkpoints.has_buffer(path):
            print("Loading replay buffer")
            model.load_replay_buffer(buffer, truncate_last_traj=flags.truncate_last_trajectory)
        elif run.start is not None or buffer.exists():
            warn(f"no replay buffer was saved with {path}, so training goes on with an empty one")
    return model


def _loaded_model(flags: argparse.Namespace, env: VecEnv, arguments: dict[str, Any], **options: Any) -> Any:
    print(f"Loading {flags.trained_agent}")
    load = partial(ALGOS[flags.algo].load, flags.trained_agent)
    changes = {key: value for key, value in arguments.items() if key not in FIXED_BY_THE_MODEL}
    if changes.get("recombination"):  # A saved rerank_parents belongs to the paper's GA, and would be refused.
        changes.setdefault("rerank_parents", False)
    device = flags.device
    if device is None and is_ours(flags.algo):
        device = pick_device(lambda: load(device="cpu", verbose=0, **changes))
    model: Any = load(env=env, device=device or "auto", **options, **changes)
    if issubclass(ALGOS[flags.algo], ARS):  # Its own load restores the policy, but goes on searching from zero.
        model.weights = th.nn.utils.parameters_to_vector(model.policy.parameters()).detach()
    return model


def ars_workers(model: BaseAlgorithm, settings: Settings, recipe: EnvRecipe, seed: int) -> dict[str, Any]:
    """Return the argument of ``learn`` with which ARS plays in ``n_envs`` processes, if it is that and has several."""
    n_envs = int(settings.values.get("n_envs", 1))
    if not isinstance(model, ARS) or n_envs == 1:
        return {}
    factories: list[Any] = [partial(replace(recipe, vec_env="dummy").make, 1, seed)] * n_envs
    return {"async_eval": AsyncEval(factories, model.policy)}


@contextmanager
def mistakes_named(flags: argparse.Namespace, settings: Settings) -> Iterator[None]:
    """Report what an env's or a model's constructor refuses as a mistake in the config."""
    try:
        yield
    except (ValueError, TypeError, AssertionError) as error:
        misspelt = _unknown_keyword(flags, settings) if isinstance(error, TypeError) else None
        raise misspelt or UsageError(f"with {settings.entry.source}: {error}") from error


def _unknown_keyword(flags: argparse.Namespace, settings: Settings) -> UsageError | None:
    """After a failure, look for a name that the class behind a mapping of arguments does not have."""
    creator: Any = gym.spec(flags.env).entry_point
    policy = ALGOS[flags.algo].policy_aliases.get(settings.values.get("policy", ""))
    takers: dict[str, list[Any]] = {
        "env_kwargs": [load_env_creator(creator) if isinstance(creator, str) else creator, gym.make],
        "normalize": [VecNormalize],
        "policy_kwargs": [policy] if policy else [],
    }
    for key, functions in takers.items():
        given = evaluated(settings.values.get(key))
        known = [name for function in functions for name in keywords_of(function)]
        for name in given if functions and isinstance(given, dict) else ():
            if name not in known:
                return settings.entry.error(key, f"there is no argument {name!r}{suggestion(str(name), known)}")
    return None
