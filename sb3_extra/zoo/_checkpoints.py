"""
Keep with each saved model what is needed to play and resume it.

RL Zoo keeps one ``vecnormalize.pkl`` a run, which fits only the model saved last. Checkpoints and the
best model get files of their own beside it, named after the model's.
"""

import os
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback

SHARED_NAME = "vecnormalize.pkl"


def find_statistics(model_path: str) -> Path | None:
    """Return the file with the statistics of a model in a Zoo log folder."""
    model = Path(model_path)
    # The subfolder is named after the env that the model was trained on, which a resumed run may change.
    folders = [config.parent for config in sorted(model.parent.glob("*/config.yml"))]
    folders = folders or [shared.parent for shared in sorted(model.parent.glob(f"*/{SHARED_NAME}"))]
    candidates = [folder / name for name in (f"{model.stem}.pkl", SHARED_NAME) for folder in folders]
    return next((path for path in candidates if path.is_file()), None)


class SaveStatistics(BaseCallback):
    """
    Save the statistics at every ``save_freq``-th call.

    :param model_name: The model's file name without its suffix; ``{}`` stands for the timestep.
    """

    def __init__(self, folder: str, model_name: str, save_freq: int = 1) -> None:
        super().__init__()
        self.folder, self.model_name, self.save_freq = folder, model_name, save_freq

    def _on_step(self) -> bool:
        if self.n_calls % self.save_freq == 0 and (env := self.model.get_vec_normalize_env()) is not None:
            path = os.path.join(self.folder, f"{self.model_name.format(self.num_timesteps)}.pkl")
            env.save(f"{path}.tmp")
            os.replace(f"{path}.tmp", path)
        return True


class SaveReplayBuffer(BaseCallback):
    """Save the replay buffer with each checkpoint, where ``-i`` looks for it. Buffers are large: only one is kept."""

    def __init__(self, folder: str, save_freq: int) -> None:
        super().__init__()
        self.path, self.save_freq = os.path.join(folder, "replay_buffer.pkl"), save_freq

    def _on_step(self) -> bool:
        if self.n_calls % self.save_freq == 0:
            self.model.save_replay_buffer(self.path)  # type: ignore[attr-defined]
        return True
