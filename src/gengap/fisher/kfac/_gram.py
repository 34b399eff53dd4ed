"""A running sum of outer products."""

from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from gengap._errors import GengapError
from gengap.fisher.kfac._products import (
    add_gram,
    add_grams,
    gram_eigenvalues,
    move_triangles,
    zeros,
)
from gengap.fisher.kfac._rounding import RoundingGuard, are_safe

# float32 products are summed this many times, then moved into the float64 total.
_ADDITIONS_PER_FLUSH = 16
# A product reads and writes the whole sum, so a few rows wait until there are this many.
_ROWS_PER_PRODUCT = 512
# Products this cheap are always formed in float64.
_CHEAP_MULTIPLICATIONS = 2**20
# Smaller matrices are always solved in float64, which takes them no time to speak of.
_LEAST_SIDE_FOR_FLOAT32 = 512


class Gram:
    """Σ scale · xxᵀ over the rows x that are added, for each of several groups.

    `shape` is (groups, k, k), or (groups, k) for a sum of which only the diagonal is kept. While
    there are fewer than k rows they are kept as they are, and the eigenvalues come from the
    smaller matrix XXᵀ.
    """

    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        self.shape = shape
        self.num_rows = 0
        self._device = device
        self._held: list[tuple[Tensor, float]] = []
        self._num_held = 0
        self._total: Tensor | None = None
        self._guard = RoundingGuard(shape[1])
        #: The float32 products since the last flush, their number, and the scale of them all.
        self._recent: Tensor | None = None
        self._recent_additions, self._recent_scale = 0, 1.0
        self._kernel_blocks: Tensor | None = None

    @property
    def is_diagonal(self) -> bool:
        return len(self.shape) == 2

    def add_rows(self, rows: Tensor, scale: float = 1.0) -> None:
        """Add rows shaped (groups, rows, k), or several such stacks along a leading dimension."""
        groups, size = self.shape[:2]
        count = rows.numel() // (groups * size)
        if not count:
            return
        self.num_rows += count
        if self.is_diagonal:
            squares = torch.linalg.vecdot(rows, rows, dim=-2).view(-1, groups, size)
            self.total().add_(squares.sum(0), alpha=scale)
            return
        is_unformed = self._total is None and self.num_rows < size
        if groups == 1 and (is_unformed or count < min(size, _ROWS_PER_PRODUCT)):
            self._held.append((rows.reshape(-1, size).clone(), scale))
            self._num_held += count
            if not is_unformed and (self._total is None or self._num_held >= _ROWS_PER_PRODUCT):
                self._release()
        else:
            if self._total is None:
                self._release()
            self._multiply(rows, scale)

    def add_sum(self, total: Tensor, num_rows: int, scale: float = 1.0) -> None:
        """Add a sum over `num_rows` rows that was formed elsewhere."""
        self.num_rows += num_rows
        self.total().add_(total.reshape(self.shape), alpha=scale)

    def precision_for(self, values: Tensor, num_rows: int, weight: float) -> torch.dtype:
        """The type in which to multiply `num_rows` rows whose trace is `weight` · ‖`values`‖²."""
        if values.dtype == torch.float32:
            # In the order of memory, the values need no copy and their product is fastest.
            flat = values.permute(*np.argsort(values.stride())[::-1].tolist()).flatten()
            trace = weight * float(flat @ flat)
            if self._guard.allows_float32(num_rows, trace, self.total):
                return torch.float32
        return torch.float64

    def kernel_blocks(self, kernel: int, num_rows: int) -> Tensor:
        """Where to add a sum over `num_rows` patches: upper blocks of (kernel, kernel, C, C)."""
        self.num_rows += num_rows
        self._release()
        if self._kernel_blocks is None:
            channels = self.shape[1] // kernel
            shape = (kernel, kernel, channels, channels)
            self._kernel_blocks = zeros(shape, torch.float64, self._device)
        return self._kernel_blocks

    def total(self) -> Tensor:
        """The float64 sum itself. Only the lower triangles are valid."""
        self._release()
        total = self._flush()
        if (blocks := self._kernel_blocks) is not None:
            self._kernel_blocks = None
            upper, lower = torch.triu_indices(len(blocks), len(blocks), 1, device=self._device)
            blocks[lower, upper] = blocks[upper, lower].mT
            blocks = blocks.permute(2, 0, 3, 1)
            total.view(blocks.shape).add_(blocks)
        return total

    def diagonal(self) -> Tensor:
        """The diagonals of the sum, shaped (groups, k)."""
        return self.total() if self.is_diagonal else self.total().diagonal(dim1=1, dim2=2)

    def eigenvalues(self) -> np.ndarray:
        """The eigenvalues of the sum, shaped (groups, k), in no particular order, as rounded."""
        if self._total is None and self._held:
            rows = torch.cat([held.double() * scale**0.5 for held, scale in self._held])
            rows = rows[:, (rows != 0).any(0)]
            tall = rows if len(rows) > rows.shape[1] else rows.T
            matrices = rows.new_zeros(1, tall.shape[1], tall.shape[1])
            add_gram(tall, matrices[0])
        else:
            matrices = self.total()
        diagonals = matrices if self.is_diagonal else matrices.diagonal(dim1=1, dim2=2)
        if not torch.isfinite(diagonals).all():
            raise GengapError(
                "The model's activations or gradients are NaN or overflow. Check the inputs and "
                "any attention mask that hides a whole row, or measure model.double()."
            )
        if self.is_diagonal:
            return diagonals.cpu().numpy()
        if len(matrices) == 1 and not (live := diagonals[0] > 0).all():
            # Dead units and kernel entries that only meet padding add nothing but zeros.
            kept = live.nonzero()
            matrices = matrices[:, kept, kept.T]
        values = self._solve(matrices) if matrices.numel() else np.zeros((1, 0))
        return np.pad(values, ((0, 0), (self.shape[1] - values.shape[1], 0)))

    def _solve(self, matrices: Tensor) -> np.ndarray:
        """In float32 if the sum was formed so, and its eigenvalues then prove safe."""
        if self._guard.trusts_float32 and matrices.shape[1] >= _LEAST_SIDE_FOR_FLOAT32:
            unit = float(matrices.diagonal(dim1=1, dim2=2).max())
            values = gram_eigenvalues((matrices / unit).float()).astype(np.float64)
            if are_safe(values):
                return values * unit
        return gram_eigenvalues(matrices)

    def _release(self) -> None:
        if self._total is None:
            self._total = zeros(self.shape, torch.float64, self._device)
        held, self._held, self._num_held = self._held, [], 0
        for scale, pieces in groupby(held, key=lambda piece: piece[1]):
            self._multiply(torch.cat([rows for rows, _ in pieces])[None], scale)

    def _multiply(self, rows: Tensor, scale: float) -> None:
        groups, size = self.shape[:2]
        is_cheap = rows.numel() * size <= _CHEAP_MULTIPLICATIONS
        count = rows.numel() // (groups * size)
        if is_cheap or self.precision_for(rows, count, scale) == torch.float64:
            assert self._total is not None
            add_grams(rows, self._total, scale)
            return
        if scale != self._recent_scale or self._recent_additions == _ADDITIONS_PER_FLUSH:
            self._flush()
        if self._recent is None:
            self._recent = zeros(self.shape, torch.float32, self._device)
        add_grams(rows, self._recent)
        self._recent_additions, self._recent_scale = self._recent_additions + 1, scale

    def _flush(self) -> Tensor:
        assert self._total is not None
        if self._recent is not None and self._recent_additions:
            move_triangles(self._recent, self._total, self._recent_scale)
            self._recent_additions = 0
        return self._total
