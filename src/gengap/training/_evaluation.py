"""Looking at a module that is in training, and leaving it as it was."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import nn

from gengap._ranks import world_size


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode. Afterwards each part has its own mode back, so a frozen BatchNorm stays frozen."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        module.train(modes[module])
        for part, mode in modes.items():
            part.training = mode


def share_buffers(module: nn.Module) -> None:
    """Under DDP each rank has its own BatchNorm statistics. Those of rank 0 are the ones saved."""
    if world_size() > 1:
        for buffer in module.buffers():
            shared = buffer.contiguous()
            dist.broadcast(shared, src=0)
            buffer.copy_(shared)


@contextmanager
def shared_buffers(module: nn.Module) -> Iterator[None]:
    """`share_buffers` for the length of the block."""
    own = [(buffer, buffer.clone()) for buffer in module.buffers()] if world_size() > 1 else []
    with torch.no_grad():
        share_buffers(module)
    try:
        yield
    finally:
        with torch.no_grad():
            for buffer, value in own:
                buffer.copy_(value)
