"""ln det(I + cF) from products with F, by preconditioned Lanczos quadrature.

With a diagonal P near I + cF, ln det(I + cF) = ln det P + tr ln M, where M = P^-½ (I + cF) P^-½.
The trace is the mean of zᵀ ln(M) z over vectors z of random signs (Hutchinson), and some Lanczos
steps from z give that form by Gauss quadrature (Ubaru, Chen and Saad 2017). The quadrature's values
fall towards their limit as the steps grow.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

#: Multiplies several vectors by F in one pass over the data.
Products = Callable[[Sequence[Tensor]], Tensor]

# Most of the Fisher's eigenvalues lie far below its diagonal. Aiming P lower by this factor took
# fewer steps and probes than aiming it at the diagonal itself.
_DAMPING = 30
_STEPS_PER_CHECK = 4
# The values fall steeply in the first few steps, which says nothing about their later fall.
_LEAST_STEPS, _MOST_STEPS = 32, 1000
_MOST_PROBES = 256
# A fall may level off before it ends, so each doubling is taken to leave at least this much of it.
_LEAST_RATIO = 0.6
# A fall is a sum over eigenvalues of terms up to about 2, and its variance is twice their squares.
_VARIANCE_PER_FALL = 4
# The probes that run at once hold this many values in each of their few vectors.
_VALUES_AT_ONCE = 2**26


@dataclass(frozen=True)
class LogDeterminant:
    """An estimate, what too few steps or examples put it off by, and the probes' standard error."""

    value: float
    bias: float
    noise: float
    steps: int
    #: The first probe's value after half of the steps.
    halfway: float


class Quadrature:
    """Estimates of ln det(I + `scale` · F), given F's `diagonal` in the basis of `products`.

    If the products leave out a part of F, `missing` is the most that it adds to the result.
    """

    def __init__(
        self, products: Products, diagonal: Tensor, scale: float, seed: int, missing: float = 0.0
    ) -> None:
        self._products, self._scale, self._seed, self._missing = products, scale, seed, missing
        preconditioner = 1 + scale * diagonal / _DAMPING
        self._offset = float(preconditioner.log().sum())
        self._inverse_root = preconditioner.rsqrt()
        # No eigenvalue of M lies below that of P⁻¹, though rounding may put one there.
        self._least = 1 / float(preconditioner.max())

    def until_within(
        self, tolerance: float, agree: Callable[[float], float], most_steps: float = _MOST_STEPS
    ) -> LogDeterminant:
        """Take steps and probes until the relative error is within `tolerance`.

        `agree` makes a number the same on all ranks, so that they all stop together.
        """
        first = _Probe(self._signs(0))
        while True:
            self._advance([first], _STEPS_PER_CHECK)
            if (steps := first.steps) < min(_LEAST_STEPS, most_steps):
                continue
            # The limit lies between the value and the end of its fall, so the middle is taken.
            last, bias = self._value(first, steps), self._remaining_fall(first) / 2
            allowed = tolerance * max(last - bias, 1e-300)
            if steps >= most_steps or agree(bias <= allowed / 2):
                break
        deviation = self._deviation(first)
        probes = int(agree(math.ceil(min(3 * deviation / allowed, _MOST_PROBES**0.5) ** 2)))
        correction, variance = 0.0, deviation**2 / max(1, probes)
        if probes > 1:
            # The later steps lower every probe by nearly the same, so the other probes stop early.
            falls = {k: abs(self._value(first, k) - last) for k in (steps // 4, steps // 2, steps)}
            fewer = min(k for k in falls if _VARIANCE_PER_FALL * falls[k] <= (allowed / 6) ** 2)
            fewer = int(agree(fewer))
            others = np.array(self._values(range(1, probes), fewer))
            correction = float((others - self._value(first, fewer)).sum()) / probes
            variance += _VARIANCE_PER_FALL * falls[fewer]
        halfway = self._value(first, steps // 2)
        value, error = last - bias + correction, bias + self._missing / 2
        return LogDeterminant(value, error, math.sqrt(variance), steps, halfway)

    def excess_of(self, other: LogDeterminant) -> float:
        """`other` less this one, from the same probe and steps, so that most errors cancel."""
        return other.halfway - self._values(range(1), other.steps // 2)[0]

    def _values(self, numbers: range, steps: int) -> list[float]:
        values, at_once = [], max(1, _VALUES_AT_ONCE // len(self._inverse_root))
        for start in range(0, len(numbers), at_once):
            probes = [_Probe(self._signs(number)) for number in numbers[start : start + at_once]]
            self._advance(probes, steps)
            values += [self._value(probe, steps) for probe in probes]
        return values

    def _signs(self, number: int) -> Tensor:
        generator = torch.Generator().manual_seed(self._seed + number)
        signs = torch.randint(2, self._inverse_root.shape, generator=generator) * 2 - 1
        return signs.to(self._inverse_root)

    def _advance(self, probes: Sequence["_Probe"], steps: int) -> None:
        for _ in range(steps):
            scaled = [probe.vector * self._inverse_root for probe in probes]
            for probe, x, product in zip(probes, scaled, self._products(scaled), strict=True):
                probe.step((x + self._scale * product) * self._inverse_root)

    def _moments(self, probe: "_Probe", steps: int) -> tuple[float, float]:
        """The means of ln M's eigenvalues and of their squares."""
        nodes, vectors = scipy.linalg.eigh_tridiagonal(
            probe.diagonal[:steps], probe.off_diagonal[: steps - 1], lapack_driver="stev"
        )
        logarithms, weights = np.log(nodes.clip(min=self._least)), vectors[0] ** 2
        return float(weights @ logarithms), float(weights @ logarithms**2)

    def _value(self, probe: "_Probe", steps: int) -> float:
        return self._offset + len(self._inverse_root) * self._moments(probe, steps)[0]

    def _remaining_fall(self, probe: "_Probe") -> float:
        """All further falls, if each doubling of the steps shrinks them as the last one did."""
        quarter, half, whole = (self._value(probe, probe.steps // k) for k in (4, 2, 1))
        earlier, latest = quarter - half, abs(half - whole)
        ratio = min(max(latest / earlier, _LEAST_RATIO), 0.8) if earlier > 0 else _LEAST_RATIO
        return latest * ratio / (1 - ratio)

    def _deviation(self, probe: "_Probe") -> float:
        """An upper limit of one probe's: its variance is twice ln M's squares off the diagonal."""
        mean, square = self._moments(probe, probe.steps)
        return math.sqrt(2 * len(self._inverse_root) * max(0, square - mean**2))


class _Probe:
    """The Lanczos recurrence from one vector. Quadrature needs no reorthogonalisation."""

    def __init__(self, start: Tensor) -> None:
        self.vector, self._previous = start / start.norm(), torch.zeros_like(start)
        self.diagonal: list[float] = []
        self.off_diagonal: list[float] = []

    @property
    def steps(self) -> int:
        return len(self.diagonal)

    def step(self, product: Tensor) -> None:
        """Go on from the `product` of M with `vector`."""
        if self.off_diagonal:
            product -= self.off_diagonal[-1] * self._previous
        self.diagonal.append(float(product @ self.vector))
        product -= self.diagonal[-1] * self.vector
        self.off_diagonal.append(length := float(product.norm()))
        self._previous, self.vector = self.vector, product / (length or 1)
