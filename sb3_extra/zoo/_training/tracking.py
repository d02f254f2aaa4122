"""``--track``: a run's logs in Weights & Biases, as RL Zoo sends them."""

import argparse
import time
from typing import Any

import stable_baselines3

from sb3_extra.zoo._credentials import without_credentials
from sb3_extra.zoo._errors import UsageError


def start_tracking(flags: argparse.Namespace, settings: dict[str, Any]) -> None:
    """Begin a tracked run if the flags ask for one. It gets its numbers from TensorBoard's log."""
    if not flags.track:
        return
    try:
        import wandb
    except ImportError as error:
        raise UsageError("--track needs Weights & Biases. Install with: pip install wandb") from error
    name = f"{flags.env}__{flags.algo}__{flags.seed}__{int(time.time())}"
    wandb.init(
        name=name,
        project=flags.wandb_project_name,
        entity=flags.wandb_entity,
        group=flags.wandb_group,
        tags=[*flags.wandb_tags, f"v{stable_baselines3.__version__}"],
        config=without_credentials({**vars(flags), "saved_hyperparams": settings}),
        sync_tensorboard=True,
        monitor_gym=True,
        save_code=True,
    )
    flags.tensorboard_log = f"runs/{name}"
