"""How far a sampled effective dimension is from its limit, judged by how it got there.

A measurement keeps the spectrum at a few earlier stages. Too few rows leave the factors short of
rank, so the effective dimension rises towards its limit as a power of the rows. That trend gives
the bias that remains, and the scatter around the trend gives the noise.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from gengap.fisher._blocks import BlockKind, BlockSpectrum, log_determinant

#: A trend has two unknowns, so it fits the two steps between three stages even if they are noise.
LEAST_STAGES = 4
#: A spectrum that keeps no stages keeps its errors at the κ of these n.
SIZES_FOR_ERRORS = tuple(10**power for power in range(2, 11))
# Earlier stages are noisier than in proportion, as they may lack the rare heavy examples.
_MOST_STAGES = 5
# A stage is near the last if it has this share of its effective dimension.
_NEAR = 0.7
# The bias falls as rows^-exponent: about 1 for light tails, and less for heavy ones.
_EXPONENTS = np.linspace(0.5, 2, 16)
# Noisy steps hardly tell the exponent. It is then taken to be 1, give or take this much.
_SPREAD_OF_EXPONENT = 0.2
_LARGEST_SHORTFALL = 0.9
# Beside a bias, only noise of the same sign matters, and this share of the margin holds that.
_ONE_SIDED = 0.65
_MOST_PER_PARAMETER = 1.1


@dataclass(frozen=True, eq=False)
class Stage:
    """The spectrum after so many `examples`, with so many `draws` for each of their positions."""

    examples: int
    draws: int
    blocks: tuple[BlockSpectrum, ...] = field(repr=False)

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def trace(self) -> float:
        return math.fsum(block.trace for block in self.blocks)

    def dimension(self, resolution: float, num_parameters: int) -> float:
        """The effective dimension at κ = `resolution`. Blocks that it lacks count as zero."""
        if not (trace := self.trace) > 0:
            return 0.0
        scale = resolution * num_parameters
        return log_determinant(self.blocks, scale, trace) / math.log(resolution)

    def with_inputs_of(self, other: "Stage") -> "Stage":
        """This stage's factors G, with the factors A of the `other`."""
        inputs: dict[str, list[np.ndarray]] = {}
        for block in other.blocks:
            inputs.setdefault(block.parameter, []).append(block.inputs)
        blocks = (
            replace(block, inputs=inputs[block.parameter].pop(0))
            if block.kind != BlockKind.TIED and inputs.get(block.parameter)
            else block
            for block in self.blocks
        )
        return replace(self, blocks=tuple(blocks))


class Errors(NamedTuple):
    """The uncertainty and the drift at κ = `resolution`, as shares of the effective dimension."""

    resolution: float
    uncertainty: float | None
    drift: float | None


def interpolated(errors: Sequence[Errors], name: str, resolution: float) -> float | None:
    """The error of this `name` at any κ, from `errors` in ascending order. None if unknown."""
    known = [(math.log(e.resolution), x) for e in errors if (x := getattr(e, name)) is not None]
    if not known or (len(known) < len(errors) and math.log(resolution) < known[0][0] - 1e-9):
        return None
    return float(np.interp(math.log(resolution), *zip(*known, strict=True)))


@dataclass(frozen=True)
class SamplingError:
    """The estimated distance of `value` from its limit: a `bias`, and noise with a `margin`.

    The noise stays within its margin 9 times out of 10.
    """

    value: float
    bias: float
    margin: float

    @property
    def uncertainty(self) -> float:
        """Twice this holds the noise's margin, and a bias of twice the estimated one."""
        return self.bias + self.margin / 2

    @property
    def relative_limit(self) -> float:
        """The share of the value that the error stays within 9 times out of 10."""
        limit = max(self.margin, self.bias + _ONE_SIDED * self.margin)
        return limit / self.value if self.value else math.inf


def sampling_error(
    series: Sequence[Stage], resolution: float, target: float
) -> SamplingError | None:
    """The error of the last stage, or None if there are too few stages to tell.

    Args:
        series: Stages with ever more examples or draws.
        target: The examples × draws whose result is wanted. It is infinite for `mc`.
    """
    size = series[-1].size
    values = np.array([stage.dimension(resolution, size) for stage in series[-_MOST_STAGES:]])
    rows = np.array([stage.examples * stage.draws for stage in series[-_MOST_STAGES:]], float)
    values, rows = values[values > 0], rows[values > 0]
    if len(rows) < 3 or not series[-1].trace > 0:
        return None
    # Stages far below the last say little about it, so they serve only where there are few others.
    is_used = values >= _NEAR * values[-1]
    is_used[-LEAST_STAGES:] = True
    values, rows = values[is_used], rows[is_used]
    # While the factors lack rank, the dimension grows in proportion to the rows, and later it
    # levels off. Its reciprocal falls as a power of the rows in both ranges, so that is fitted.
    exponent, shortfall, noise = _fit_power_law(rows / rows[-1], values[-1] / values)
    if exponent > 1:
        # A fall this steep ends as soon as the factors have their rank, and then goes on as 1/rows.
        exponent, shortfall = 1, shortfall * (2**exponent - 1)
    # As the sample nears the whole of the data, both errors vanish.
    share = rows[-1] / target
    shortfall = min(abs(shortfall) * (1 - share**exponent), _LARGEST_SHORTFALL)
    margin = noise * math.sqrt(1 - share)
    return SamplingError(*(float(values[-1] * x) for x in (1, shortfall / (1 - shortfall), margin)))


def _fit_power_law(rows: np.ndarray, values: np.ndarray) -> tuple[float, float, float]:
    """Fit values = limit + factor · rows^-exponent + noise, where the last of the `rows` is 1.

    Each stage contains the one before it, so the steps between stages have independent noise, and
    its variance is in proportion to the step in 1/rows.

    Returns:
        The exponent, the factor, and a margin that holds the last value's noise 9 times out of 10.
    """
    deviations = np.sqrt(-np.diff(1 / rows))
    steps = np.diff(values) / deviations
    trends = np.diff(rows ** -_EXPONENTS[:, None]) / deviations
    factors = trends @ steps / np.square(trends).sum(1)
    residuals = np.square(steps - factors[:, None] * trends).sum(1)
    oddness = np.square((_EXPONENTS - 1) / _SPREAD_OF_EXPONENT)
    misfits = len(steps) * np.log(residuals + 1e-300) + oddness
    best, freedom = misfits.argmin(), max(1, len(steps) - 2)
    noise = math.sqrt(residuals[best] / freedom) * stdtrit(freedom, 0.95)
    return _EXPONENTS[best], factors[best], noise


def warn_if_coarse(dimension: float, num_parameters: int, resolution: float) -> None:
    """Warn where κ = `resolution` is so near 1 that the definition no longer counts directions."""
    if (ratio := dimension / num_parameters) > _MOST_PER_PARAMETER:
        warnings.warn(
            f"The effective dimension is {ratio:.1f} times the number of parameters, so it counts "
            f"no directions: it is divided by ln κ, and κ = γn/(2π ln n) is only {resolution:.3g}. "
            "Raise n or gamma until κ is 5 or more (n = 160 for gamma=1). If the data is a sample "
            "of the training set, pass the size of the whole as n.",
            stacklevel=3,
        )
