"""A window for a batched simulator. EnvPool's and SB3's own need an OpenCV with a GUI, and crash without one."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_extra.zoo._errors import UsageError

_FRAMES_PER_SECOND = 50


class Window(VecEnvWrapper):
    """Shows the frames of a VecEnv that renders as ``rgb_array``, with pygame, as Gymnasium's own envs do."""

    _clock = None

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()

    def render(self, mode: str | None = None) -> np.ndarray | None:
        if mode == "rgb_array":
            return self.venv.render(mode)
        try:
            self._show(np.asarray(self.venv.render("rgb_array")))
        except RuntimeError as error:  # pygame's errors are among them
            raise UsageError(f"this simulator cannot be shown here ({error}); play with --no-render") from error
        return None

    def _show(self, frame: np.ndarray) -> None:
        import pygame

        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        if self._clock is None:
            pygame.display.init()
            self._screen, self._clock = pygame.display.set_mode(picture.get_size()), pygame.time.Clock()
        self._screen.blit(picture, (0, 0))
        pygame.event.pump()
        pygame.display.flip()
        self._clock.tick(_FRAMES_PER_SECOND)

    def close(self) -> None:
        if self._clock is not None:
            import pygame

            pygame.display.quit()
        self.venv.close()
