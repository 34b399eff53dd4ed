"""Theorems 4.1 and C.1 of Abbas, Sutter, Figalli and Woerner (arXiv:2112.04807).

Both have the form P(sup |R − Rₙ| ≥ gap) ≤ right-hand side, with the supremum over the ε-ball. Their
constants are unknown for real networks, so the results are illustrations and never certificates.
"""

import math
from dataclasses import dataclass
from numbers import Real

from gengap._errors import GengapError

# 1/√n has several roundings, and each of them counts as equal to it.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class EffectiveDimensionBound:
    """One evaluation of Theorem 4.1 or C.1.

    Attributes:
        theorem: `4.1` or `C.1`.
        gap: The generalization gap whose probability is bounded.
        log_rhs: The natural logarithm of the bound on that probability.
        failed_assumptions: The theorem's assumptions that are known not to hold.
    """

    theorem: str
    gap: float
    log_rhs: float
    failed_assumptions: tuple[str, ...]

    @property
    def vacuous(self) -> bool:
        """Whether the right-hand side is 1 or more, which is true of any probability."""
        return self.log_rhs >= 0

    def __str__(self) -> str:
        verdict = "vacuous" if self.vacuous else "not vacuous for the constants given"
        text = (
            f"Theorem {self.theorem}: ln P(gap ≥ {self.gap:.3g}) ≤ {self.log_rhs:,.1f}, {verdict}."
        )
        if self.failed_assumptions:
            text += f" The theorem does not apply: {'; '.join(self.failed_assumptions)}."
        return text


def kappa(n: float, gamma: float) -> float:
    """κ = γn / (2π ln n), the resolution of the effective dimension. It must exceed 1."""
    check_gamma(gamma)
    if not isinstance(n, Real) or not 2 <= n < math.inf or n != int(n):
        raise GengapError(f"n={n!r} is no number of examples. Use a whole number, 19 or more.")
    value = gamma * n / (2 * math.pi * math.log(n))
    if value <= 1:
        least = gamma / value
        remedy = f"Raise n, or gamma above {least:.3g}" if least < 1 else "Raise n to 19 or more"
        raise GengapError(
            f"n={int(n)} and gamma={gamma:g} give κ = γn/(2π ln n) = {value:.3g}, but the "
            f"effective dimension needs κ > 1. {remedy}."
        )
    return value


def check_gamma(gamma: float) -> None:
    """Refuse a γ that is wrong for every n."""
    if not isinstance(gamma, Real) or not 0 < gamma <= 1:
        raise GengapError(f"gamma={gamma!r} lies outside (0, 1]. Use a value in that range.")


def ball_radius(n: float, epsilon: float | None) -> float:
    """`epsilon` if it is at least 1/√n, which is also the default."""
    least = 1 / math.sqrt(n)
    if epsilon is None:
        return least
    if not isinstance(epsilon, Real) or not least * (1 - _ROUNDING) <= epsilon < math.inf:
        raise GengapError(
            f"epsilon={epsilon!r} must be finite and at least 1/√n = {least:.6g} for n={int(n)}. "
            "Raise it, or leave it out to get 1/√n."
        )
    return float(epsilon)


def effective_dimension_bound(
    effective_dimension: float,
    num_parameters: int,
    n: float,
    gamma: float = 1.0,
    epsilon: float | None = None,
    *,
    log_constant: float,
    theorem: str = "4.1",
    fisher_smoothness: float = 0.0,
    model_lipschitz: float = 1.0,
    loss_lipschitz: float = 1.0,
    loss_range: float = 1.0,
    full_rank: bool = False,
) -> EffectiveDimensionBound:
    """The right-hand side c_d · (1 + εΛ)^d · κ^(ED/2) · exp(−n · gap² / (2B²)), in log space.

    With M = M₁M₂, Theorem 4.1 (a Lipschitz loss) has gap = 4Mε/√κ, and Theorem C.1 (a
    log-Lipschitz loss) has gap = 2Mε/√κ · ln(e + √κ/(M₂ε)).

    Args:
        epsilon: The ball's radius; 1/√n by default.
        log_constant: ln c_d. The paper gives no value; its Table 2 takes c_d = 2√d.
        theorem: `4.1` or `C.1`.
        fisher_smoothness: Λ, a bound on ‖∇ log F‖.
        model_lipschitz: M₁, of the map from parameters to the model's distribution.
        loss_lipschitz: M₂, of the loss in total variation distance.
        loss_range: B, the width of the interval in which the loss lies.
        full_rank: Whether the Fisher has full rank everywhere, as both theorems assume. That of
            a network with a softmax output never has.
    """
    resolution = kappa(n, gamma)
    epsilon = ball_radius(n, epsilon)
    if theorem not in ("4.1", "C.1"):
        raise GengapError(f"There is no theorem {theorem!r}. Choose '4.1' or 'C.1'.")
    _check_positive(
        num_parameters=num_parameters,
        effective_dimension=effective_dimension,
        model_lipschitz=model_lipschitz,
        loss_lipschitz=loss_lipschitz,
        loss_range=loss_range,
    )
    if not (0 <= fisher_smoothness < math.inf and math.isfinite(log_constant)):
        raise GengapError(
            f"fisher_smoothness={fisher_smoothness} and log_constant={log_constant}: use finite "
            "values, and 0 or more for the first."
        )

    step = loss_lipschitz * epsilon / math.sqrt(resolution)
    gap = model_lipschitz * step * (4 if theorem == "4.1" else 2 * math.log(math.e + 1 / step))
    log_rhs = (
        log_constant
        + num_parameters * math.log1p(epsilon * fisher_smoothness)
        + effective_dimension / 2 * math.log(resolution)
        - n * (gap / loss_range) ** 2 / 2
    )
    assumptions = {
        "it needs a Fisher of full rank, which a softmax output rules out": full_rank,
        "it needs ε strictly above 1/√n": epsilon * math.sqrt(n) > 1 + _ROUNDING,
        "it needs ε ≤ 1": theorem == "4.1" or epsilon <= 1,
    }
    failed = tuple(text for text, holds in assumptions.items() if not holds)
    return EffectiveDimensionBound(theorem, gap, log_rhs, failed)


def _check_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise GengapError(f"{name}={value} must be positive and finite. Pass such a value.")
