"""K-FAC's approximation of the Fisher (Martens and Grosse 2015, arXiv:1503.05671).

The Fisher is taken to be block-diagonal, and the block of a layer's weight to be G ⊗ A:

    A = mean over the layer's input rows a of aaᵀ
    G = mean over examples of Σ ggᵀ, over the gradients g at the layer's output rows

So a block's eigenvalues are all products of one of G's and one of A's.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gengap.fisher._blocks import BlockSpectrum
from gengap.fisher._spectrum import Spectrum
from gengap.fisher.kfac._gram import Gram


@dataclass(frozen=True, eq=False)
class Factor:
    """A or G: a symmetric k×k matrix for each group of channels."""

    _sum: Gram = field(repr=False)
    _count: int

    def dense(self) -> Tensor:
        """The matrices, shaped (groups, k, k), in float64."""
        mean = self._sum.total() / self._count
        return mean.diag_embed() if mean.ndim == 2 else mean.tril() + mean.tril(-1).mT

    @cached_property
    def eigenvalues(self) -> np.ndarray:
        """Shaped (groups, k), in no particular order."""
        return self._sum.eigenvalues() / self._count


@dataclass(frozen=True, eq=False)
class KroneckerBlock:
    """The Fisher's block for one parameter, or for the query, key or value in a packed one.

    Attributes:
        outputs: G.
        inputs: A; None where the block is G alone, as for a bias.
        transposed: Whether the weight is stored as (inputs, outputs), so that the block is A ⊗ G.
    """

    parameter: str
    outputs: Factor
    inputs: Factor | None = None
    transposed: bool = False

    @property
    def size(self) -> int:
        columns = self.inputs._sum.shape[1] if self.inputs else 1
        return math.prod(self.outputs._sum.shape[:2]) * columns

    def dense(self) -> Tensor:
        """The block, with rows and columns in the order of the flattened parameter."""
        if self.inputs is None:
            return torch.block_diag(*self.outputs.dense())
        sides = self.outputs.dense().contiguous(), self.inputs.dense().contiguous()
        return torch.block_diag(*map(torch.kron, *(sides[::-1] if self.transposed else sides)))

    def spectrum(self) -> BlockSpectrum:
        outputs = self.outputs.eigenvalues
        inputs = self.inputs.eigenvalues if self.inputs else np.ones((len(outputs), 1))
        return BlockSpectrum(self.parameter, outputs, inputs)


@dataclass(frozen=True, eq=False)
class KroneckerFactors:
    """A model's K-FAC Fisher. `blocks` follow the order of its measured parameters."""

    blocks: tuple[KroneckerBlock, ...]
    #: How the Fisher was measured: a spectrum that still lacks its eigenvalues.
    _about: Spectrum = field(repr=False)

    def dense(self) -> Tensor:
        """The whole d×d matrix, in float64. It takes 8d² bytes."""
        return torch.block_diag(*(block.dense() for block in self.blocks))

    def spectrum(self) -> Spectrum:
        """The eigenvalues, from those of the factors."""
        return replace(self._about, _blocks=tuple(block.spectrum() for block in self.blocks))
