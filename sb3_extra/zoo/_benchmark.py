"""Zoo's ``benchmark`` command."""

from unittest.mock import patch

import rl_zoo3.utils
from huggingface_sb3 import EnvironmentName

from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._flags import peek
from sb3_extra.zoo._scripts import run_script, spawning_in_process


def benchmark() -> None:
    stock = rl_zoo3.utils.get_trained_models

    def get_trained_models(log_folder: str) -> dict[str, tuple[str, str]]:
        # Zoo builds a path from each id. It then misses the runs on ALE/Pong-v5, and asks the Hub despite --no-hub.
        models = {name: (algo, EnvironmentName(env_id)) for name, (algo, env_id) in stock(log_folder).items()}
        if not models and peek("--no-hub"):
            raise UsageError(f"there are no trained models in {log_folder}; give the folder with --log-dir")
        return dict(models)

    with (
        patch.object(rl_zoo3.utils, "get_trained_models", get_trained_models),
        spawning_in_process(survive_errors=True),
    ):
        run_script("benchmark")
