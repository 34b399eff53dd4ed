"""Matrix products and eigenvalues, on the CPU through SciPy's BLAS and LAPACK.

torch has no symmetric rank-k update, which halves the cost of a Gram matrix. Large general
products go to the same library, because two thread pools that take turns slow each other down.
"""

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

# Smaller products do not repay the change of thread pool.
_MIN_SIDE = 256


def matmul(left: Tensor, right: Tensor, out: Tensor) -> None:
    """Write `left @ right` to the contiguous matrix `out`. No gradient is recorded."""
    if not _suits_blas(left, min(right.shape)) or right.dtype != left.dtype:
        torch.mm(left, right, out=out)
        return
    # BLAS is column-major, so it is asked for outᵀ = rightᵀ leftᵀ.
    (a, transpose_a), (b, transpose_b) = _column_major(right), _column_major(left)
    gemm = scipy.linalg.get_blas_funcs("gemm", (a,))
    gemm(1.0, a, b, 0.0, out.numpy().T, transpose_a, transpose_b, overwrite_c=True)


def add_gram(rows: Tensor, out: Tensor) -> None:
    """Add rowsᵀ rows to the lower triangle of the contiguous matrix `out`."""
    if not _suits_blas(rows, len(out)):
        out.addmm_(rows.T, rows)
        return
    a, transpose = _column_major(rows)
    syrk = scipy.linalg.get_blas_funcs("syrk", (a,))
    syrk(1.0, a, 1.0, out.numpy().T, trans=transpose, overwrite_c=True)


def gram_eigenvalues(matrices: Tensor) -> np.ndarray:
    """The eigenvalues of Gram matrices (groups, k, k) given by their lower triangles."""
    if matrices.device.type == "cpu" and len(matrices) == 1:
        values = scipy.linalg.eigvalsh(matrices[0].numpy().T, lower=False, check_finite=False)[None]
    else:
        values = torch.linalg.eigvalsh(matrices).cpu().numpy()
    # Anything below zero is rounding noise.
    return values.clip(min=0)


def _suits_blas(matrix: Tensor, side: int) -> bool:
    on_cpu = matrix.device.type == "cpu" and matrix.dtype in (torch.float32, torch.float64)
    return on_cpu and side >= _MIN_SIDE and len(matrix) > 0


def _column_major(matrix: Tensor) -> tuple[np.ndarray, bool]:
    """An array that BLAS reads without a copy, and whether to transpose it to get matrixᵀ."""
    if matrix.T.is_contiguous():
        return matrix.detach().numpy(), True
    return matrix.detach().contiguous().numpy().T, False
