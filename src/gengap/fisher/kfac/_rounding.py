"""Deciding whether a factor may be summed in float32.

A float32 product leaves errors of about 10⁻⁷ of its entries. Where a factor has eigenvalues below
that, as one of low rank does, the errors take their place and the effective dimension counts them.
float64 takes twice as long. So each factor starts in float64, and changes to float32 once its sum
shows that it has hardly any such eigenvalues. Adding rows can only raise them.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

# Eigenvalues above this, for each unit of a row's length, are several times float32's errors.
_SAFE_EIGENVALUE = 1e-6
# The same for an eigensolver in float32, whose errors are larger than those of a product.
_SAFE_IN_SOLVER = 2e-6
# About half of the unsafe eigenvalues round to positive values, in each of a block's two factors.
# So this share also limits the error of the effective dimension, whatever n is.
_MOST_UNSAFE = 0.01
# The errors grow with the sum, so a check holds only until the trace has grown by this factor.
_TRUSTED_GROWTH = 16
# With fewer rows than this for each column, any factor still has very small eigenvalues.
_LEAST_ROWS_PER_COLUMN = 1.5


class RoundingGuard:
    """Chooses the precision of each product that is added to one k×k factor."""

    def __init__(self, side: int) -> None:
        self._trace = self._trusted_trace = 0.0
        self._rows, self._rows_at_next_check = 0, _LEAST_ROWS_PER_COLUMN * side

    def allows_float32(self, rows: int, trace: float, total: Callable[[], Tensor]) -> bool:
        """Whether `rows` more rows, which add `trace` to the sum, may be multiplied in float32.

        `total` returns the lower triangles of the sum so far, shaped (groups, k, k).
        """
        if self._trace + trace > self._trusted_trace and self._rows >= self._rows_at_next_check:
            self._rows_at_next_check = 2 * self._rows
            if _is_well_conditioned(total()):
                self._trusted_trace = _TRUSTED_GROWTH * self._trace
        self._trace += trace
        self._rows += rows
        return self.trusts_float32

    @property
    def trusts_float32(self) -> bool:
        """Whether the last check has passed, and still holds."""
        return 0 < self._trace <= self._trusted_trace


def are_safe(eigenvalues: np.ndarray) -> bool:
    """Whether nearly all `eigenvalues`, from a solver in float32, lie safely above its errors."""
    row_length = np.sqrt(np.square(eigenvalues).mean(-1, keepdims=True))
    return bool((eigenvalues < _SAFE_IN_SOLVER * row_length).mean() <= _MOST_UNSAFE / 2)


def _is_well_conditioned(triangles: Tensor) -> bool:
    """Whether nearly all eigenvalues lie safely above the rounding errors of float32.

    An entry's error is relative to its row and column, so the matrices are first scaled to a
    diagonal of ones. Dead units have rows of exact zeros, which no rounding changes.
    """
    triangles = triangles.cpu()
    diagonals = triangles.diagonal(dim1=1, dim2=2)
    if not diagonals.isfinite().all():
        return False
    scales = diagonals.where(diagonals > 0, torch.inf).rsqrt()
    scaled = (triangles * scales[:, None]).float().mul_(scales[..., None].float()).tril_()
    squares = torch.stack([matrix @ matrix for matrix in scaled.flatten(1)])
    row_lengths = (2 * squares / scaled.shape[1] - 1).clamp_min(1).sqrt()
    scaled.diagonal(dim1=1, dim2=2).copy_(1 - _SAFE_EIGENVALUE * row_lengths[:, None])
    return _count_negative_eigenvalues(scaled) <= _MOST_UNSAFE * int(diagonals.count_nonzero())


def _count_negative_eigenvalues(triangles: Tensor) -> int:
    """By Sylvester's law of inertia, from an LDLᵀ factorisation: a tenth of an eigensolver's time.

    LAPACK marks both rows of each 2×2 block of D, and such a block has one negative eigenvalue.
    """
    factors, pivots, _ = torch.linalg.ldl_factor_ex(triangles)
    in_pairs = pivots < 0
    return int((factors.diagonal(dim1=1, dim2=2)[~in_pairs] < 0).sum() + in_pairs.sum() // 2)
