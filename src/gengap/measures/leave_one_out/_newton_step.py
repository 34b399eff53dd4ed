"""How far each example's outputs move when one Newton step removes it from the training set."""

import math
from collections.abc import Callable

import torch
from scipy.optimize import brentq
from torch import Tensor

from gengap._errors import GengapError
from gengap.fisher.kfac import add_gram
from gengap.measures.leave_one_out._gradients import Gradients

# Up to this side a matrix is solved in float64, which unscaled features need.
_SMALL_SIDE = 512
# Curvatures are divided by, so they are raised to this share of the largest. An example with the
# largest residual, which is wrong with certainty, would still drown the others in rounding.
_LEAST_CURVATURE, _LEAST_IF_WRONG = 1e-8, 1e-3
# The examples that together hold this share of F's trace are left out, and stay where they are.
# Those are most examples of a fitted network.
_NEGLIGIBLE = 1e-5
# A sketch stands for the whole gradients while the effective parameters fill this share of it.
_MOST_FILLED = 0.6


class SketchTooSmallError(Exception):
    """The network has more effective parameters than the projected gradients can hold."""


class NewtonStep:
    """The Fisher F = Σ wᵢxᵢxᵢᵀ of the `gradients`' rows x and curvatures w, across all layers.

    With one output for each example, that is the Fisher itself. With several, each example's whole
    trace is put on its own gradient, which takes one backward pass and not one for each output.

    A random projection acts as a further penalty. So the *ridge* that is added to F is smaller than
    the prior's *precision* δ that it stands for. Without a projection the two are the same.

    Args:
        gradients: Those of all training examples.
        num_parameters: The length of a gradient before it was projected.

    Raises:
        GengapError: If F is zero.
    """

    def __init__(self, gradients: Gradients, num_parameters: int) -> None:
        wrongness = (gradients.residuals / gradients.residuals.max()).nan_to_num(0).square()
        least = (_LEAST_IF_WRONG * wrongness).clamp_min(_LEAST_CURVATURE)
        weights = gradients.curvatures.maximum(least * gradients.curvatures.max())
        traces, order = (weights * gradients.rows.norm(dim=1).double().square()).sort()
        self._is_used = torch.ones_like(order, dtype=torch.bool)
        self._is_used[order[traces.cumsum(0) < _NEGLIGIBLE * traces.sum()]] = False
        self._weights = weights = weights[self._is_used]
        self._residuals = gradients.residuals[self._is_used]
        self._changes = gradients.changes[self._is_used]
        count, size = len(weights), gradients.rows.shape[1]
        dtype = torch.float64 if min(count, size) <= _SMALL_SIDE else gradients.rows.dtype
        # The weights of a fitted network are tiny, and their products would underflow.
        unit = float(weights.max())
        rows = gradients.rows[self._is_used].to(dtype).mul_((weights / unit).sqrt()[:, None])
        if not 0 < rows.norm() < math.inf:
            raise GengapError(
                "The Fisher is zero or not finite, so there is no Newton step. Look for dead "
                "units, logits that make every prediction certain, or a loss with no curvature."
            )
        # F has the same eigenvalues as the Gram matrix of the rows, and the smaller one is solved.
        matrix = rows.new_zeros(min(count, size), min(count, size))
        add_gram(rows.T if count <= size else rows, matrix)
        values, vectors = torch.linalg.eigh(matrix)
        values = values.clamp_min(rounding := torch.finfo(dtype).eps * float(values[-1]))
        #: The eigenvectors of the Gram matrix, as columns.
        self._vectors = vectors if count <= size else (rows @ vectors).div_(values.sqrt())
        self._values, self._rounding = values.double() * unit, rounding * unit
        self._size, self._num_parameters = size, num_parameters
        self._is_sketch = size < num_parameters

    def effective_parameters(self, ridge: float) -> float:
        """Σ λ / (λ + ridge), over F's eigenvalues λ."""
        return float(self._fitted(ridge).sum())

    def precision(self, ridge: float) -> float:
        """The δ that `ridge` stands for."""
        used = self.effective_parameters(ridge) if self._is_sketch else 0
        return ridge * (1 - used / self._num_parameters) / (1 - used / self._size)

    def distances(self, ridge: float) -> Tensor:
        """xᵢᵀ(F − wᵢxᵢxᵢᵀ + ridge)⁻¹xᵢ for each example i, by the Sherman-Morrison formula."""
        leverages = (self._vectors.square() @ self._fitted(ridge).to(self._vectors)).double()
        rest = (1 - leverages).clamp_min(torch.finfo(self._vectors.dtype).eps)
        distances = leverages.new_zeros(len(self._is_used))
        return distances.masked_scatter_(self._is_used, leverages / rest / self._weights)

    def ridge_for(self, precision: float) -> float:
        """The inverse of `precision`. It raises as `implied_ridge` does."""
        return self._root(lambda ridge: precision - self.precision(ridge))

    def implied_ridge(self) -> float:
        """The ridge with which the linearised network fits the examples as well as the real one.

        This is Morozov's discrepancy principle. Near the present outputs the loss is a weighted
        sum of squares, so a fit from the start weights is a ridge regression. At a minimum of the
        loss plus δ‖θ‖²/2 it leaves the network's own residuals, and this finds that δ. For any
        other network it finds the penalty that early stopping and noise have amounted to.

        Raises:
            SketchTooSmallError: If the sketch cannot stand for so low a ridge.
        """
        roots = self._weights.sqrt()
        residuals = self._residuals / roots
        targets = self._changes * roots - residuals
        total, length = float(targets.square().sum()), float(targets.norm()) or 1
        parts = ((targets / length).to(self._vectors) @ self._vectors).double().square() * length**2

        def excess(ridge: float) -> float:
            # The fit's squared residuals are the derivative of (its minimum / δ) in 1/δ. A
            # projection keeps that minimum, but adds noise to the residuals themselves.
            ridges = ridge * 0.999, ridge / 0.999
            low, high = (float(total - parts @ self._fitted(x)) for x in ridges)
            lower, higher = map(self.precision, ridges)
            squares = (low * higher - high * lower) / (higher - lower)
            return float(residuals.square().sum()) - squares

        return self._root(excess)

    def _root(self, excess: Callable[[float], float]) -> float:
        """The ridge at which the falling `excess` is zero, or the nearer end of the range."""

        def between(low: float, high: float, function: Callable[[float], float]) -> float:
            ends = math.log(low), math.log(high)
            return math.exp(brentq(lambda x: function(math.exp(x)), *ends))

        low, high = self._rounding, 1e3 * float(self._values.sum())
        most = _MOST_FILLED * self._size if self._is_sketch else math.inf
        if may_overflow := self.effective_parameters(low) > most:
            low = between(low, high, lambda ridge: self.effective_parameters(ridge) - most)
        if excess(low) <= 0:
            if may_overflow:
                raise SketchTooSmallError
            return low
        return high if excess(high) >= 0 else between(low, high, excess)

    def _fitted(self, ridge: float) -> Tensor:
        return self._values / (self._values + ridge)
