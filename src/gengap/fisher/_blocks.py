"""The eigenvalues of one block of the Fisher, and the kinds of block."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

_VALUES_PER_SLICE = 2**20
# The interpolation's error is about exp(−2π times this).
_NODES_PER_E_FOLD = 6


class BlockKind(StrEnum):
    """How a parameter's block relates to the true Fisher's."""

    TRUE = "true"
    KFAC = "kfac"
    #: K-FAC in the weight that the model computes from the parameter.
    COMPUTED = "kfac of computed weight"
    #: K-FAC of which one factor keeps only its diagonal.
    DIAGONAL_FACTOR = "kfac with diagonal factor"
    TIED = "tied embedding"
    PARTIAL_TRACES = "partial traces"
    DIAGONAL = "diagonal"
    #: The true block's diagonal in the eigenvectors of K-FAC.
    EKFAC = "ekfac"
    #: Eigenvalues that fit the whole Fisher's estimated log-determinants.
    ESTIMATED = "estimated"
    #: Zero, because the forward pass never reads the parameter.
    UNUSED = "unused"
    #: From a file of format 1: K-FAC, or the true block of a normalisation.
    UNRECORDED = "unrecorded"


@dataclass(frozen=True, eq=False)
class BlockSpectrum:
    """The eigenvalues of G ⊗ A for each group: all products `outputs[g, i] · inputs[g, j]`."""

    parameter: str
    outputs: np.ndarray
    inputs: np.ndarray
    kind: BlockKind = BlockKind.KFAC

    @property
    def layer(self) -> str:
        """The module that holds the parameter, or the parameter itself if the model does."""
        return self.parameter.rpartition(".")[0] or self.parameter

    @property
    def size(self) -> int:
        return self.outputs.size * self.inputs.shape[1]

    @property
    def trace(self) -> float:
        return float(self.outputs.sum(1) @ self.inputs.sum(1))

    def eigenvalues(self) -> np.ndarray:
        return (self.outputs[:, :, None] * self.inputs[:, None, :]).ravel()

    def log_determinant(self, scale: float, trace: float) -> float:
        """ln det(I + scale · block / trace), without holding all the eigenvalues at once."""
        outputs, inputs = (values[:, values.any(0)] for values in (self.outputs, self.inputs))
        outputs = outputs / trace * scale
        if len(outputs) == 1 and outputs.size and inputs.size > _NODES_PER_E_FOLD:
            # The sum over `inputs` is a smooth function of ln `outputs`, so a polynomial through
            # a few of its values gives all the others to rounding.
            logs = np.log(outputs[0].clip(min=1e-300))
            ends = logs.min() - 1, logs.max() + 1
            if (degree := int(_NODES_PER_E_FOLD * (ends[1] - ends[0]))) < len(logs) / 2:
                curve = np.polynomial.Chebyshev.interpolate(
                    lambda x: np.log1p(np.outer(np.exp(x), inputs)).sum(1), degree, ends
                )
                return float(curve(logs).sum())
        parts = np.array_split(outputs, math.ceil(self.size / _VALUES_PER_SLICE), axis=1)
        return math.fsum(np.log1p(part[:, :, None] * inputs[:, None, :]).sum() for part in parts)


def log_determinant(blocks: Iterable[BlockSpectrum], scale: float, trace: float) -> float:
    """ln det(I + scale · F / trace) for the matrix F with these `blocks` on its diagonal."""
    return math.fsum(block.log_determinant(scale, trace) for block in blocks)
