"""gengap's own backend."""

from ._backend import NativeBackend, is_wide_and_linear
from ._example_gradients import BlockGradients, BlockKey, GradientBackend, Gradients, Sink
