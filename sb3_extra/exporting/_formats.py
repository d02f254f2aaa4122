"""The two kinds of file: how each is written, and how it is run."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_extra.exporting._graph import Actor
from sb3_extra.exporting._interface import Interface

#: Batches by the name of their input or output.
Arrays = dict[str, np.ndarray]
#: Fixed, so that a newer torch does not ask for a newer runtime.
ONNX_OPSET = 18


class Format(NamedTuple):
    """
    :param write: Returns a file's content, given the actor, example inputs and the metadata.
    :param open: Returns a function that runs such content, as a user's runtime would.
    """

    write: Callable[[Actor, Arrays, dict[str, str]], bytes]
    open: Callable[[bytes, Interface], Callable[[Arrays], Arrays]]


def format_for(path: Path) -> Format:
    if path.is_dir() or path.suffix.lower() not in (".onnx", ".pt2"):
        raise ValueError(f"cannot export to {path}: name a file that ends in .onnx, or in .pt2 for a torch program")
    if path.suffix.lower() == ".pt2":
        return Format(_write_program, _open_program)
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]:
        raise ModuleNotFoundError(
            f"exporting to ONNX needs {', '.join(missing)}. Install sb3_extra's onnx extra, or: "
            f"pip install {' '.join(missing)}"
        )
    return Format(_write_onnx, _open_onnx)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn and log about their own workings. The check against ``predict`` is what counts."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _arguments(interface: Interface, inputs: dict[str, Any]) -> dict[str, Any]:
    """A keyword cannot have a dot, so a torch program takes the parts of an observation as one dict."""
    others = dict(inputs)
    parts = {key: others.pop(name) for key, name in interface.observation_names.items()}
    return {"observation": interface.as_observation(parts), **others}


def _tensors(inputs: Arrays) -> dict[str, th.Tensor]:
    return {name: th.tensor(values) for name, values in inputs.items()}


def _batch_axes(interface: Interface, examples: Arrays) -> dict[str, Any]:
    batch = th.export.Dim("batch")
    return _arguments(interface, {name: {0: batch} for name in examples})


def _traced(actor: Actor, examples: Arrays) -> th.export.ExportedProgram:
    inputs, shapes = _arguments(actor.interface, _tensors(examples)), _batch_axes(actor.interface, examples)
    with th.inference_mode(False), th.no_grad():
        program = th.export.export(actor, (), inputs, dynamic_shapes=shapes, strict=False)
    for node in program.graph.nodes:  # These name files on the user's machine.
        node.meta.pop("stack_trace", None)
    return program


def _write_program(actor: Actor, examples: Arrays, metadata: dict[str, str]) -> bytes:
    content = io.BytesIO()
    with _quiet():
        th.export.save(_traced(actor, examples), content, extra_files={"metadata.json": json.dumps(metadata)})
    return content.getvalue()


def _open_program(content: bytes, interface: Interface) -> Callable[[Arrays], Arrays]:
    with _quiet():
        module = th.export.load(io.BytesIO(content)).module()

    def run(inputs: Arrays) -> Arrays:
        outputs = module(**_arguments(interface, _tensors(inputs)))
        return {name: values.detach().numpy() for name, values in outputs.items()}

    return run


def _write_onnx(actor: Actor, examples: Arrays, metadata: dict[str, str]) -> bytes:
    with _quiet():
        program = th.onnx.export(
            _traced(actor, examples),
            input_names=list(examples),
            output_names=actor.interface.output_names,
            dynamic_shapes=_batch_axes(actor.interface, examples),
            opset_version=ONNX_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()


def _open_onnx(content: bytes, _: Interface) -> Callable[[Arrays], Arrays]:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))
