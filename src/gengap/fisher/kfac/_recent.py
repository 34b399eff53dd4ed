"""The latest products of a Gram matrix, summed in the model's precision."""

from torch import Tensor

from gengap.fisher.kfac._products import (
    add_gram,
    add_gram_in_halves,
    move_triangles,
    panels,
    suits_halves,
    zeros,
)


class RecentSum:
    """Σ xxᵀ, shaped (groups, k, k), over the rows that were added since the last `move_to`."""

    def __init__(self, shape: tuple[int, ...], like: Tensor) -> None:
        self.additions = 0
        self._shape, self._dtype, self._device = shape, like.dtype, like.device
        self._squares: Tensor | None = None
        self._halves: list[Tensor] = []

    def add(self, rows: Tensor) -> None:
        """Add rows shaped (groups, rows, k), or several such stacks along a leading dimension."""
        self.additions += 1
        rows = rows.to(self._dtype)
        if rows.ndim == 4:
            self._whole().add_((rows.mT @ rows).sum(0))
        elif len(rows) > 1:
            self._whole().baddbmm_(rows.mT, rows)
        elif suits_halves(rows[0]):
            add_gram_in_halves(rows[0], self._in_halves())
        else:
            add_gram(rows[0], self._whole()[0])

    def move_to(self, total: Tensor, scale: float) -> None:
        """Add `scale` times the sum to the lower triangles of `total`, and start again."""
        if not self.additions:
            return
        self.additions = 0
        if self._squares is not None:
            move_triangles(self._squares, total, scale)
        for (down, across), sums in zip(panels(self._shape[1]), self._halves, strict=False):
            total[0, down, across].add_(sums.sum(0), alpha=scale)
            sums.zero_()

    def _whole(self) -> Tensor:
        if self._squares is None:
            self._squares = zeros(self._shape, self._dtype, self._device)
        return self._squares

    def _in_halves(self) -> list[Tensor]:
        if not self._halves:
            entries = range(self._shape[1])
            shapes = [(2, len(entries[i]), len(entries[j])) for i, j in panels(len(entries))]
            self._halves = [zeros(shape, self._dtype, self._device) for shape in shapes]
        return self._halves
