"""What a Trainer needs to go on from an epoch that it did not train itself."""

from typing import Any

import pytorch_lightning as pl
from torch.optim import Optimizer


def lightning_checkpoint(
    module: pl.LightningModule, optimizer: Optimizer, epochs: int, steps_per_epoch: int
) -> dict[str, Any]:
    """The state after `epochs` whole epochs. Lightning takes counters that are left out as 0."""
    steps = epochs * steps_per_epoch

    def progress(count: int, *phases: str) -> dict[str, dict[str, int]]:
        counts = dict.fromkeys(("ready", "completed", *phases), count)
        return {"total": counts, "current": counts}

    updates = {"step": progress(steps), "zero_grad": progress(steps, "started")}
    loop = {
        "epoch_progress": progress(epochs, "started", "processed"),
        "epoch_loop.state_dict": {"_batches_that_stepped": steps},
        "epoch_loop.automatic_optimization.optim_progress": {"optimizer": updates},
    }
    return {
        "pytorch-lightning_version": pl.__version__,
        "epoch": epochs,
        "global_step": steps,
        "loops": {"fit_loop": loop},
        "state_dict": module.state_dict(),
        "optimizer_states": [optimizer.state_dict()],
        "lr_schedulers": [],
    }
