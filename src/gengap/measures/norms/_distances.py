"""How far training has moved the weights."""

import math
from collections.abc import Mapping

from torch import Tensor, nn

from gengap._errors import GengapError
from gengap.measures.norms._graph import exact


def distance_from_start(model: nn.Module, start: Mapping[str, Tensor]) -> float:
    """‖θ − θ₀‖₂ over all parameters, where `start` is the `state_dict` from before training."""
    return math.sqrt(sum(squared_distances(model, start).values()))


def squared_distances(model: nn.Module, start: Mapping[str, Tensor]) -> dict[str, float]:
    squares = {}
    for name, parameter in model.named_parameters():
        if name not in start or start[name].shape != parameter.shape:
            raise GengapError(
                f"The start weights have no {name} of shape {tuple(parameter.shape)}. "
                "Pass copy.deepcopy(model.state_dict()) from before training."
            )
        squares[name] = (exact(parameter) - exact(start[name])).square().sum().item()
    return squares
