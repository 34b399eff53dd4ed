"""K-FAC's factors A and G: their running sums, and the blocks G ⊗ A."""

from ._factors import KroneckerFactors
from ._products import blas_threads, matmul, zeros
from ._sums import FactorKey, FactorSums
