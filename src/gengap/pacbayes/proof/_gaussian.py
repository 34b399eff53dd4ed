"""A finished Gaussian posterior over v: what is stored, charged and sampled."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gengap._errors import GengapError

_LARGEST_LOG_RATIO = 15


@dataclass(frozen=True, eq=False)
class Gaussian:
    """v = mean + (σ ⊙ ε)·T for standard normal ε, with T = I − UUᵀ.

    v is seen as a matrix with as many columns as U has rows, so the rows of a linear head share T.
    The KL is that of the stored numbers, so U need not be orthogonal.

    Attributes:
        log_variance: ln σ², either k values or one for all.
        factor: U, of shape (columns, rank). With rank 0 the covariance is diagonal.
    """

    mean: Tensor
    log_variance: Tensor
    factor: Tensor

    def tensors(self) -> dict[str, Tensor]:
        return {"mean": self.mean, "log_variance": self.log_variance, "factor": self.factor}

    def check(self, k: int, rows: int) -> None:
        if (
            self.mean.shape != (k,)
            or self.log_variance.shape not in ((1,), (k,))
            or self.factor.shape[:-1] != (k // rows,)
        ):
            raise GengapError(f"The posterior does not fit a subspace of dimension {k}.")
        if not all(tensor.isfinite().all() for tensor in self.tensors().values()):
            raise GengapError("The posterior holds NaN or infinity. Lower the learning rate.")
        if (self.factor.float().square().sum(0) > 2).any():
            raise GengapError("The posterior's factor is too long for its KL to be exact.")

    def to(self, device: torch.device) -> "Gaussian":
        return Gaussian(*(tensor.to(device, torch.float32) for tensor in self.tensors().values()))

    def draw(self, normal: Tensor) -> Tensor:
        """Whole vectors v from standard normal numbers of shape (draws, k)."""
        noise = (normal * (self.log_variance / 2).exp()).unflatten(1, (-1, len(self.factor)))
        return self.mean + self._shrink(noise).flatten(1)

    def draw_one(
        self, generator: np.random.RandomState, prior_mean: Tensor, prior_variance: float
    ) -> tuple[Tensor, float]:
        """One v, and ln Q(v)/P(v) for this posterior Q and the prior P = N(prior_mean, s·I).

        For the standard normal ε behind v, it is
        ½ [|v − prior_mean|² / s − |ε|² + k ln s − ln det Σ], in float64. Rounding v to float32
        afterwards is a part of the network, and so changes no density.
        """
        exact, k = self._exact(), len(self.mean)
        normal = torch.from_numpy(generator.standard_normal((1, k)))
        (v,) = exact.draw(normal)
        distance = (v - prior_mean.double()).square().sum() / prior_variance
        volumes = k * math.log(prior_variance) - self._log_det
        return v.float(), (float(distance - normal.square().sum()) + volumes) / 2

    def score_std(self, features: Tensor) -> Tensor:
        """The standard deviation of each row of v times each of the `features`."""
        return (self._shrink(features).square() @ self._variances().T).sqrt()

    def kl(self, prior_mean: Tensor, prior_variance: float) -> float:
        """KL(posterior ‖ N(prior_mean, prior_variance·I)), in nats and in float64.

        With the covariance Σ and s = prior_variance, it is
        ½ [(tr Σ + |mean − prior_mean|²) / s − k + k ln s − ln det Σ].
        """
        # Beyond this, the variance would magnify the rounding errors in T until they matter.
        if float(self.log_variance.max()) > math.log(prior_variance) + _LARGEST_LOG_RATIO:
            raise GengapError("The posterior's variance is too large for its KL to be exact.")
        k = len(self.mean)
        spread = self.mean_square(prior_mean) / prior_variance
        kl = (k * (spread - 1 + math.log(prior_variance)) - self._log_det) / 2
        if not -1e-6 < kl < math.inf:
            raise GengapError(f"The posterior's KL is {kl}. Lower the learning rate.")
        return max(0.0, kl)

    def mean_square(self, prior_mean: Tensor) -> float:
        """E|v − prior_mean|² / k, which is the prior variance with the least KL."""
        distance = (self.mean.cpu().double() - prior_mean.cpu().double()).square().sum()
        return (float(distance) + self._trace) / len(self.mean)

    @cached_property
    def _trace(self) -> float:
        exact = self._exact()
        factor = exact.factor
        lengths = 1 + (factor * (factor @ (factor.T @ factor) - 2 * factor)).sum(1)
        return float((exact._variances() * lengths).sum())

    @cached_property
    def _log_det(self) -> float:
        exact, k = self._exact(), len(self.mean)
        gram = exact.factor.T @ exact.factor
        shrinkage = torch.linalg.slogdet(torch.eye(len(gram)) - gram).logabsdet
        return float(exact.log_variance.expand(k).sum() + 2 * (k // len(self.factor)) * shrinkage)

    def _shrink(self, rows: Tensor) -> Tensor:
        return rows - rows @ self.factor @ self.factor.T

    def _variances(self) -> Tensor:
        return self.log_variance.exp().expand(len(self.mean)).reshape(-1, len(self.factor))

    def _exact(self) -> "Gaussian":
        return Gaussian(*(tensor.cpu().double() for tensor in self.tensors().values()))
