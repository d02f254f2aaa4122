"""Kronecker factors of a layer's Fisher matrix (Martens and Grosse 2015; Grosse and Martens 2016 for convolutions)."""

import torch as th
from torch import nn
from torch.nn import functional

Layer = nn.Linear | nn.Conv2d

#: A wider factor is not kept as a square, but as a sketch: a first row that holds its diagonal, and rows B with BᵀB
#: the part along its strongest directions. Off those directions it is taken to be diagonal.
WIDEST_SQUARE = 4096
_RANK, _MOST_ROWS = 64, 256


def is_factorable(module: nn.Module) -> bool:
    """Whether ``module`` is a trainable matrix, with its bias if any, applied to vectors or patches."""
    if type(module) is nn.Conv2d:
        if module.groups != 1 or module.padding_mode != "zeros" or isinstance(module.padding, str):
            return False
    elif type(module) is not nn.Linear:
        return False
    # Pruning puts a computed tensor in a parameter's place.
    tensors = [each for each in (module.weight, module.bias) if each is not None]
    return all(isinstance(each, nn.Parameter) and each.requires_grad for each in tensors)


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
    return _moment(inputs, len(inputs)), _moment(gradients, batch_size)


def _moment(rows: th.Tensor, count: int) -> th.Tensor:
    if rows.shape[1] <= WIDEST_SQUARE:
        return rows.T @ rows / count
    some = rows[:: -(-len(rows) // _MOST_ROWS)]
    return _sketch(rows.square().sum(dim=0) / count, some * (len(rows) / len(some) / count) ** 0.5)


def _sketch(diagonal: th.Tensor, rows: th.Tensor) -> th.Tensor:
    gram = (rows @ rows.T).cpu().nan_to_num()  # ``rows`` carry a NaN on, and ``eigh`` would raise
    strongest = th.linalg.eigh(gram.double()).eigenvectors[:, -_RANK:].to(rows.dtype).to(rows.device)
    return th.cat((diagonal[None], strongest.T @ rows))


def _is_square(factor: th.Tensor) -> bool:
    return factor.shape[0] == factor.shape[1]


def blend(old: th.Tensor, new: th.Tensor, weight: float) -> th.Tensor:
    """Move a factor's running average towards a new estimate."""
    if _is_square(new):
        return th.lerp(old, new, weight)
    return _sketch(th.lerp(old[0], new[0], weight), th.cat(((1 - weight) ** 0.5 * old[1:], weight**0.5 * new[1:])))


def damped_inverses(a: th.Tensor, g: th.Tensor, damping: float) -> tuple[th.Tensor, th.Tensor] | None:
    """
    Invert both factors, sharing the damping between them by their sizes (Martens and Grosse 2015, section 6.3).

    :return: What ``times_inverse`` takes, or None if a factor is not positive definite.
    """
    sizes = [float((each.diagonal() if _is_square(each) else each[0]).mean()) for each in (a, g)]
    balance = (sizes[0] / sizes[1]) ** 0.5 if min(sizes) > 0 else 1.0
    inverses = []
    for factor, share in ((a, balance), (g, 1 / balance)):
        # Apple's GPUs have no double precision.
        precise = (factor.cpu() if factor.device.type == "mps" else factor).to(th.float64, copy=True)
        inverse = (_invert_square if _is_square(factor) else _invert_sketch)(precise, share * damping**0.5)
        if inverse is None:
            return None
        inverses.append(inverse.to(factor.dtype).to(factor.device))
    return inverses[0], inverses[1]


def _invert_square(factor: th.Tensor, damping: float) -> th.Tensor | None:
    factor.diagonal().add_(damping)
    root, failure = th.linalg.cholesky_ex(factor)
    return None if failure else th.cholesky_inverse(root)


def _invert_sketch(sketch: th.Tensor, damping: float) -> th.Tensor | None:
    """By Woodbury's identity, (D + BᵀB)⁻¹ = D⁻¹ − WᵀW. Return the diagonal of D⁻¹, and then W."""
    rows = sketch[1:]
    reciprocal = 1 / ((sketch[0] - rows.square().sum(dim=0)).clamp(min=0) + damping)
    inner = (rows * reciprocal) @ rows.T
    inner.diagonal().add_(1)
    root, failure = th.linalg.cholesky_ex(inner)
    if failure:
        return None
    return th.cat((reciprocal[None], th.linalg.solve_triangular(root, rows * reciprocal, upper=False)))


def times_inverse(matrix: th.Tensor, inverse: th.Tensor) -> th.Tensor:
    return matrix @ inverse if _is_square(inverse) else matrix * inverse[0] - (matrix @ inverse[1:].T) @ inverse[1:]
