"""Plain networks."""

from ._architecture import Architecture
from ._lenet import LeNet
from ._mlp import MLP

__all__ = ["MLP", "Architecture", "LeNet"]
