"""Matrix products and eigenvalues.

torch has no symmetric rank-k update, which halves the cost of a Gram matrix. SciPy's BLAS has one,
but its threads and torch's spin while they wait, and slow each other down by a third when they take
turns. So large products go to BLAS while torch runs on one thread, and stay in torch otherwise.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import scipy.linalg
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from gengap._compat import onednn_linear
from gengap._onednn import repays_onednn, suits_onednn

# Smaller products gain nothing from BLAS.
_MIN_SIDE = 128
# Gram matrices take this many rows at a time: that needs few kernels, and keeps rounding small.
_ONEDNN_GRAM_ROWS = 512
_MIN_ONEDNN_GRAM_SIDE = 384
_PANEL_WIDTHS = (64, 96)
_MAX_PANELS = 16
_NUMPY_TYPES = {torch.float32: np.float32, torch.float64: np.float64}


@contextmanager
def blas_threads(take_over: bool) -> Iterator[None]:
    """Hold BLAS to as many threads as torch may use, and if `take_over`, torch to one."""
    threads, pools = torch.get_num_threads(), _blas_pools()
    separate = all(pool.get("threading_layer") == "pthreads" for pool in pools.info())
    with pools.limit(limits=threads):
        if not (take_over and separate):
            yield
            return
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Zeros that cost nothing until written, and little then: NumPy asks for huge pages."""
    if device.type == "cpu" and dtype in _NUMPY_TYPES:
        return torch.from_numpy(np.zeros(shape, _NUMPY_TYPES[dtype]))
    return torch.zeros(shape, dtype=dtype, device=device)


def matmul(left: Tensor, right: Tensor, out: Tensor) -> None:
    """Write `left @ right` to the contiguous matrix `out`. No gradient is recorded."""
    if not _suits_blas(left, max(right.shape)) or right.dtype != left.dtype:
        torch.mm(left, right, out=out)
        return
    # BLAS is column-major, so it is asked for outᵀ = rightᵀ leftᵀ.
    (a, transpose_a), (b, transpose_b) = _column_major(right), _column_major(left)
    gemm = scipy.linalg.get_blas_funcs("gemm", (a,))
    gemm(1.0, a, b, 0.0, out.numpy().T, transpose_a, transpose_b, overwrite_c=True)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, as a new tensor that is no view. No gradient is recorded."""
    if repays_onednn(inputs, weight) and not _suits_blas(inputs, max(weight.shape)):
        output = onednn_linear(inputs, weight)
    else:
        output = inputs.new_empty(*inputs.shape[:-1], len(weight))
        matmul(inputs.reshape(-1, inputs.shape[-1]), weight.T, output.view(-1, len(weight)))
    return output if bias is None else output.add_(bias)


def add_grams(rows: Tensor, out: Tensor, scale: float = 1.0) -> None:
    """Add `scale` · rowsᵀ rows to the lower triangles of `out`, in the precision of `out`.

    Args:
        rows: Shaped (groups, rows, k), or several such stacks along a leading dimension.
        out: Contiguous, and shaped (groups, k, k).
    """
    rows = rows.to(out.dtype)
    if rows.ndim == 4:
        out.add_((rows.mT @ rows).sum(0), alpha=scale)
    elif len(rows) > 1:
        out.baddbmm_(rows.mT, rows, alpha=scale)
    else:
        add_gram(rows[0], out[0], scale)


def add_gram(rows: Tensor, out: Tensor, scale: float = 1.0) -> None:
    """Add `scale` · rowsᵀ rows to the lower triangle of the contiguous matrix `out`."""
    if not rows.numel():
        return
    if _suits_blas(rows, len(out)):
        a, transpose = _column_major(rows)
        syrk = scipy.linalg.get_blas_funcs("syrk", (a,))
        syrk(scale, a, 1.0, out.numpy().T, trans=transpose, overwrite_c=True)
        return
    by_onednn = len(out) >= _MIN_ONEDNN_GRAM_SIDE and suits_onednn(rows)
    while by_onednn and len(rows) >= _ONEDNN_GRAM_ROWS:
        part, rows = rows[:_ONEDNN_GRAM_ROWS], rows[_ONEDNN_GRAM_ROWS:]
        # With a third axis, the transpose runs on all threads.
        columns = part.T[None].contiguous()[0]
        for down, across in _panels(len(out)):
            out[down, across].add_(onednn_linear(columns[down], columns[across]), alpha=scale)
    for down, across in _panels(len(out)):
        out[down, across].addmm_(rows[:, down].T, rows[:, across], alpha=scale)


def move_triangles(source: Tensor, total: Tensor, scale: float) -> None:
    """Add `scale` times the lower triangles of `source` to those of `total`, and zero them."""
    # Slices skip the upper triangle, and keep small the float64 copy that torch makes to add.
    rows = max(1, 2**17 // source[:, 0].numel())
    for start in range(0, source.shape[1], rows):
        part = (slice(None), slice(start, start + rows), slice(start + rows))
        total[part].add_(source[part], alpha=scale)
        source[part].zero_()


def gram_eigenvalues(matrices: Tensor) -> np.ndarray:
    """The eigenvalues of Gram matrices (groups, k, k) given by their lower triangles.

    Rounding leaves some below zero.
    """
    if matrices.device.type == "cpu" and len(matrices) == 1:
        # LAPACK's lower form is a fifth faster than its upper one, which pays for the transpose.
        return scipy.linalg.eigvalsh(matrices[0].numpy(), lower=True, check_finite=False)[None]
    return torch.linalg.eigvalsh(matrices).cpu().numpy()


def _panels(side: int) -> Iterator[tuple[slice, slice]]:
    """The rows and columns of rectangles that cover a lower triangle, each entry once."""
    narrow, wide = _PANEL_WIDTHS
    width = narrow if side < 4 * wide else max(wide, side // _MAX_PANELS)
    for start in range(0, side, width):
        span = slice(start, start + width)
        yield slice(start, None), span


@cache
def _blas_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _suits_blas(matrix: Tensor, side: int) -> bool:
    on_cpu = matrix.device.type == "cpu" and matrix.dtype in _NUMPY_TYPES
    return on_cpu and torch.get_num_threads() == 1 and side >= _MIN_SIDE and len(matrix) > 0


def _column_major(matrix: Tensor) -> tuple[np.ndarray, bool]:
    """An array that BLAS reads without a copy, and whether to transpose it to get matrixᵀ."""
    if matrix.T.is_contiguous():
        return matrix.detach().numpy(), True
    return matrix.detach().contiguous().numpy().T, False
