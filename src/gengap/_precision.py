"""Arithmetic that gives the same numbers whatever the caller has set up."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def ieee_arithmetic(device: torch.device) -> Iterator[None]:
    """No autocast, and float32 products in float32: TF32 and bfloat16 keep about three digits."""
    backends: Any = torch.backends
    if device.type == "cuda":
        kernels = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    else:
        kernels = (backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn)
    with ExitStack() as stack:
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        for kernel in kernels:
            stack.callback(setattr, kernel, "fp32_precision", kernel.fp32_precision)
            kernel.fp32_precision = "ieee"
        yield
