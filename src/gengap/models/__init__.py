"""Plain networks."""

from gengap.models._lenet import LeNet

__all__ = ["LeNet"]
