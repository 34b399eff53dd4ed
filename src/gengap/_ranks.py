"""This process's place among those that share a run. Alone, it is rank 0 of 1."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def sum_over_ranks(value: torch.Tensor) -> torch.Tensor:
    """Every rank must call this, and each gets the sum."""
    if world_size() > 1:
        value = value.clone()
        dist.all_reduce(value)
    return value


def gather_from_ranks(value: T) -> list[T]:
    """Every rank must call this, and each gets all ranks' values in their order."""
    values: list[Any] = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def from_first_rank(value: T) -> T:
    """Every rank must call this, and each gets the value of rank 0.

    Ranks on other processors round otherwise, so what each computes by itself may differ.
    """
    return gather_from_ranks(value)[0]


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
