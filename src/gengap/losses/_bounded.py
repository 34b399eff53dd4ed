"""A user's own loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gengap._errors import GengapError
from gengap._logits import logits_in
from gengap.losses._error import ERROR
from gengap.losses._loss import Loss, LossTerms, check_cap, typical_values

LossFunction = Callable[[Tensor, Tensor], Tensor]

_ROUNDING = 1e-6
_MOST_CLASSES = 200


@dataclass(frozen=True)
class Bounded(Loss):
    """min(function(outputs, targets), cap), for a function that owes nothing to the examples.

    Args:
        function: Takes a batch of the network's outputs and their targets, and returns a loss of 0
            or more for each example. NaN counts as `cap`.
        cap: The largest loss to count.
        surrogate: The same kind of function, on which `certify` trains if `function` has no
            gradient. Where the targets are classes, the default is the cross-entropy. It shapes
            a learnt prior, so with one it must be fixed beforehand, as `function` must.
        label: What the certificate calls the loss. The default is the function's name.

    Raises:
        GengapError: If `function` cannot be called, or `cap` is out of its range.
    """

    name = "own"

    function: LossFunction
    cap: float
    surrogate: LossFunction | None = None
    label: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise GengapError(f"function is {self.function!r}. Give function(outputs, targets).")
        check_cap(self.cap)

    def terms(self, width: int) -> LossTerms:
        label = self.label or getattr(self.function, "__name__", type(self.function).__name__)
        units = f"in the function's units, with each loss capped at {self.cap:,.10g}"
        cap = float(self.cap)
        return LossTerms(self.name, f"mean loss ({label})", units, cap, {"cap": cap})

    def read_targets(self, targets: Tensor) -> Tensor:
        return targets

    def logits(self, output: Any, count: int) -> Tensor:
        return torch.atleast_1d(logits_in(output))

    def check_network(
        self, network: Callable[[Tensor], Tensor], inputs: Tensor, targets: Tensor
    ) -> None:
        logits = network(inputs)
        batch = logits, targets.to(logits.device)
        # Pairs, since a function that squeezes its arguments may fail on a single example.
        parts = (part.tensor_split(max(1, len(logits) // 2)) for part in batch)
        in_pairs = torch.cat([self.shares(*pair) for pair in zip(*parts, strict=True)])
        if not torch.allclose(self.shares(*batch), in_pairs, rtol=1e-4, atol=_ROUNDING):
            raise GengapError(
                "The loss of an example depends on other examples in the batch, or on chance. "
                "Compute it from that example's output and target alone."
            )

    def values(self, logits: Tensor, targets: Tensor) -> Tensor:
        values = self._call(self.function, logits, targets)
        if (values < -_ROUNDING * self.cap).any():
            raise GengapError(
                f"The loss function returns {float(values.min()):.4g}. Add a constant to it, so "
                "that it is never below 0."
            )
        return values

    def training_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.surrogate:
            return self._call(self.surrogate, logits, targets)
        values = self.values(logits, targets)
        if values.requires_grad or not logits.requires_grad:
            return values
        if not _are_classes(targets):
            raise GengapError(
                "The loss function has no gradient to train on. Give one that has, as in "
                "Bounded(function, cap, surrogate=lambda y_hat, y: (y_hat - y).square())."
            )
        return ERROR.training_loss(ERROR.logits(logits, len(targets)), targets.long())

    def smooth_shares(self, logits: Tensor, targets: Tensor, progress: float) -> Tensor:
        shares = self.shares(logits, targets)
        if shares.requires_grad:
            return super().smooth_shares(logits, targets, progress)
        # The surrogate is scaled to the size of the loss, which keeps its balance with the KL.
        surrogate = self.training_loss(logits, targets)
        return surrogate * (shares.sum() + 0.5) / (surrogate.detach().sum() + 0.5)

    def best_constant(self, targets: Tensor, weights: Tensor, width: int) -> float | None:
        """The best of some outputs that suit most losses: typical targets, or sure classes."""
        columns = targets.reshape(len(targets), -1)
        if columns.shape[1] == max(1, width):
            values = typical_values(columns, weights)
            constants = torch.cat([values, values[:1].logit(eps=_ROUNDING), 30 * values - 15])
        elif _are_classes(targets) and 0 <= targets.min() <= targets.max() < width <= _MOST_CLASSES:
            frequencies = torch.bincount(targets, weights, width).clamp(min=_ROUNDING)
            constants = torch.cat([frequencies.log()[None], 30 * torch.eye(width)])
        else:
            return None
        shape = (len(targets), width) if width else (len(targets),)
        shares = (self.shares(c.float().expand(shape), targets) for c in constants)
        return self.cap * min(float(weights @ share.double()) for share in shares)

    @staticmethod
    def _call(function: LossFunction, logits: Tensor, targets: Tensor) -> Tensor:
        logits = logits.to(torch.promote_types(logits.dtype, targets.dtype))
        values = torch.as_tensor(function(logits.clone(), targets.clone()), device=logits.device)
        if values.numel() != len(targets):
            raise GengapError(
                f"For outputs of shape {tuple(logits.shape)} and targets of shape "
                f"{tuple(targets.shape)}, the loss function returns {tuple(values.shape)}. Return "
                'one loss for each example, as with reduction="none".'
            )
        return values.flatten().to(torch.promote_types(values.dtype, logits.dtype))


def _are_classes(targets: Tensor) -> bool:
    return targets.ndim == 1 and not targets.is_floating_point()
