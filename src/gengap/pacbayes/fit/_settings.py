"""What a user chooses about a certificate."""

import math
from dataclasses import dataclass, field
from typing import get_args

from gengap._errors import GengapError
from gengap.pacbayes.coding import LARGEST_LEVEL, Inequality, LearntPrior, Projector, Schedule
from gengap.pacbayes.proof import MOST_CANDIDATES

_NO_EPOCHS, _THIRTY_EPOCHS = Schedule(0), Schedule(30)


@dataclass(frozen=True)
class Settings:
    """How to train and certify. The certificate pays for all of these that shape the prior.

    Attributes:
        k: The subspace's dimension; None for all weights, with no projection.
        projector: `dense` is the paper's; `kronecker` is faster and needs little memory.
        inequality: `disintegrated`, the recommended one, certifies one network drawn from the
            posterior, and `maurer` the stochastic classifier. Both optimise a surrogate of the 0-1
            loss through the kl inversion.
            `catoni` optimises the cross-entropy in Catoni's bound, as the paper does. `occam`
            quantises v and certifies one deterministic network.
        subspace: The first stage, which trains v alone. It may have 0 epochs.
        posterior: The second stage, which minimises the bound.
        variance: The posterior's variance at the start; with `occam`, the squared step.
        rank: Directions along which the covariance shrinks. With 0 it is diagonal.
        levels: With `occam`, v takes whole steps from −levels to levels.
        learn_scales: Whether the prior gets a scale for each parameter tensor.
        sharpness: How closely the surrogate follows the 0-1 loss in the end.
        prior_fraction: The share of the examples on which the first stage learns the prior's mean.
            They are not certified. With 0 the prior is data-free.
        draws: The least number of weight draws in the risk estimate.
        delta: The probability with which the certificate may be wrong.
        candidates: With `disintegrated`, the networks drawn, of which the best is certified.
    """

    k: int | None = None
    projector: Projector = "kronecker"
    inequality: Inequality = "maurer"
    subspace: Schedule = _NO_EPOCHS
    posterior: Schedule = _THIRTY_EPOCHS
    variance: float = 0.01
    rank: int = 32
    levels: int = 2
    learn_scales: bool = False
    sharpness: float = 8.0
    prior_fraction: float = 0.0
    draws: int = 400_000
    delta: float = 0.05
    candidates: int = field(default=16, kw_only=True)

    def __post_init__(self) -> None:
        schedule = "a gengap.pacbayes.Schedule, such as Schedule(epochs=30)"
        rules = {
            "k": (self.k is None or self.k >= 1, "1 or more, or leave it empty (None, null)"),
            "subspace": (isinstance(self.subspace, Schedule), schedule),
            "posterior": (isinstance(self.posterior, Schedule), schedule),
            "inequality": (
                self.inequality in get_args(Inequality),
                "disintegrated, maurer, catoni or occam",
            ),
            "variance": (0 < self.variance < math.inf, "a number above 0"),
            "rank": (self.rank >= 0, "0 or more"),
            "levels": (1 <= self.levels <= LARGEST_LEVEL, f"from 1 to {LARGEST_LEVEL}"),
            "sharpness": (0 < self.sharpness < math.inf, "a number above 0"),
            "prior_fraction": (0 <= self.prior_fraction < 1, "a fraction from 0 to below 1"),
            "draws": (self.draws >= 1, "1 or more"),
            "candidates": (1 <= self.candidates <= MOST_CANDIDATES, f"1 to {MOST_CANDIDATES}"),
            "delta": (0 < self.delta < 1, "a probability between 0 and 1, such as 0.05"),
        }
        for name, (holds, expected) in rules.items():
            if not holds:
                raise GengapError(f"{name} is {getattr(self, name)!r}. Choose {expected}.")
        if self.prior_fraction and not self.subspace.epochs:
            raise GengapError(
                "A learnt prior comes from the first stage, which has 0 epochs. Raise "
                "subspace.epochs, or set prior_fraction to 0."
            )

    @property
    def learnt_prior(self) -> LearntPrior | None:
        return LearntPrior(self.prior_fraction, self.subspace) if self.prior_fraction else None
