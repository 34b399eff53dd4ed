"""K-FAC's factors A and G: their running sums, and the blocks G ⊗ A."""

from ._factors import Factor
from ._fisher import KroneckerFactors
from ._gram import Gram
from ._products import add_gram, blas_threads, gram_eigenvalues, linear, matmul, zeros
from ._sums import EMBEDDING, LINEAR, FactorKey, FactorSums
