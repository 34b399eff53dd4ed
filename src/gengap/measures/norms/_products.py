"""Products of the layers' norms, and the path norm.

BatchNorm is folded into the layer before it. Where branches are added, so are their products, and
where they are joined, so are the products' squares; a plain stack has the usual product.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from torch import nn

from gengap._compat import all_children
from gengap._errors import GengapError
from gengap.measures.norms._graph import Layer, Step, exact, propagate
from gengap.measures.norms._tracing import trace

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def frobenius_product(model: nn.Module, input_shape: Sequence[int] | None = None) -> float:
    """∏ ‖W‖_F over the layers' weights, without biases (Neyshabur et al. 2015).

    Anything but a plain `nn.Sequential` needs `input_shape`, that of one example.
    """
    if input_shape is None:
        return math.prod(_stacked_frobenius_norms(model))
    return _product(trace(model, input_shape), lambda layer: layer.frobenius_norm)


def spectral_product(model: nn.Module, input_shape: Sequence[int]) -> float:
    """∏ ‖W‖₂ (Bartlett et al. 2017). A convolution counts as the operator on its input."""
    return _product(trace(model, input_shape), lambda layer: layer.spectral_norm)


def spectral_complexity(model: nn.Module, input_shape: Sequence[int]) -> float:
    """∏‖W‖₂ · √(Σ ‖W‖_F² / ‖W‖₂²) (Neyshabur et al., 2018)."""
    steps = trace(model, input_shape)
    layers = [step.layer for step in steps if step.layer and step.layer.spectral_norm]
    stable_ranks = sum((layer.frobenius_norm / layer.spectral_norm) ** 2 for layer in layers)
    return _product(steps, lambda layer: layer.spectral_norm) * math.sqrt(stable_ranks)


def path_norm(model: nn.Module, input_shape: Sequence[int]) -> float:
    """√(Σ ∏ w²) over all paths from an input or a bias to an output (Neyshabur et al., 2015)."""
    paths = propagate(trace(model, input_shape), lambda step, incoming: step.paths(*incoming))
    return math.sqrt(paths.sum())


def _product(steps: Sequence[Step], norm: Callable[[Layer], float]) -> float:
    return propagate(
        steps, lambda step, gains: step.gain(*gains) * (norm(step.layer) if step.layer else 1)
    )


def _stacked_frobenius_norms(model: nn.Module) -> Iterator[float]:
    if type(model).forward is nn.Sequential.forward:
        for child in all_children(model).values():
            yield from _stacked_frobenius_norms(child)
    elif type(model) in _WEIGHTED:
        if not math.isfinite(norm := exact(model.get_parameter("weight")).norm().item()):
            raise GengapError("The model has NaN or infinite weights. Train with a lower rate.")
        yield norm
    elif model.state_dict():
        raise GengapError(
            f"The norms follow a {type(model).__name__} through a forward pass. Pass input_shape, "
            "the shape of one example."
        )
