"""Plain networks."""

from gengap.models._architecture import Architecture
from gengap.models._lenet import LeNet
from gengap.models._mlp import MLP

__all__ = ["MLP", "Architecture", "LeNet"]
