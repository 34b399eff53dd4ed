"""The network that a record's `config` names, read from its plain JSON."""

import math
from collections.abc import Mapping
from typing import Any

from torch import nn

from gengap._errors import GengapError
from gengap._targets import TARGET, instantiate
from gengap.models import MLP, Architecture, LeNet


def stored_model(
    model: Mapping[str, Any], input_shape: tuple[int, ...], num_classes: int
) -> nn.Module:
    """A new network, with start weights from torch's global random stream."""
    match model["name"]:
        case "mlp":
            return MLP(math.prod(input_shape), _widths(model), num_classes, model["bias"])
        case "lenet":
            return LeNet(input_shape, num_classes)
        case "layers":
            return Architecture(model["architecture"]).build(input_shape, num_classes)
    spec = {key: value for key, value in model.items() if key != "name"}
    offered = {"input_shape": input_shape, "num_classes": num_classes}
    network = instantiate(spec, "model", offered=offered)
    if not isinstance(network, nn.Module):
        raise GengapError(
            f"model: {spec[TARGET]} returns a {type(network).__name__}. Let it return an nn.Module."
        )
    return network


def stored_architecture(model: Mapping[str, Any]) -> Architecture:
    """The network as a certificate names and charges it."""
    if model["name"] != "mlp":
        return Architecture("lenet" if model["name"] == "lenet" else model["architecture"])
    if model["bias"]:
        raise GengapError(
            "The design code has no MLP with biases. Set model.bias=false, or write "
            "model=layers 'model.architecture=linear 110 relu linear 110 relu output'."
        )
    return Architecture(" ".join(["mlp", *map(str, _widths(model))]))


def _widths(mlp: Mapping[str, Any]) -> list[int]:
    return [mlp["width"]] * mlp["depth"] if isinstance(mlp["width"], int) else list(mlp["width"])
