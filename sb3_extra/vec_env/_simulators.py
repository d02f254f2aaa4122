"""What differs between vector envs: how they take a seed, and how some of their envs start again while others wait."""

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from sb3_extra.vec_env._infos import Columns
from sb3_extra.vec_env._taps import copy_final_observations, drop_empty_options

_ALE_FIRE = 1
# Each takes a reset of some envs for a reset of all, or skips the step after an episode's end.
_NEED_THEIR_OWN_RESETS = {
    "NormalizeObservation": "use VecNormalize around the BatchedVecEnv",
    "NormalizeReward": "use VecNormalize around the BatchedVecEnv",
    "RecordEpisodeStatistics": "BatchedVecEnv records episodes by itself",
}


def layers(env: VectorEnv) -> list[Any]:
    """Return a vector env's wrappers, from the outside in, and then the env that they wrap."""
    return [env, *layers(env.env)] if isinstance(env, VectorWrapper) else [env]


class _Witness(VectorWrapper):
    """Lies beneath a vector env's wrappers, which may add noise, and keeps the observations that a restart compares."""

    after_step: Any = None
    after_reset: Any = None

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self.after_step = deepcopy(result[0])
        return result

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        self.after_reset = deepcopy(result[0])
        return result


class _ResetMask(dict[str, Any]):
    """Options from which Gymnasium takes the mask. What is left reaches a worker's env as None, and not as ``{}``."""

    def __reduce__(self) -> Any:
        return (type(self), (dict(self),)) if self else (type(None), ())


class Simulator:
    """A vector env that follows Gymnasium's protocol. Each subclass makes up for one library's departures from it."""

    def __init__(self, env: VectorEnv) -> None:
        self.env: Any = env
        self.num_envs = env.num_envs
        *wrappers, base = layers(env)
        self.name = type(base).__name__
        # The attribute first: ALE writes its mode into metadata that all vector envs share.
        mode = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self.mode = getattr(mode, "value", mode) or "NextStep"
        for name in (type(wrapper).__name__ for wrapper in wrappers):
            if name == "DictInfoToList":
                raise self.refusal(f"under {name}", "Remove it: BatchedVecEnv gives a list of infos by itself")
            if name in _NEED_THEIR_OWN_RESETS and self.mode != "SameStep":
                raise self.refusal(f"under {name}", f"Remove it: {_NEED_THEIR_OWN_RESETS[name]}")
        if isinstance(base, AsyncVectorEnv) and not base.shared_memory and self.mode == "NextStep":
            remedy = "Pass shared_memory=True, or autoreset_mode=AutoresetMode.DISABLED"
            raise self.refusal("without shared memory, where it resets twice", remedy)
        for single in base.envs if isinstance(base, SyncVectorEnv) else ():
            if self.mode == "SameStep":
                copy_final_observations(single)
            else:
                drop_empty_options(single)
        self._witness: _Witness | None = None

    def watch_beneath_wrappers(self) -> None:
        """Put a witness in place. Not in the constructor, which must leave a vector env that it refuses as it was."""
        *wrappers, base = layers(self.env)
        if wrappers and self.mode != "SameStep":
            self._witness = wrappers[-1].env = _Witness(base)

    def end_at_lost_lives(self) -> None:
        raise self.refusal("with terminal_on_life_loss", "It is for ALE's AtariVectorEnv; EnvPool has episodic_life")

    def refusal(self, circumstance: str, remedy: str) -> ValueError:
        return ValueError(f"BatchedVecEnv cannot run {self.name} {circumstance}. {remedy}")

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Columns]:
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, Columns]:
        return self.env.step(actions)

    def restart(self, ended: np.ndarray, shown: Any) -> tuple[Any, Columns, int]:
        """
        Start new episodes in some envs.

        :param ended: Which envs, as a mask.
        :param shown: The latest observations of all envs.
        :return: Observations and infos, and their number of rows: one for each env, or for each that ended.
        """
        if self.mode == "SameStep":
            raise self.refusal("since it resets in the same step without an info['final_obs']", "Make it report one")
        observations, info = self.env.reset(options=_ResetMask(reset_mask=ended.copy()))
        witness = self._witness
        new, old = (observations, shown) if witness is None else (witness.after_reset, witness.after_step)
        if not _same_rows(new, old, np.flatnonzero(~ended)):
            raise self.refusal(
                "since reset(options={'reset_mask': ...}) also changed the envs outside the mask",
                "Make it honour the mask, or have it reset in the same step and report an info['final_obs']",
            )
        return observations, info, self.num_envs

    def score(self, rewards: np.ndarray, dones: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the latest step's rewards and ends as episode statistics should count them."""
        return rewards, dones

    def frames(self) -> Any:
        return self.env.render()


def _same_rows(new: Any, old: Any, rows: np.ndarray) -> bool:
    if isinstance(old, dict):
        return all(_same_rows(new[key], part, rows) for key, part in old.items())
    if isinstance(old, tuple):
        return all(_same_rows(new[index], part, rows) for index, part in enumerate(old))
    old = np.asarray(old)
    new = np.asarray(new, old.dtype)
    return new.shape == old.shape and np.array_equal(new[rows], old[rows], equal_nan=old.dtype.kind == "f")


class _CartPole(Simulator):
    """Gymnasium's vectorised CartPole ignores ``reset_mask``, so the other envs get their states back."""

    def restart(self, ended: np.ndarray, shown: Any) -> tuple[Any, Columns, int]:
        base = self.env.unwrapped
        state, steps = base.state, base.steps
        observations, info = self.env.reset()
        base.state, base.steps = np.where(ended, base.state, state), np.where(ended, base.steps, steps)
        return observations, info, self.num_envs


class _Ale(Simulator):
    """ALE's own ``episodic_life`` starts a new game at each lost life, so episodes of one life are made here."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        if self.env.unwrapped.batch_size != self.num_envs:
            raise self.refusal("with a batch_size below num_envs", "SB3 steps all envs at once; leave batch_size out")
        self._ends_at_lost_lives = self._fires = False
        self._lives = np.zeros(self.num_envs, np.int32)
        #: Where the latest step has lost a life in a game that goes on.
        self._lost_life = np.zeros(self.num_envs, bool)

    def end_at_lost_lives(self) -> None:
        if self.mode == "SameStep":
            raise self.refusal("with terminal_on_life_loss in the mode SAME_STEP", "Leave autoreset_mode out")
        base = self.env.unwrapped
        actions = [getattr(action, "value", action) for action in base.ale.get_action_set()]
        self._ends_at_lost_lives, self._fires = True, not base.continuous and actions[1] == _ALE_FIRE

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Columns]:
        observations, info = super().reset(_as_int32(seed, self.num_envs), options)
        self._lives[:], self._lost_life[:] = info["lives"], False
        return observations, info

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, Columns]:
        if not self._ends_at_lost_lives:
            return super().step(actions)
        if self._fires:  # As SB3's FireResetEnv does after a lost life. ALE cannot give one env a step of its own.
            actions = np.where(self._lost_life, 1, actions)
        observations, rewards, terminated, truncated, info = super().step(actions)
        lives = info["lives"]
        # Some games go on for a few frames with no life left.
        self._lost_life = (lives > 0) & (lives < self._lives) & ~(terminated | truncated)
        self._lives[:], self._latest_info = lives, info
        return observations, rewards, terminated | self._lost_life, truncated, info

    def restart(self, ended: np.ndarray, shown: Any) -> tuple[Any, Columns, int]:
        game_over = ended & ~self._lost_life
        if not game_over.any():
            return shown, self._latest_info, self.num_envs
        observations, info, length = super().restart(game_over, shown)
        self._lives[game_over] = info["lives"][game_over]
        return observations, info, length

    def score(self, rewards: np.ndarray, dones: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rewards, dones & ~self._lost_life  # Whole games, as under SB3's AtariWrapper.


class _EnvPool(Simulator):
    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        if isinstance(env, VectorWrapper):
            raise self.refusal(f"under {type(env).__name__}", "Put VecEnv wrappers around the BatchedVecEnv")
        if self.env.is_async:
            raise self.refusal("with a batch_size below num_envs", "SB3 steps all envs at once; leave batch_size out")
        if self.env.config["max_num_players"] > 1:
            raise self.refusal("with several players", "SB3 has one agent in each env")
        self._is_atari = type(self.env.spec).__name__ == "AtariEnvSpec"
        self._limit = self.env.config["max_episode_steps"]

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Columns]:
        if seed is not None:  # A pool's seeds are fixed, so a new seed takes a new pool.
            old = self.env
            config = old.spec.config._replace(seed=_as_int32(seed, self.num_envs), env_seed=[])
            self.env = type(old)(type(old.spec)(config))
            old.close()
            vars(self.env).update({name: value for name, value in vars(old).items() if name.startswith("_render_")})
        observations, info = self.env.reset(options=options)
        return observations, _without_ids(info)

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, Columns]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        # Some pools accept a max_episode_steps, and then play on past it.
        is_overdue = (info["elapsed_step"] >= self._limit) & ~(terminated | truncated)
        self._has_cut = not self._is_atari and is_overdue.any()
        if self._has_cut:
            truncated = truncated | is_overdue
        self._latest = actions, terminated, info
        return observations, rewards, terminated, truncated, _without_ids(info)

    def restart(self, ended: np.ndarray, shown: Any) -> tuple[Any, Columns, int]:
        # The pool's own reset is a step whose action it ignores. ``reset`` would end an Atari game at each lost life.
        envs = np.flatnonzero(ended)
        if self._has_cut:  # The pool knows of no end, and would step on.
            observations, info = self.env.reset(envs)
        else:
            observations, *_, info = self.env.step(self._latest[0][envs], envs)
        return observations, _without_ids(info), len(envs)

    def score(self, rewards: np.ndarray, dones: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self._is_atari:
            return rewards, dones
        _, terminated, info = self._latest  # Whole games and unclipped rewards, as under SB3's AtariWrapper.
        return info["reward"], dones & ~(terminated & (info["terminated"] == 0))

    def frames(self) -> Any:
        return self.env.render(self.env.all_env_ids)


def _without_ids(info: Columns) -> Columns:
    return {key: column for key, column in info.items() if key not in ("env_id", "players")}


def _as_int32(seed: int | None, num_envs: int) -> int | None:
    """SB3's seeds go up to 2³², and each env adds its index."""
    return None if seed is None else seed % (2**31 - num_envs)


def simulator_for(env: VectorEnv) -> Simulator:
    # By name, so that no simulator has to be installed.
    names = {kind.__name__ for kind in type(layers(env)[-1]).__mro__}
    special = {"CartPoleVectorEnv": _CartPole, "AtariVectorEnv": _Ale, "EnvPoolMixin": _EnvPool}
    simulator = next((kind for name, kind in special.items() if name in names), Simulator)(env)
    simulator.watch_beneath_wrappers()
    return simulator
