"""Telling Lightning where the launcher has placed this process."""

from typing import Any

import torch
from pytorch_lightning.plugins.environments import LightningEnvironment

from gengap._ranks import rank, world_size


class _PlacedRank(LightningEnvironment):
    """Each rank counts as a node with one device, so it may see any GPUs under any numbers.

    Naming an environment also keeps Lightning from acting on SLURM's variables and signals.
    """

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return rank()

    def teardown(self) -> None:
        """Lightning would delete WORLD_SIZE, which the next job of a sweep needs."""


def lightning_placement(device: torch.device, own_model: bool = False) -> dict[str, Any]:
    """Arguments for `pl.Trainer`. The accelerator is never `auto`, which would pick Apple's MPS.

    Args:
        own_model: A user's network may leave parameters unused, which DDP must then look for.
    """
    ddp = "ddp_find_unused_parameters_true" if own_model else "ddp"
    return {
        "accelerator": device.type,
        "devices": 1 if device.type == "cpu" else [device.index],
        "num_nodes": world_size(),
        "strategy": ddp if world_size() > 1 else "auto",
        "plugins": [_PlacedRank()],
    }
