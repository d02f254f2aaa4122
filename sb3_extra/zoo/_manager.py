"""RL Zoo's experiment manager, as our algorithms need it."""

from pathlib import Path
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import linear_schedule

from sb3_extra.zoo._catalog import CLASS_NAMES, shipped_config


class ExtraManager(ExperimentManager):
    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.algo in CLASS_NAMES and not Path(self.config).exists() and self.args.conf_file is None:
            self.config = str(shipped_config(self.algo))
        hyperparams, saved = super().read_hyperparameters()
        for key, value in hyperparams.items():
            if key not in ("learning_rate", "clip_range", "clip_range_vf") and str(value).startswith("lin_"):
                hyperparams[key] = linear_schedule(value.removeprefix("lin_"))
        return hyperparams, saved
