"""Predicting the spectrum of all the examples from those of a part, and testing the prediction.

A factor from few rows spreads its eigenvalues too far, by an amount that falls as 1/rows. Where
that bias rules the error, as in wide layers, following it to its end saves half of the data. The
same rule must first have predicted the last stage from the earlier ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gengap.fisher._blocks import BlockKind
from gengap.fisher._uncertainty import Errors, Stage
from gengap.fisher.outputs import Tally

# An eigenvalue that has changed by more than this factor lacked rows, and follows no law.
_LARGEST_CHANGE = 2
# A test is passed if it misses by less than this share of the change that it had to predict.
_LARGEST_MISS = 1 / 8
# However well the tests went, this share of the correction is in doubt.
_DOUBT = 1 / 3
# From m examples of equal weight, the limit scatters by about 0.2/√m. This leaves a margin.
_NOISE = 0.5


@dataclass(frozen=True)
class Extrapolation:
    """The `limit` of four `stages`, with two `tests`: predictions of the last from the others.

    Attributes:
        noise: The share of an effective dimension that chance may move it by. Two tests could
            both come near by luck, so this does not rest on them.
    """

    limit: Stage
    stages: Sequence[Stage]
    tests: tuple[Stage, Stage]
    noise: float

    @classmethod
    def of(cls, stages: Sequence[Stage], size: int, tally: Tally) -> Self | None:
        """The extrapolation from the last four stages, or None if their blocks do not match.

        Args:
            size: The number of examples in the data.
            tally: That of the last stage.
        """
        eighth, quarter, half, last = stages = stages[-4:]
        shapes = [[(x.parameter, x.size) for x in stage.blocks] for stage in stages]
        # A tied table's blocks are groups of tokens, which differ from stage to stage.
        is_tied = any(x.kind == BlockKind.TIED for x in last.blocks)
        if is_tied or shapes.count(shapes[0]) < len(shapes) or not eighth.trace > 0:
            return None
        # With sampled directions, G needs from `size` to endlessly many examples to become exact.
        # In 1/examples, twice `size` lies halfway between those, and `_DOUBT` covers both ends.
        limit = _continued(half, last, size, 2 * size if tally.sampled_batches else size)
        rows = last.examples, last.examples
        tests = _continued(quarter, half, *rows), _continued(eighth, quarter, *rows)
        return cls(limit, stages, tests, _NOISE * tally.squared_weight**0.5 / tally.weight)

    def errors(self, resolution: float) -> Errors:
        """The limit's uncertainty at this κ, and the drift of the examples that were read."""
        stages = self.limit, *self.stages[1:], *self.tests
        limit, quarter, half, last, near, far = (
            stage.dimension(resolution, self.limit.size) for stage in stages
        )
        steps, misses = np.array([last - half, last - quarter]), np.abs([near - last, far - last])
        if (misses < _LARGEST_MISS * steps).all():
            error = _DOUBT * abs(limit - last) + max(2 * misses[0], self.noise * limit)
        else:  # The steps are noise, or follow another law.
            error = 2 * (abs(limit - last) + np.abs(steps).max()) + self.noise * limit
        return Errors(resolution, float(error) / 2 / limit, (last - half) / limit)


def _continued(earlier: Stage, later: Stage, for_inputs: float, for_outputs: float) -> Stage:
    """The stage at which the factors A and G have so many examples."""

    def further(before: np.ndarray, after: np.ndarray, examples: float) -> np.ndarray:
        before, after = np.sort(before), np.sort(after)
        power = (1 / later.examples - 1 / examples) / (1 / earlier.examples - 1 / later.examples)
        changes = np.divide(after, before, out=np.ones_like(after), where=before > 0)
        values = after * changes.clip(1 / _LARGEST_CHANGE, _LARGEST_CHANGE) ** power
        return values * (after.sum() / (values.sum() or 1))  # The trace has no bias.

    blocks = (
        replace(
            new,
            inputs=further(old.inputs, new.inputs, for_inputs),
            outputs=further(old.outputs, new.outputs, for_outputs),
        )
        for old, new in zip(earlier.blocks, later.blocks, strict=True)
    )
    return replace(later, blocks=tuple(blocks))
