"""Telling Lightning where the launcher has placed this process."""

from typing import Any

import torch
from pytorch_lightning.plugins.environments import LightningEnvironment

from gengap._ranks import world_size


def lightning_placement(device: torch.device) -> dict[str, Any]:
    """Arguments for `pl.Trainer`."""
    return {
        "accelerator": device.type,
        "devices": world_size(),
        "strategy": "ddp" if world_size() > 1 else "auto",
        # Naming the environment keeps Lightning from acting on SLURM's variables and signals.
        "plugins": [LightningEnvironment()],
    }
