"""The capped absolute and squared error of a regression."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from gengap._errors import GengapError
from gengap._logits import logits_in
from gengap.losses._loss import Loss, LossTerms, Options, check_cap, softly_capped, typical_values
from gengap.tasks import Regression


@dataclass(frozen=True)
class Residual(Loss):
    """A capped function of prediction − target. With several targets, it is the mean over them."""

    #: The loss's units in words, ending with what the cap applies to.
    units: ClassVar[str]

    cap: float
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0

    def __post_init__(self) -> None:
        check_cap(self.cap)
        mean, std = np.ravel(self.mean), np.ravel(self.std)
        if not (np.isfinite([*mean, *std]).all() and (std > 0).all()):
            raise GengapError(f"mean is {mean} and std {std}. Give finite numbers, std above 0.")

    @abstractmethod
    def of(self, residuals: Tensor) -> Tensor:
        """The loss of each residual."""

    def terms(self, width: int) -> LossTerms:
        mean, std = (tuple(map(float, np.ravel(given))) for given in (self.mean, self.std))
        units = f"{self.units} capped at {self.cap:,.10g}"
        options: Options = {"cap": float(self.cap), "mean": mean, "std": std}
        return LossTerms(self.name, f"mean {self.name} error", units, float(self.cap), options)

    def read_targets(self, targets: Tensor) -> Tensor:
        if not targets.isfinite().all():
            raise GengapError("The targets hold NaN or infinity. Remove those examples.")
        return targets.double().reshape(len(targets), -1)

    def logits(self, output: Any, count: int) -> Tensor:
        return logits_in(output).reshape(count, -1)

    def check_targets(self, targets: Tensor, width: int) -> None:
        if targets.shape[1] != width or not {np.size(self.mean), np.size(self.std)} <= {1, width}:
            raise GengapError(
                f"The network returns {width} number(s) for each example, which has "
                f"{targets.shape[1]} target(s). Return one for each target, and give mean and std "
                "as one number or as one for each."
            )

    def values(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self._capped(self.predict(logits), targets).mean(1)

    def smooth_shares(self, logits: Tensor, targets: Tensor, progress: float) -> Tensor:
        return softly_capped(self.of(self.predict(logits) - targets) / self.cap, progress).mean(1)

    def training_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        residuals = self.predict(logits) - targets
        return self.of(residuals / residuals.new_tensor(self.std)).mean(1).to(logits.dtype)

    def predict(self, logits: Tensor) -> Tensor:
        # In float32, a large mean would round the network's part away.
        logits = logits.double()
        return logits * logits.new_tensor(self.std) + logits.new_tensor(self.mean)

    def predictor(self, network: nn.Module) -> nn.Module:
        mean, std = np.broadcast_arrays(np.ravel(self.mean), np.ravel(self.std))
        is_scaled = bool(mean.any() or (std != 1).any())
        return Regression(mean.tolist(), std.tolist(), scale=is_scaled).predictor(network)

    def best_constant(self, targets: Tensor, weights: Tensor, width: int) -> float:
        losses = [weights @ self._capped(c, targets) for c in typical_values(targets, weights)]
        return float(torch.stack(losses).amin(0).mean())

    def _capped(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return self.of(predictions - targets).clamp(max=self.cap).nan_to_num(self.cap)


class Absolute(Residual):
    """min(|prediction − target|, cap), in the targets' units. With several targets, their mean.

    Args:
        cap: The largest error to count. A lower one gives a tighter bound on a weaker claim.
        mean: The prediction is mean + std · output, so the network can work with numbers near 1.
            One number, or one for each target. A certificate pays for their digits.
        std: See `mean`.

    Raises:
        GengapError: If a number is out of its range.
    """

    name = "absolute"
    units = "in the targets' units, with each error"

    def of(self, residuals: Tensor) -> Tensor:
        return residuals.abs()


class Squared(Residual):
    """min((prediction − target)², cap). The arguments are those of `Absolute`."""

    name = "squared"
    units = "in the square of the targets' units, with each squared error"

    def of(self, residuals: Tensor) -> Tensor:
        return residuals.square()
