"""K-FAC's factors A and G: their running sums, and the blocks G ⊗ A."""

from ._fisher import KroneckerFactors
from ._products import blas_threads, linear, matmul, zeros
from ._sums import EMBEDDING, LINEAR, FactorKey, FactorSums
