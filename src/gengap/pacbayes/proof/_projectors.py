"""Random bases B, as maps from coordinates (..., k) to changes of the weights (..., D)."""

import math

import torch
import torch.nn.functional as F
from scipy.linalg import helmert
from torch import Tensor, nn

from gengap._errors import GengapError
from gengap._seeds import stable_generator
from gengap.pacbayes.coding import Projector

_LARGEST_DENSE_BASIS = 2**28


def make_projector(kind: Projector, size: int, k: int | None, seed: int) -> nn.Module:
    """B for `size` weights; the identity if `k` is None."""
    if k is None:
        return nn.Identity()
    if not 1 <= k <= size:
        raise GengapError(
            f"k is {k}, but the network has {size:,} weights. Choose k from 1 to {size}, or "
            "leave it empty (None, null) to use every weight."
        )
    if kind not in ("dense", "kronecker"):
        raise GengapError(f"There is no projector {kind!r}. Choose dense or kronecker.")
    return (DenseProjector if kind == "dense" else KroneckerProjector)(size, k, seed)


class DenseProjector(nn.Module):
    """A uniformly random orthonormal basis. It takes 4·D·k bytes."""

    rows: Tensor

    def __init__(self, size: int, k: int, seed: int) -> None:
        super().__init__()
        if size * k > _LARGEST_DENSE_BASIS:
            raise GengapError(
                f"A dense basis of {size:,}×{k:,} takes {size * k * 20 / 1e9:.0f} GB to build. "
                "Choose the projector kronecker."
            )
        self.register_buffer("rows", _orthonormal_rows(k, size, seed, "dense"))

    def forward(self, coordinates: Tensor) -> Tensor:
        return coordinates @ self.rows


class KroneckerProjector(nn.Module):
    """The Kronecker product of two orthonormal bases, with shuffled rows. Memory is O(D + k).

    Each factor is about √D×√k. The product is cut to D×k, which drops fewer than √D rows, so its
    columns are orthonormal only up to about 1/√D.
    """

    left: Tensor
    right: Tensor
    order: Tensor

    def __init__(self, size: int, k: int, seed: int) -> None:
        super().__init__()
        height, rows = math.isqrt(size - 1) + 1, math.isqrt(k - 1) + 1
        columns = math.ceil(k / rows)
        width = max(columns, math.ceil(size / height))
        self.register_buffer("left", _orthonormal_rows(rows, height, seed, "left").T)
        self.register_buffer("right", _orthonormal_rows(columns, width, seed, "right"))
        # Unshuffled, a small layer would lie in one row and see only √k of the coordinates.
        order = stable_generator(seed, "basis", "order").permutation(height * width)[:size]
        self.register_buffer("order", torch.from_numpy(order))

    def forward(self, coordinates: Tensor) -> Tensor:
        rows, columns = self.left.shape[1], len(self.right)
        padded = F.pad(coordinates, (0, rows * columns - coordinates.shape[-1]))
        product = (self.left @ padded.unflatten(-1, (rows, columns)) @ self.right).flatten(-2)
        return product.gather(-1, self.order.expand(*product.shape[:-1], -1))


class ContrastProjector(nn.Module):
    """The C×F matrices whose rows add up to 0, in Helmert's basis.

    What all rows of a linear head share moves every score alike, so it need not be paid for.
    """

    contrasts: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("contrasts", torch.from_numpy(helmert(classes)).float())

    def forward(self, coordinates: Tensor) -> Tensor:
        rows = coordinates.unflatten(-1, (len(self.contrasts), -1))
        return (self.contrasts.T @ rows).flatten(-2)


def _orthonormal_rows(count: int, size: int, seed: int, name: str) -> Tensor:
    # In float32 the QR would depend on the thread count, and its signs depend on the library.
    gaussian = stable_generator(seed, "basis", name).standard_normal((count, size))
    basis, triangle = torch.linalg.qr(torch.from_numpy(gaussian).T)
    return basis.mul_(triangle.diagonal().sign()).T.float().contiguous()
