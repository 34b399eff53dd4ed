"""Each example has one or more real numbers as its targets."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from gengap.tasks._task import Metric, Task

_MOST_DEVIATIONS_IN_FLOAT32 = 100


@dataclass(frozen=True)
class Regression(Task):
    """Squared error, which is a Gaussian likelihood. Metrics are in the targets' own units.

    With several targets, each metric is the mean over them.

    Attributes:
        mean: Each target's mean over the training set.
        std: Each target's standard deviation there, or 1 where it does not vary.
        scale: Whether the network predicts (target − mean) / std, and not the target itself.
    """

    target_kind = "numbers"
    metrics = (Metric("mae", "mean absolute error"), Metric("mse", "mean squared error"))

    mean: list[float]
    std: list[float]
    scale: bool = True

    @classmethod
    def for_targets(cls, targets: Tensor, **options: Any) -> Self:
        std, mean = torch.std_mean(targets.double(), dim=0, correction=0)
        return cls(mean.tolist(), std.where(std > 0, 1).tolist(), **options)

    @property
    def fisher_options(self) -> dict[str, Any]:
        return {"likelihood": "gaussian"}

    def encode(self, targets: Tensor) -> Tensor:
        if not self.scale:
            return targets
        return (targets - targets.new_tensor(self.mean)) / targets.new_tensor(self.std)

    def predictor(self, network: nn.Module) -> nn.Module:
        return _InTargetUnits(network, self) if self.scale else network

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits - targets).square().sum(dim=1) / 2

    def evaluate(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        residuals = self._standard_residuals(logits, targets) * logits.new_tensor(self.std)
        return {"mae": residuals.abs().mean(dim=1), "mse": residuals.square().mean(dim=1)}

    def bounded_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The squared error as a share of the target's variance, capped at 1."""
        squares = self._standard_residuals(logits, targets).square()
        return squares.clamp(max=1).nan_to_num(1).mean(dim=1)

    def best_constant(self, targets: Tensor) -> float:
        medians = targets.median(dim=0).values.expand_as(targets)
        return self.evaluate(medians, targets)["mae"].double().mean().item()

    def class_errors(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """With several targets, each one's absolute error. In `mae` the largest hides the rest."""
        if len(self.std) == 1:
            return super().class_errors(logits, targets)
        totals = self._standard_residuals(logits, targets).abs().sum(dim=0)
        return totals * totals.new_tensor(self.std), torch.full_like(totals, len(targets))

    def _standard_residuals(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Prediction minus target, in standard deviations of the target."""
        residuals = logits - targets
        return residuals if self.scale else residuals / residuals.new_tensor(self.std)


class _InTargetUnits(nn.Module):
    """A network that was trained on scaled targets, with that scaling undone."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, task: Regression) -> None:
        super().__init__()
        self.network, self._task = network, task
        # Beside a mean such as a timestamp's, float32 would round the network's part away.
        is_far = (np.abs(task.mean) > _MOST_DEVIATIONS_IN_FLOAT32 * np.array(task.std)).any()
        dtype = torch.float64 if is_far else None
        self.register_buffer("mean", torch.tensor(task.mean, dtype=dtype))
        self.register_buffer("std", torch.tensor(task.std, dtype=dtype))

    def forward(self, inputs: Tensor) -> Tensor:
        scaled = self._task.logits(self.network(inputs), len(inputs)).flatten(1)
        return scaled * self.std.to(scaled.device) + self.mean.to(scaled.device)
