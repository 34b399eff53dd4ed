"""Everything that the prior depends on, and what choosing it costs."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from typing import Literal

from gengap._errors import GengapError
from gengap.pacbayes.coding._architecture import Vocabulary
from gengap.pacbayes.coding._numbers import (
    encode_choice,
    encode_count,
    encode_decimal,
    encode_number,
)

Projector = Literal["dense", "kronecker"]
Inequality = Literal["maurer", "catoni", "occam", "disintegrated"]
# In the order of the second code. Further ones go at the end.
_INEQUALITIES = ("disintegrated", "maurer", "catoni", "occam")


@dataclass(frozen=True)
class Schedule:
    """How one stage trains.

    `sgd` has momentum 0.9. Adam's rate is not for each coordinate, so it suits any k. The rate
    rises quickly and then falls to 0, except that `sgd` keeps it constant in the first stage.
    """

    epochs: int
    optimizer: Literal["sgd", "adam"] = "adam"
    learning_rate: float = 0.1
    batch_size: int = 128

    def __post_init__(self) -> None:
        if self.optimizer not in ("sgd", "adam") or not (
            self.epochs >= 0 and 0 < self.learning_rate < math.inf and self.batch_size >= 1
        ):
            raise GengapError(
                f"Cannot train by {self}. Choose 0 or more epochs, sgd or adam, and a learning "
                "rate and a batch size above 0."
            )


@dataclass(frozen=True)
class LearntPrior:
    """The prior's mean is trained, by `schedule`, on a random `fraction` of the examples."""

    fraction: float
    schedule: Schedule


@dataclass(frozen=True)
class Design:
    """With the architecture, this fixes the prior and the inequality.

    Attributes:
        seed: Gives the start weights, the basis, and the split for a learnt prior.
        k: The subspace's dimension; None for all weights, with no projection.
        layer_scales: A factor on Bv for each parameter tensor; empty for all ones.
        width: The Gaussian prior's variance, or with `occam` the step between quantised values.
        vocabulary: Which of the two codes over architectures follows this design's word.
    """

    seed: int
    k: int | None
    projector: Projector
    inequality: Inequality
    learnt_prior: LearntPrior | None
    layer_scales: tuple[float, ...]
    width: float
    vocabulary: Vocabulary = field(default=1, kw_only=True)

    def words(self) -> dict[str, str]:
        """The parts of this design's word in a prefix code over all designs."""
        subspace = encode_choice(
            "none" if self.k is None else self.projector, ("none", "dense", "kronecker"), 2
        )
        return {
            "seed": encode_count(self.seed),
            "subspace": subspace + ("" if self.k is None else encode_number(self.k)),
            "inequality": self._inequality_word(),
            "prior_training": _encode_learnt_prior(self.learnt_prior),
            "layer_scales": _encode_scales(self.layer_scales),
            "prior_width": encode_number(self.width),
        }

    @property
    def is_in_first_code(self) -> bool:
        return self.vocabulary == 1 and self.inequality != "disintegrated"

    def _inequality_word(self) -> str:
        """The first code leaves the word 11 free, and all of the second code lies behind it."""
        if self.is_in_first_code:
            return encode_choice(self.inequality, ("maurer", "catoni", "occam"), 2)
        return "11" + encode_count(_INEQUALITIES.index(self.inequality)) + str(self.vocabulary - 1)

    def charges(self) -> dict[str, float]:
        return {name: nats(word) for name, word in self.words().items()}


def nats(word: str) -> float:
    """What a word of a prefix code costs in a union bound."""
    return len(word) * math.log(2)


def encode_preprocessing(
    crop: int | None,
    mean: float,
    std: float,
    image_size: int | None = None,
    train_size: int | None = None,
) -> str:
    """A central crop, (x − mean) / std, a resizing and a random subset, all before the network."""
    sizes = encode_count(image_size or 0) + encode_count(train_size or 0)
    if (crop, mean, std) == (None, 0, 1):
        return "0" + sizes
    shift = "0" if mean == 0 else "1" + str(int(mean < 0)) + encode_number(abs(mean))
    return "1" + encode_count(crop or 0) + shift + encode_number(std) + sizes


def _encode_scales(scales: Sequence[float]) -> str:
    # The architecture tells how many there are.
    return "1" + "".join(map(encode_number, scales)) if scales else "0"


def _encode_learnt_prior(prior: LearntPrior | None) -> str:
    if prior is None:
        return "0"
    epochs, optimizer, learning_rate, batch_size = astuple(prior.schedule)
    numbers = (prior.fraction, epochs, learning_rate, batch_size)
    return (
        "1" + encode_choice(optimizer, ("sgd", "adam"), 1) + "".join(map(encode_decimal, numbers))
    )
