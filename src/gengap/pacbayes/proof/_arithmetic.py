"""The same numbers whatever the caller has set up, and whatever other threads certify."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gengap._precision import ieee_arithmetic
from gengap._threads import GLOBAL_STATE


@contextmanager
def in_float32() -> Iterator[None]:
    """Take torch's global state for this thread, with float32 as the default type."""
    with GLOBAL_STATE:
        before = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(before)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Plain float32 without gradients. Autocast or TF32 would flip too many predictions."""
    with in_float32(), torch.no_grad(), ieee_arithmetic(device), cudnn("deterministic", True):
        yield


@contextmanager
def cudnn(setting: str, value: bool) -> Iterator[None]:
    """One setting alone: `cudnn.flags` also reads TF32's old switch, which fails after the new."""
    before = getattr(torch.backends.cudnn, setting)
    setattr(torch.backends.cudnn, setting, value)
    try:
        yield
    finally:
        setattr(torch.backends.cudnn, setting, before)
