"""Learning-rate schedules. A shape maps the epochs since the warm-up to a factor on the rate."""

import math
from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

Shape = Callable[[float], float]


def cosine(epochs: float, final_factor: float) -> Shape:
    """f + (1 − f)(1 + cos(πt/epochs))/2, f = `final_factor` (Loshchilov, Hutter 2017)."""
    return lambda t: final_factor + (1 - final_factor) * (1 + math.cos(math.pi * t / epochs)) / 2


def staircase(step_size: int, gamma: float) -> Shape:
    """γ^⌊t / step_size⌋."""
    return lambda t: gamma ** (t // step_size)


def after_warmup(
    optimizer: Optimizer, shape: Shape, warmup_epochs: float, steps_per_epoch: int
) -> dict[str, Any]:
    """A linear rise to the full rate and then `shape`, as a scheduler's config for Lightning."""
    warmup = math.floor(warmup_epochs * steps_per_epoch)

    def factor(step: int) -> float:
        return (step + 1) / warmup if step < warmup else shape((step - warmup) / steps_per_epoch)

    return {"scheduler": LambdaLR(optimizer, factor), "interval": "step"}
