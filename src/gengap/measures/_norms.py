"""Capacity measures that are norms of the weights, for plain stacks of layers."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import nn

from gengap._compat import all_children
from gengap._errors import GengapError

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_PASSIVE = (nn.ReLU, nn.LeakyReLU, nn.Flatten, nn.Dropout, nn.Identity, nn.MaxPool2d, nn.AvgPool2d)


def frobenius_product(model: nn.Module) -> float:
    """∏ ‖W‖_F over the layers' weights, without biases (Neyshabur et al. 2015)."""
    return math.prod(frobenius_norms(model))


def spectral_product(model: nn.Module, input_shape: Sequence[int]) -> float:
    """∏ ‖W‖₂ (Bartlett et al. 2017). A convolution counts as the operator on its input."""
    return math.prod(spectral_norms(model, input_shape))


def distance_from_start(model: nn.Module, start: Mapping[str, torch.Tensor]) -> float:
    """‖θ − θ₀‖₂ over all parameters, where `start` is the `state_dict` from before training."""
    squares = []
    for name, parameter in model.named_parameters():
        if name not in start or start[name].shape != parameter.shape:
            raise GengapError(
                f"The start weights have no {name} of shape {tuple(parameter.shape)}. "
                "Pass copy.deepcopy(model.state_dict()) from before training."
            )
        squares.append((_on_cpu(parameter) - _on_cpu(start[name])).square().sum().item())
    return math.sqrt(sum(squares))


def path_norm(model: nn.Module, input_shape: Sequence[int]) -> float:
    """√(Σ ∏ w²) over all paths from an input or a bias to an output (Neyshabur et al., 2015)."""
    signal = torch.ones(1, *input_shape, dtype=torch.float64)
    for layer in _stack(model):
        for parameter in layer.parameters():
            parameter.square_()
        if isinstance(layer, nn.MaxPool2d | nn.AvgPool2d):
            # A path leads through every input of a window; an average weighs each by 1 / area.
            window = (layer.kernel_size, layer.stride, layer.padding, layer.ceil_mode)
            signal = nn.functional.avg_pool2d(signal, *window, divisor_override=1)
            if isinstance(layer, nn.AvgPool2d):
                signal /= np.broadcast_to(layer.kernel_size, 2).prod() ** 2
        else:
            signal = layer(signal)
    return math.sqrt(signal.sum())


def frobenius_norms(model: nn.Module) -> list[float]:
    return [layer.weight.norm().item() for layer in _stack(model) if isinstance(layer, _WEIGHTED)]


def spectral_norms(model: nn.Module, input_shape: Sequence[int]) -> list[float]:
    signal, norms = torch.zeros(1, *input_shape, dtype=torch.float64), []
    for layer in _stack(model):
        if isinstance(layer, _WEIGHTED):
            layer.bias = None
            norms.append(_operator_norm(layer, signal.shape))
        signal = layer(signal)
    return norms


def _operator_norm(layer: nn.Module, shape: torch.Size) -> float:
    """By Lanczos on WᵀW, which never forms a convolution's matrix."""
    size = math.prod(shape)

    def gram(vector: np.ndarray) -> np.ndarray:
        output, transpose = torch.func.vjp(layer, torch.tensor(vector).reshape(shape))[:2]
        return transpose(output)[0].flatten().numpy()

    start = np.random.default_rng(0).standard_normal(size)
    if size == 1 or not gram(start).any():
        return math.sqrt(gram(np.ones(size))[0])
    operator = LinearOperator((size, size), gram, dtype=np.float64)
    return math.sqrt(eigsh(operator, k=1, v0=start, tol=1e-10, return_eigenvectors=False)[0])


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", torch.float64)


def _stack(model: nn.Module, name: str = "The model") -> Iterator[nn.Module]:
    """Float64 copies of the layers in their order. Norms mean nothing for other graphs."""
    if type(model).forward is nn.Sequential.forward:
        for child_name, child in all_children(model).items():
            yield from _stack(child, f"Layer {child_name}")
    elif type(model) in _WEIGHTED + _PASSIVE and _is_plain(model):
        layer = copy.deepcopy(model).to("cpu", torch.float64).eval().requires_grad_(False)
        if not all(parameter.isfinite().all() for parameter in layer.parameters()):
            raise GengapError(f"{name} has NaN or infinite weights. Train with a lower rate.")
        yield layer
    else:
        raise GengapError(
            f"{name} is a {type(model).__name__} that the norm-based measures do not cover. They "
            "take an nn.Sequential of linear, convolution, (leaky) ReLU and plain pooling layers."
        )


def _is_plain(layer: nn.Module) -> bool:
    if isinstance(layer, nn.AvgPool2d):
        return layer.count_include_pad and not layer.ceil_mode and layer.divisor_override is None
    return not isinstance(layer, nn.MaxPool2d) or layer.dilation in (1, (1, 1))
