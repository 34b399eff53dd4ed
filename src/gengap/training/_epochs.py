"""What gengap's LightningModules have in common."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import pytorch_lightning as pl
import torch

from gengap._compat import LIGHTNING_HOOK_NAME
from gengap._errors import GengapError
from gengap._ranks import sum_over_ranks, world_size
from gengap.data import Batches
from gengap.training._metrics import publish

OptimizerFactory = Callable[[Iterable[torch.nn.Parameter]], torch.optim.Optimizer]


class EpochModule(pl.LightningModule):
    """Publishes `train_loss` once an epoch, since logging each step would double its cost."""

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets the first of these 46 times a step. For a small network, nn.Module's search
        # for parameters among the values would take a tenth of the epoch.
        if name in (LIGHTNING_HOOK_NAME, "_loss_sum", "_examples_seen"):
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def on_train_epoch_start(self) -> None:
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        self._loss_sum = torch.zeros((), dtype=dtype, device=self.device)
        self._examples_seen = 0
        self._batches = self.trainer.train_dataloader

    def batch_mean(self, loss_sum: torch.Tensor, count: int, batch_idx: int) -> torch.Tensor:
        """Turn the loss summed over this rank's `count` examples into the loss to return.

        DDP averages gradients over ranks, which gives the whole batch's mean only if each rank's
        share is weighted by its size.
        """
        self._loss_sum += loss_sum.detach()
        self._examples_seen += count
        if isinstance(self._batches, Batches):
            return loss_sum * (world_size() / self._batches.total_size(batch_idx))
        return loss_sum / count

    def on_train_epoch_end(self) -> None:
        totals = torch.stack([self._loss_sum, self._loss_sum.new_tensor(self._examples_seen)])
        loss_sum, count = sum_over_ranks(totals).tolist()
        self.train_loss = loss_sum / count
        weights_are_finite = all(parameter.isfinite().all() for parameter in self.parameters())
        if not (math.isfinite(self.train_loss) and weights_are_finite):
            raise GengapError(
                f"Training diverged in epoch {self.current_epoch + 1}: the loss or the weights "
                "are NaN or infinite. Lower the learning rate (optimizer.lr), or scale the inputs "
                "to about 1 (data.mean, data.std)."
            )
        publish(self.trainer, {"train_loss": self.train_loss})
