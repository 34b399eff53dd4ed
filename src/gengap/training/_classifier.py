"""Ordinary training of all of a network's weights."""

import torch
from torch import nn

from gengap.training._epochs import EpochModule, OptimizerFactory


class Classifier(EpochModule):
    """Trains `model` with cross-entropy.

    Args:
        optimizer: Makes the optimizer from the parameters: `partial(torch.optim.SGD, lr=0.01)`.
        stop_loss: Stop after the first epoch whose mean training loss is below this.
    """

    def __init__(
        self, model: nn.Module, optimizer: OptimizerFactory, stop_loss: float | None = None
    ) -> None:
        super().__init__()
        self.model = model
        self.make_optimizer = optimizer
        self.stop_loss = stop_loss

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.model(inputs)

    def training_step(
        self, batch: tuple[torch.Tensor, torch.Tensor], batch_idx: int
    ) -> torch.Tensor:
        inputs, targets = batch
        loss_sum = nn.functional.cross_entropy(self.model(inputs), targets, reduction="sum")
        return self.batch_mean(loss_sum, len(targets), batch_idx)

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        if self.stop_loss is not None and self.train_loss < self.stop_loss:
            self.trainer.should_stop = True

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.make_optimizer(self.parameters())
