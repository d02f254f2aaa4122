"""
Saving and restoring one layer of an env: a simulator, or a wrapper of either kind.

Each ``save`` function returns the function that restores what it saw, which can be called any number of times.
"""

import copy
from collections import deque
from collections.abc import Callable, Collection, Sequence
from functools import cache
from importlib import import_module
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from sb3_extra.vec_env._journals import AtariJournal, EpisodeJournal, Journal

Restore = Callable[[], None]

_SHARED = (
    *(NoneType, bool, int, float, str, bytes, np.generic),
    *(type, FunctionType, BuiltinFunctionType, MethodType, ModuleType),
    *(gym.Space, EnvSpec, Journal),
)
# Gymnasium's and SB3's records of how a layer was made.
_SETTINGS = ("metadata", "_metadata", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs", "class_attributes")
_INSTRUCTIONS = (
    "Give it two methods: get_snapshot(), which returns a copy of its state, and restore_snapshot(snapshot), which "
    "puts that state back. Or use TRPO, which needs no snapshots"
)


def save_attributes(layer: Any, others: Sequence[Any], skip: Collection[str] = ()) -> Restore:
    """Copy a layer's attributes but for ``skip``; restoring removes any other. The ``others`` are not copied."""

    def duplicate(values: dict[str, Any]) -> dict[str, Any]:
        return copy.deepcopy(values, {id(each): each for each in others}) if values else {}

    kept = {id(each) for each in (*others, *map(vars(layer).get, _SETTINGS))}
    shared, mutable, generators = {}, {}, []
    for name, value in vars(layer).items():
        if name in skip:
            continue
        if isinstance(value, np.random.Generator):  # several times faster than a copy
            generators.append((value.bit_generator, value.bit_generator.state))
        elif not isinstance(value, _SHARED) and id(value) not in kept and "pygame" not in type(value).__module__:
            mutable[name] = value
            continue
        shared[name] = value
    try:
        mutable = duplicate(mutable)
    except Exception as error:
        raise ValueError(f"VineTRPO cannot copy {type(layer).__name__} ({error}). {_INSTRUCTIONS}") from error

    def restore() -> None:
        for name in vars(layer).keys() - {*shared, *mutable, *skip}:
            del vars(layer)[name]
        vars(layer).update(shared, **duplicate(mutable))
        for generator, state in generators:
            generator.state = state

    return restore


def save_wrapper(wrapper: Any, layers: Sequence[Any]) -> Restore:
    if not has_own_snapshots(wrapper):
        return save_attributes(wrapper, layers)
    snapshot = wrapper.get_snapshot()
    return lambda: wrapper.restore_snapshot(snapshot)


def simulator_saver(env: gym.Env) -> Callable[[Any, Sequence[Any]], Restore]:
    """Return the function that saves this unwrapped env with its random state, or raise if there is none."""
    if has_own_snapshots(env):
        return _save_custom_simulator
    # By name, so that no simulator has to be installed.
    savers = {
        "gymnasium.envs.classic_control.": save_attributes,
        "gymnasium.envs.toy_text.": _save_text_env,
        "gymnasium.envs.mujoco.mujoco_env": _save_mujoco,
        "gymnasium.envs.box2d.lunar_lander": _save_lunar_lander,
        "ale_py.env": _save_atari,
    }
    for prefix, saver in savers.items():
        if any(kind.__module__.startswith(prefix) for kind in type(env).__mro__):
            _prepare(env, saver)
            return saver  # type: ignore[return-value]
    raise ValueError(f"VineTRPO cannot restore the env {type(env).__name__}. {_INSTRUCTIONS}")


def _prepare(env: Any, saver: Any) -> None:
    if saver is _save_mujoco and not hasattr(import_module("mujoco"), "mj_copyData"):
        raise ValueError(f"VineTRPO cannot restore {type(env).__name__} without mujoco.mj_copyData; upgrade mujoco")
    if saver is _save_lunar_lander:
        EpisodeJournal.keep(env)
    if saver is _save_atari and env.ale.getFloat("repeat_action_probability"):
        AtariJournal.keep(env)


def has_own_snapshots(layer: Any) -> bool:
    # On the class: a VecEnv wrapper passes other look-ups on to what it wraps.
    return hasattr(type(layer), "get_snapshot") and hasattr(type(layer), "restore_snapshot")


def _save_custom_simulator(env: Any, layers: Sequence[Any]) -> Restore:
    generator = env.np_random
    restore_own, random_state = save_wrapper(env, layers), generator.bit_generator.state

    def restore() -> None:
        restore_own()
        generator.bit_generator.state = random_state
        env._np_random = generator

    return restore


def _save_text_env(env: Any, layers: Sequence[Any]) -> Restore:
    # Gymnasium's own never change their tables and pictures, which would take milliseconds to copy.
    is_stock = type(env).__module__.startswith("gymnasium.")
    fixed = [value for name, value in vars(env).items() if is_stock and name not in ("player", "dealer")]
    return save_attributes(env, [*layers, *fixed])


def _save_atari(env: Any, layers: Sequence[Any]) -> Restore:
    state, restore_attributes = env.ale.cloneState(include_rng=True), save_attributes(env, layers, skip=("ale",))
    journal = AtariJournal.of(env)

    def restore() -> None:
        if journal is not None:
            journal.replay(env)
        env.ale.restoreState(state)
        restore_attributes()

    return restore


@cache
def _physical_arrays() -> list[str]:
    import mujoco

    kinds = ("body_", "geom_", "site_", "jnt_", "dof_", "actuator_", "tendon_")
    return [name for name in dir(mujoco.MjModel) if name.startswith(kinds)]


def _save_mujoco(env: Any, layers: Sequence[Any]) -> Restore:
    import mujoco

    # All of it: rewards read positions derived in the previous step, and the solver starts from its last answer.
    data = copy.copy(env.data)
    restore_attributes = save_attributes(env, layers, skip=("model", "data", "mujoco_renderer"))
    # Domain randomisation writes to the model at each reset, and a branch that ends causes one.
    views = [getattr(env.model, name) for name in _physical_arrays()]
    views += [env.model.opt.gravity, env.model.opt.wind]
    arrays = [(view, view.copy()) for view in views if isinstance(view, np.ndarray) and view.dtype.kind == "f"]
    options = {name: getattr(env.model.opt, name) for name in ("timestep", "density", "viscosity")}

    def restore() -> None:
        for view, values in arrays:
            view[...] = values
        for name, value in options.items():
            setattr(env.model.opt, name, value)
        mujoco.mj_copyData(env.data, env.model, data)
        restore_attributes()

    return restore


def _motion(body: Any) -> tuple[float, ...]:
    return (*body.position, body.angle, *body.linearVelocity, body.angularVelocity)


def _save_lunar_lander(env: Any, layers: Sequence[Any]) -> Restore:
    """Box2D hides its solver's state, so the episode is played again from its start."""
    if (journal := EpisodeJournal.of(env)) is None:
        raise ValueError(
            f"VineTRPO cannot restore an episode of {type(env).__name__} that began before it; reset the env"
        )
    bodies = ("world", "moon", "lander", "legs", "particles", "drawlist")
    restore_attributes, motion = save_attributes(env, layers, bodies), _motion(env.lander)

    def restore() -> None:
        restore_attributes()  # for settings that a later reset has changed
        env.render_mode = None  # or the exhaust would be simulated too
        for name, value in vars(env).items():  # a subclass's records must not get the episode twice
            if name not in bodies and isinstance(value, list | dict | set | deque | np.ndarray):
                vars(env)[name] = copy.copy(value)
        journal.replay(env)
        restore_attributes()
        if _motion(env.lander) != motion:
            raise ValueError(
                f"VineTRPO cannot restore {type(env).__name__}: something other than its reset and its actions has "
                f"moved the lander, such as a wrapper. {_INSTRUCTIONS}"
            )

    return restore
