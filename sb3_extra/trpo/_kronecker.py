"""Kronecker factors of a layer's Fisher matrix (Martens and Grosse 2015; Grosse and Martens 2016 for convolutions)."""

import torch as th
from torch import nn
from torch.nn import functional

Layer = nn.Linear | nn.Conv2d


def is_factorable(module: nn.Module) -> bool:
    """Whether ``module`` is a trainable matrix, with its bias if any, applied to vectors or patches."""
    if type(module) is nn.Conv2d:
        if module.groups != 1 or module.padding_mode != "zeros" or isinstance(module.padding, str):
            return False
    elif type(module) is not nn.Linear:
        return False
    return isinstance(module.weight, nn.Parameter) and all(each.requires_grad for each in module.parameters())


def input_rows(layer: Layer, inputs: th.Tensor) -> th.Tensor:
    """Return each vector that the weight matrix was applied to as a row, with a 1 for the bias."""
    if isinstance(layer, nn.Conv2d):
        patches = functional.unfold(inputs, layer.kernel_size, layer.dilation, layer.padding, layer.stride)  # type: ignore[arg-type]
        inputs = patches.transpose(1, 2)
    rows = inputs.reshape(-1, inputs.shape[-1])
    return rows if layer.bias is None else functional.pad(rows, (0, 1), value=1.0)


def output_rows(layer: Layer, gradients: th.Tensor) -> th.Tensor:
    """Return the gradient at each of the matrix's outputs as a row."""
    if isinstance(layer, nn.Conv2d):
        gradients = gradients.permute(0, 2, 3, 1)
    return gradients.reshape(-1, gradients.shape[-1])


def factors(inputs: th.Tensor, gradients: th.Tensor, batch_size: int) -> tuple[th.Tensor, th.Tensor]:
    """
    Return A and G with F ≈ G ⊗ A, for the weight matrix read row by row.

    :param inputs: One row for each sample and position.
    :param gradients: The gradients of the sampled log-likelihood, likewise.
    :param batch_size: The number of samples. F sums over positions, and averages over samples.
    """
    return inputs.T @ inputs / len(inputs), gradients.T @ gradients / batch_size


def damped_inverses(a: th.Tensor, g: th.Tensor, damping: float) -> tuple[th.Tensor, th.Tensor] | None:
    """
    Invert both factors, sharing the damping between them by their sizes (Martens and Grosse 2015, section 6.3).

    :return: None if one is not positive definite.
    """
    sizes = float(a.diagonal().mean()), float(g.diagonal().mean())
    balance = (sizes[0] / sizes[1]) ** 0.5 if min(sizes) > 0 else 1.0
    inverses = []
    for factor, share in ((a, balance), (g, 1 / balance)):
        # Apple's GPUs have no double precision.
        damped = (factor.cpu() if factor.device.type == "mps" else factor).to(th.float64, copy=True)
        damped.diagonal().add_(share * damping**0.5)
        root, failure = th.linalg.cholesky_ex(damped)
        if failure:
            return None
        inverses.append(th.cholesky_inverse(root).to(factor.dtype).to(factor.device))
    return inverses[0], inverses[1]
