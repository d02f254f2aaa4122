"""An export from start to end: trace the policy, write it in memory, check it, and only then save it."""

import json
import os
from pathlib import Path
from typing import Any

import sb3_extra
from sb3_extra.exporting import _check as check
from sb3_extra.exporting._formats import format_for
from sb3_extra.exporting._graph import Actor
from sb3_extra.exporting._interface import Interface, LeftOut
from sb3_extra.networks.customisation import own_predict, users_code
from sb3_extra.networks.masking import lock_of
from sb3_extra.saving.files import safe_writer


def export_model(model: Any, path: str | os.PathLike[str]) -> LeftOut:
    """Write the file, and return the wrappers that it does not hold. On any failure an earlier file stays intact."""
    path = Path(path)
    file_format = format_for(path)
    if method := own_predict(model):  # The check would miss a rule that seldom applies, such as a safety limit.
        raise _refusal(model, path, f"the file cannot hold {method}. Move what that does into the policy's _predict")
    interface = Interface.of(model)
    probes = check.probes(model, interface)
    with lock_of(model.policy):
        actor = Actor(model._plain_policy, interface)
    try:
        content = file_format.write(actor, check.first_rows(probes, 2), _metadata(model, interface))
        run = file_format.open(content, interface)
        # One row too, since tracing may have fixed the size of the batch.
        results = [(inputs, run(inputs)) for inputs in (probes, check.first_rows(probes, 1))]
    except Exception as error:  # torch, ONNX and the user's own code raise all kinds
        raise _refusal(model, path, f"it does not translate ({_first_line(error)})") from error
    for inputs, outputs in results:
        if difference := check.difference_from_predict(model, interface, inputs, outputs):
            raise _refusal(model, path, difference)
    with safe_writer(path, path.suffix.removeprefix(".")) as file:
        file.write(content)
    return interface.left_out


def _metadata(model: Any, interface: Interface) -> dict[str, str]:
    metadata = {
        "algorithm": model.algorithm_name,
        "sb3_extra_version": sb3_extra.__version__,
        "observation_space": str(interface.observation_space),
        "action_space": str(interface.action_space),
        "wrappers_left_out": json.dumps(interface.left_out.names),
    }
    if interface.left_out.statistics:
        metadata["vec_normalize_left_out"] = json.dumps(interface.left_out.statistics)
    return metadata


def _refusal(model: Any, path: Path, cause: str) -> ValueError:
    name = type(model._plain_policy).__name__
    if suspects := users_code(model):
        name += f", with {', '.join(suspects)},"
    return ValueError(f"{name} cannot be exported to {path}: {cause}. No file was written")


def _first_line(error: BaseException) -> str:
    """torch wraps the cause in pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {line[:300]}"
