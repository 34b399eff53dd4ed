"""Lightning comes as `pytorch_lightning` and as `lightning.pytorch`. The callbacks serve both."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pytorch_lightning as pl
from torch import nn

from gengap._errors import GengapError

_PACKAGES = ("pytorch_lightning", "lightning")
_other: Any = import_module("lightning.pytorch").Callback if find_spec("lightning") else object


class Callback(pl.Callback, _other):
    """A callback in the eyes of either package's Trainer."""


def network_of(module: pl.LightningModule) -> nn.Module:
    """The module itself if it has a `forward`, and otherwise its only network."""
    owner = next(kind for kind in type(module).__mro__ if "forward" in vars(kind))
    if "forward" in vars(module) or owner.__module__.partition(".")[0] not in _PACKAGES:
        return module
    networks = [child for child in module.children() if list(child.parameters())]
    if len(networks) != 1 or list(module.parameters(recurse=False)):
        raise GengapError(
            f"Cannot tell which network to measure: {type(module).__name__} has no forward "
            "method. Define forward(inputs) so that it returns the logits."
        )
    return networks[0]
