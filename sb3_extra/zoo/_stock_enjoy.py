"""What lets RL Zoo's own ``enjoy.py`` play a model in the env that it needs. ``sb3-extra enjoy`` does not use this."""

from collections import ChainMap
from dataclasses import replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_extra.common.evaluation import MaskedPlayer
from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._playing.saved import SavedModel
from sb3_extra.zoo._rl_zoo import ALGOS, get_model_path


class StockEnjoy:
    """Stands for three steps of Zoo's script, which tell each other nothing: find the model, make its env, load it."""

    def __init__(self) -> None:
        #: Zoo's table of algorithms. Once the env of one of ours is made, that env takes its place, to load it.
        self.algorithms: ChainMap[str, Any] = ChainMap({}, ALGOS)

    def get_model_path(self, exp_id: int, folder: str, algo: str, env_name: Any, *choice: Any) -> tuple[str, str, str]:
        found = get_model_path(exp_id, folder, algo, env_name, *choice)
        self._saved = SavedModel.at(Path(found[1]), algo, env_name.gym_id)
        return found

    def create_test_env(
        self, _env_id: str, *, n_envs: int, seed: int, log_dir: str | None, should_render: bool, **more: Any
    ) -> VecEnv:
        saved = self._saved
        recipe = replace(saved.recipe(more["env_kwargs"]), vec_env="subproc" if n_envs > 1 else "dummy")
        if should_render:
            recipe = recipe.rendering(recipe.env_kwargs.get("render_mode", "human"))
        env = recipe.make(n_envs, seed, log_dir)
        if is_ours(saved.flags.algo):
            env = self.algorithms[saved.flags.algo] = _MaskingEnv(env, saved)
        return env


class _MaskingEnv(VecEnvWrapper):
    """Loads the model that is to play in it, and keeps that model's masks up to date."""

    def __init__(self, env: VecEnv, saved: SavedModel) -> None:
        super().__init__(env)
        self._saved = saved

    def load(self, _path: str, *, device: str, seed: int, **_: Any) -> MaskedPlayer:
        self._player = MaskedPlayer(self._saved.load(self.venv, device, seed=seed), self.venv)
        return self._player

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        self._player.note_step(infos, dones)
        return observations, rewards, dones, infos
