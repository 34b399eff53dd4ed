"""EKFAC (George et al. 2018, arXiv:1806.03884): the Fisher's diagonal in K-FAC's eigenvectors.

It has the Fisher's trace. By Hadamard's inequality its determinant, and with it the effective
dimension, is an upper limit of the Fisher's.
"""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from gengap.bounds import kappa
from gengap.fisher._blocks import BlockKind, BlockSpectrum
from gengap.fisher._measurement import Measurement
from gengap.fisher._spectrum import Spectrum
from gengap.fisher._uncertainty import SIZES_FOR_ERRORS, Errors
from gengap.fisher.backends.native import BlockGradients, Gradients
from gengap.fisher.kfac import Factor, KroneckerFactors

# An eigenvalue is a mean of squares over the directions, and its logarithm is too low by about
# 4 / directions. An effective dimension is then too low by at most half of that share.
_SHORTFALL_PER_DIRECTION = 2
_LEAST_DIRECTIONS = 800
# Scaling the Fisher by 1% moves its log-determinant by about this many percent, or by less.
_SENSITIVITY = 1 / 3


@dataclass(frozen=True)
class _Basis:
    """One block's eigenvectors, for its rows and its columns. None stands for the identity."""

    shape: tuple[int, int, int]
    rows: Tensor | None
    columns: Tensor | None

    def rotate(self, matrices: Tensor, back: bool = False) -> Tensor:
        if self.rows is not None:
            matrices = (self.rows if back else self.rows.mT) @ matrices
        if self.columns is not None:
            matrices = matrices @ (self.columns.mT if back else self.columns)
        return matrices

    def squares(self, gradients: Gradients) -> tuple[Tensor, Tensor]:
        """The sum of the rotated `gradients`' squares, and each gradient's squared length."""
        _, rows, columns = self.shape
        if gradients.left.shape[2] * (rows**2 + columns**2) <= rows * columns * (rows + columns):
            # With few terms, it is cheaper to rotate them than their sum.
            sides = (gradients.left, self.rows), (gradients.right, self.columns)
            left, right = (
                x if u is None else torch.einsum("egti,gij->egtj", x, u) for x, u in sides
            )
            if gradients.has_one_term:
                left, right = (x[:, :, 0].square().transpose(0, 1) for x in (left, right))
                return left.mT @ right, (left.sum(2) * right.sum(2)).sum(0)
            rotated = (part.matrices() for part in Gradients(left, right).slices())
        else:
            rotated = (self.rotate(part.matrices()) for part in gradients.slices())
        total, lengths = gradients.left.new_zeros(self.shape), []
        for matrices in rotated:
            total += matrices.square_().sum(0)
            lengths.append(matrices.sum((1, 2, 3)))
        return total, torch.cat(lengths)


class Ekfac:
    """The eigenvectors of `factors`, and the Fisher's diagonal in them from a second pass.

    Attributes:
        diagonals: For each block, shaped (groups, rows, columns), in float64.
        error_of_trace: The relative error of an effective dimension that comes from the noise in
            their sum, if the directions were sampled.
    """

    def __init__(self, measurement: Measurement, factors: KroneckerFactors) -> None:
        network, ranks = measurement.network, measurement.ranks
        self.blocks = {(block.parameter, block.part): block for block in factors.blocks}
        # One rank solves for all, since another processor might choose other eigenvectors.
        solved = ranks.on_first(lambda: _eigenvectors(factors, network.dtype))
        self._bases = {
            key: _Basis(shape, *(u if u is None else u.to(network.device) for u in vectors))
            for key, (shape, *vectors) in zip(self.blocks, solved, strict=True)
        }
        self.diagonals = {
            key: torch.zeros(basis.shape, dtype=torch.float64, device=network.device)
            for key, basis in self._bases.items()
        }
        self._fourth_moment = 0.0
        self._read(measurement, factors.about)

    def _read(self, measurement: Measurement, about: Spectrum) -> None:
        fisher, draws, ranks = about.fisher, about.draws, measurement.ranks
        if fisher == "mc" and not about.sampled_vectors:
            fisher = "exact"
        elif fisher == "mc" and measurement.options.draws is None:
            draws = max(draws, math.ceil(_LEAST_DIRECTIONS / about.num_examples))
        measurement.choose.start(fisher, draws)
        measurement.show_progress("EKFAC", about.num_examples // ranks.count)
        measurement.add(measurement.examples.again(), self._add)
        self.tally = tally = measurement.tally()
        for diagonal in self.diagonals.values():
            ranks.sum_in_place(diagonal).div_(tally.examples)
        self.trace = math.fsum(float(diagonal.sum()) for diagonal in self.diagonals.values())
        self.error_of_trace = 0.0
        if tally.sampled_batches and self.trace > 0:
            spread = (
                sum(ranks.gather(lambda: self._fourth_moment)) / (self.trace * tally.examples) ** 2
            )
            self.error_of_trace = _SENSITIVITY * math.sqrt(max(0, spread - 1 / tally.directions))

    def _add(self, gradients: BlockGradients, scale: float) -> None:
        lengths = []
        for key in filter(gradients.__contains__, self._bases):
            squares, of_block = self._bases[key].squares(gradients[key])
            self.diagonals[key].add_(squares, alpha=scale)
            lengths.append(of_block.double() * scale)
        if lengths:
            self._fourth_moment += float(torch.stack(lengths).sum(0).square().sum())

    def eigenvalues(self) -> Tensor:
        """All of them, in the order in which `rotate` gives a vector's coordinates."""
        return torch.cat([diagonal.flatten() for diagonal in self.diagonals.values()])

    def rotate(self, vector: Tensor, back: bool = False) -> Tensor:
        """A `vector` of the parameters in the eigenvectors' coordinates, or the other way."""
        parts = vector.split([block.size for block in self.blocks.values()])
        pairs = zip(self._bases.values(), parts, strict=True)
        return torch.cat([basis.rotate(x.view(basis.shape), back).flatten() for basis, x in pairs])


def ekfac_spectrum(measurement: Measurement, factors: KroneckerFactors) -> Spectrum:
    """The spectrum of EKFAC, after the pass that gave the K-FAC `factors`."""
    ekfac = Ekfac(measurement, factors)
    blocks = tuple(
        BlockSpectrum(
            block.parameter,
            ekfac.diagonals[key].reshape(1, -1).cpu().numpy(),
            np.ones((1, 1)),
            block.kind if block.kind in (BlockKind.TRUE, BlockKind.UNUSED) else BlockKind.EKFAC,
        )
        for key, block in ekfac.blocks.items()
    )
    own_error = 0.0
    if ekfac.tally.sampled_batches or measurement.examples.chosen is not None:
        own_error = _SHORTFALL_PER_DIRECTION / ekfac.tally.directions + ekfac.error_of_trace
    kfac = measurement.ranks.on_first(factors.spectrum)
    errors = tuple(_errors_of(kfac, n, own_error) for n in SIZES_FOR_ERRORS) if kfac.trace else ()
    return replace(kfac, _blocks=blocks, curvature="ekfac", _stages=(), _errors=errors)


def _errors_of(kfac: Spectrum, n: int, own_error: float) -> Errors:
    """Too few rows cost EKFAC the same rank as K-FAC, so it takes over K-FAC's relative errors."""
    resolution = kappa(n, 1)
    value = kfac.log_determinant(resolution, kfac.trace) / math.log(resolution)
    uncertainty, drift = kfac.uncertainty(n), kfac.drift(n)
    return Errors(
        resolution,
        None if uncertainty is None else uncertainty / value + own_error,
        None if drift is None else drift / value,
    )


def _eigenvectors(
    factors: KroneckerFactors, dtype: torch.dtype
) -> list[tuple[tuple[int, int, int], Tensor | None, Tensor | None]]:
    """For each block, its shape and the eigenvectors for its rows and columns, on the CPU."""

    @cache  # A weight and its bias share their G.
    def solve(factor: Factor | None) -> Tensor | None:
        if factor is None or factor.is_diagonal:
            return None
        return torch.linalg.eigh(factor.dense())[1].to("cpu", dtype)

    found = []
    for block in factors.blocks:
        rows, columns = block.sides
        groups, size = rows.shape
        shape = groups, size, block.size // rows.size
        found.append((shape, solve(rows), solve(columns)))
    return found
