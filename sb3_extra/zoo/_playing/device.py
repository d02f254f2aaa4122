"""The device of a command that was given no ``--device``."""

import warnings
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.utils import get_device


def pick_device(on_cpu: Callable[[], Any]) -> str:
    """
    Return "cpu" if there is an accelerator but the fast path can run the policy, and else SB3's "auto".

    :param on_cpu: Makes the model on the CPU. Only a built policy shows whether it is a plain MLP.
    """
    if (accelerator := get_device("auto")).type == "cpu":
        return "auto"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The real model will give them.
        model = on_cpu()
    if model._fast_path_obstacle():
        return "auto"
    print(f"Using the CPU, where this policy takes the fast path; --device {accelerator.type} overrides that")
    return "cpu"
