"""Ordinary training of all of a network's weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from gengap._errors import GengapError
from gengap.training._epochs import EpochModule, OptimizerFactory
from gengap.training._metrics import publish


class Classifier(EpochModule):
    """Trains `model` with cross-entropy.

    Args:
        optimizer: Makes the optimizer from the parameters: `partial(torch.optim.SGD, lr=0.01)`.
        stop_loss: Stop after the first epoch whose mean training loss is below this.
        scheduler: Makes Lightning's `lr_scheduler` config from the optimizer. A
            `ReduceLROnPlateau` follows the training loss.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: OptimizerFactory,
        stop_loss: float | None = None,
        *,
        scheduler: Callable[[Optimizer], dict[str, Any]] | None = None,
    ) -> None:
        super().__init__()
        self.model = model
        self.make_optimizer = optimizer
        self.stop_loss = stop_loss
        self.make_scheduler = scheduler

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return logits_of(self.model(inputs))

    def training_step(
        self, batch: tuple[torch.Tensor, torch.Tensor], batch_idx: int
    ) -> torch.Tensor:
        inputs, targets = batch
        try:
            logits = logits_of(self.model(inputs))
        except ValueError as error:
            if len(targets) > 1:
                raise
            raise GengapError(
                f"The model cannot train on a batch of one example ({error}). Choose a "
                "data.batch_size that leaves no such batch at the end of an epoch."
            ) from error
        loss_sum = nn.functional.cross_entropy(logits, targets, reduction="sum")
        return self.batch_mean(loss_sum, len(targets), batch_idx)

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self._first_rate = float(self.trainer.optimizers[0].param_groups[0].get("lr") or 0)

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        if self.make_scheduler:
            publish(self.trainer, {"lr": self._first_rate})
        if isinstance(scheduler := self.lr_schedulers(), ReduceLROnPlateau):
            scheduler.step(self.train_loss)
        if self.stop_loss is not None and self.train_loss < self.stop_loss:
            self.trainer.should_stop = True

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        # Lightning would step this one after the epoch's checkpoint, so that a resumed run lost it.
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer(self.parameters())
        if self.make_scheduler is None:
            return optimizer
        scheduler = self.make_scheduler(optimizer)
        if isinstance(scheduler["scheduler"], ReduceLROnPlateau):
            scheduler |= {"monitor": "train_loss", "interval": "epoch"}
        return {"optimizer": optimizer, "lr_scheduler": scheduler}


def logits_of(output: Any) -> Any:
    """Hugging Face's models, and some of torchvision's, wrap their logits."""
    if isinstance(output, dict):
        return output.get("logits", output)
    return getattr(output, "logits", output)
