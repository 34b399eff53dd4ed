"""gengap's own backend."""

from ._backend import NativeBackend, is_wide_and_linear
