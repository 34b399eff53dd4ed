"""What a certificate needs to know about a loss."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gengap._errors import GengapError

Options = dict[str, float | tuple[float, ...]]


@dataclass(frozen=True)
class LossTerms:
    """A loss as a certificate states it.

    Attributes:
        name: `error`, `absolute`, `squared`, `token_bits`, or `own` for a user's function.
        label: What is bounded, as it would stand inside a sentence.
        units: The units of the bound, and how the loss is capped.
        limit: The largest loss that an example can have.
        options: The numbers that define the loss.
    """

    name: str
    label: str
    units: str
    limit: float
    options: Options


class Loss(ABC):
    """A loss from 0 to a limit. `width` is always the size of the outputs' last dimension."""

    name: ClassVar[str]

    @abstractmethod
    def terms(self, width: int) -> LossTerms:
        """The loss as a certificate states it."""

    @abstractmethod
    def read_targets(self, targets: Tensor) -> Tensor:
        """A user's targets in the form that the other methods take. Raises if they do not suit."""

    @abstractmethod
    def logits(self, output: Any, count: int) -> Tensor:
        """The tensor in what a network returns for `count` examples."""

    @abstractmethod
    def values(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Each example's loss, before it is capped."""

    @abstractmethod
    def best_constant(self, targets: Tensor, weights: Tensor, width: int) -> float | None:
        """The loss of the best prediction that ignores the inputs, or None if that is unknown.

        The examples' `weights` add up to 1.
        """

    def check_targets(self, targets: Tensor, width: int) -> None:  # noqa: B027
        """Raise a `GengapError` if a network with outputs of this width cannot predict them."""

    def check_network(  # noqa: B027
        self, network: Callable[[Tensor], Tensor], inputs: Tensor, targets: Tensor
    ) -> None:
        """Raise a `GengapError` if, on these few examples, the loss would not mean what it says."""

    def shares(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Each example's capped loss as a share of the limit. NaN counts as 1."""
        shares = self.values(logits, targets) / self.terms(logits.shape[-1]).limit
        return shares.nan_to_num(1).clamp(0, 1)

    def sizes(self, targets: Tensor) -> Tensor:
        """What each row weighs in the mean over its group."""
        return torch.ones(len(targets), dtype=torch.float64)

    def smooth_shares(self, logits: Tensor, targets: Tensor, progress: float) -> Tensor:
        """What supplies the gradient of `shares`, when this fraction of the training is done."""
        limit = self.terms(logits.shape[-1]).limit
        return softly_capped(self.values(logits, targets) / limit, progress)

    def training_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Each example's loss in the first stage. It has no cap, so that every example pulls."""
        return self.values(logits, targets)

    def predict(self, logits: Tensor) -> Tensor:
        """The prediction that the loss judges."""
        return logits

    def predictor(self, network: nn.Module) -> nn.Module:
        """`network`, with any scaling of its outputs that the loss applies."""
        return network

    def batches(self, targets: Tensor, size: int) -> Sequence[Tensor]:
        """Indices that take each example once, at most `size` at a time."""
        return torch.arange(len(targets)).split(size)

    def trim(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """A batch without the padding that all its examples share."""
        return inputs, targets


def softly_capped(shares: Tensor, progress: float) -> Tensor:
    """min(shares, 1), plus a gentle slope above 1 that fades during training.

    Without it, a network whose losses are all above the cap would have no gradient to recover by.
    """
    shares = shares.nan_to_num(1)
    return shares.clamp(max=1) + (1 - progress) * shares.clamp(min=1).log()


def check_cap(cap: float) -> None:
    if not (isinstance(cap, Real) and 0 < float(cap) < math.inf):
        raise GengapError(f"cap is {cap!r}. Give the largest loss to count, a number above 0.")


def typical_values(targets: Tensor, weights: Tensor) -> Tensor:
    """Constants that are worth trying: each column's weighted mean, and 201 of its quantiles."""
    ordered, order = targets.double().sort(dim=0)
    levels = torch.linspace(0, 1, 201, dtype=torch.float64).repeat(targets.shape[1], 1)
    places = torch.searchsorted(weights[order].cumsum(0).T.contiguous(), levels)
    quantiles = ordered.gather(0, places.T.clamp(max=len(targets) - 1))
    return torch.cat([(weights @ targets.double())[None], quantiles.unique(dim=0)])
