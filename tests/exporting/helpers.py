"""Running an exported file as its user would, with none of the exporter's code."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces


def scrambled(model, scale=0.5):
    """Give the policy weights with which its actions vary, and reach their bounds."""
    generator = th.Generator().manual_seed(0)
    for parameter in model.policy.parameters():
        fan_in = parameter[0].numel() if parameter.ndim > 1 else 1
        parameter.data.copy_(4 * scale * th.randn(parameter.shape, generator=generator) / max(fan_in, 16) ** 0.5)
    return model


def onnx_session(path):
    return pytest.importorskip("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])


def exported(model, path):
    """Export, and return a function from a batch of the env's observations and other inputs to the named outputs."""
    if path.suffix == ".onnx":
        pytest.importorskip("onnxscript")
    model.export(path)
    if path.suffix == ".onnx":
        session = onnx_session(path)

        def run(observation, **inputs):
            if isinstance(observation, dict):
                inputs |= {f"observation.{key}": part for key, part in observation.items()}
            else:
                inputs["observation"] = observation
            return dict(zip([each.name for each in session.get_outputs()], session.run(None, inputs), strict=True))

        return run

    module = th.export.load(path).module()

    def tensors(values):
        return {key: tensors(each) for key, each in values.items()} if isinstance(values, dict) else th.tensor(values)

    def run(observation, **inputs):
        return {name: each.numpy() for name, each in module(**tensors({"observation": observation, **inputs})).items()}

    return run


def samples(space, n_rows=40):
    if isinstance(space, spaces.Dict):
        return {key: samples(part, n_rows) for key, part in space.items()}
    space.seed(0)
    return np.array([space.sample() for _ in range(n_rows)])


def action_in(outputs, space, row, name="action"):
    """One row's action, in its space's own form."""
    if isinstance(space, spaces.Dict):
        return {key: action_in(outputs, part, row, f"{name}.{key}") for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(action_in(outputs, part, row, f"{name}.{index}") for index, part in enumerate(space))
    assert outputs[name].dtype == space.dtype
    return outputs[name][row, ...]


def assert_same_actions(outputs, wanted, space):
    for row, action in enumerate(wanted):
        found = action_in(outputs, space, row)
        assert space.contains(found)
        np.testing.assert_allclose(spaces.flatten(space, found), spaces.flatten(space, action), atol=2e-4)
