"""Upper bounds on an error rate. KL divergences are in nats, and every search errs upwards."""

import math
from collections.abc import Callable

import numpy as np
import scipy  # It loads `optimize` on first use, which spares a report a fifth of a second.
from scipy.special import gammaln, logsumexp, rel_entr, xlog1py, xlogy

from gengap._errors import GengapError

# Far above float64's rounding errors in these formulas, and far below anything that is printed.
SLACK = 1e-12


def kl_inverse(risk: float, budget: float) -> float:
    """The largest p with kl(risk ‖ p) ≤ budget.

    kl(q ‖ p) = q ln(q/p) + (1 − q) ln((1 − q)/(1 − p)) is the KL divergence between two coins.

    Args:
        risk: The observed error rate, from 0 to 1.
        budget: The largest divergence allowed, in nats.

    Returns:
        That p, rounded upwards.

    Raises:
        GengapError: If an argument is out of its range.
    """
    _require(0 <= risk <= 1, "risk", risk, "a fraction from 0 to 1")
    _require(budget >= 0, "budget", budget, "0 or more")
    risk = float(risk)
    if budget == 0:
        return risk

    def is_too_far(p: float) -> bool:
        # log1p keeps the digits that cancel when p is close to the risk.
        rest = (1 - risk) * math.log1p((p - risk) / (1 - p))
        if p < 2 * risk:
            return rest - risk * math.log1p((p - risk) / risk) > budget
        return rest + rel_entr(risk, p) > budget

    return _upper_end(is_too_far, risk)


def monte_carlo(risk: float, draws: int, delta: float) -> float:
    """A limit on the mean of `draws` independent 0-1 losses whose average was `risk`.

    It is kl_inverse(risk, ln(2/δ) / draws) (Langford and Caruana 2002).

    Args:
        risk: The average of the sampled losses.
        draws: How many were sampled. One weight draw shared by a batch is one draw.
        delta: The probability with which the limit may be wrong.

    Returns:
        The limit on the mean.

    Raises:
        GengapError: If an argument is out of its range.
    """
    require_sample("draws", draws, delta)
    return kl_inverse(risk, (math.log(2) - math.log(delta)) / draws)


def maurer(risk: float, kl: float, n: int, delta: float) -> float:
    """The PAC-Bayes bound of Maurer (2004): kl_inverse(risk, (KL + ln(2√n/δ)) / n).

    Args:
        risk: The stochastic classifier's error on the sample.
        kl: The KL divergence of the posterior from the prior, in nats.
        n: The size of the sample. The formula holds from n = 1.
        delta: The probability with which the bound may be wrong.

    Returns:
        The limit on the classifier's error on new examples.

    Raises:
        GengapError: If an argument is out of its range.
    """
    _require(kl >= 0, "kl", kl, "0 or more")
    require_sample("n", n, delta)
    return kl_inverse(risk, (kl + math.log(2 * math.sqrt(n)) - math.log(delta)) / n)


def catoni(risk: float, kl: float, n: int, delta: float, alpha: float = 1.0001) -> float:
    """The PAC-Bayes bound of Catoni (2007), at the best γ ≥ 1, which may lie above n.

        Φ⁻¹(risk + α/γ · (KL − ln δ + 2·ln(ln(α²γ) / ln α))),
        Φ⁻¹(x) = (1 − exp(−xγ/n)) / (1 − exp(−γ/n))

    The last term pays for the choice of γ.

    Args:
        risk: The stochastic classifier's error on the sample.
        kl: The KL divergence of the posterior from the prior, in nats.
        n: The size of the sample.
        delta: The probability with which the bound may be wrong.
        alpha: α, the ratio of the grid of γ. It must be fixed before seeing the data.

    Returns:
        The limit on the classifier's error on new examples.

    Raises:
        GengapError: If an argument is out of its range.
    """
    _require(0 <= risk <= 1, "risk", risk, "a fraction from 0 to 1")
    _require(kl >= 0, "kl", kl, "0 or more")
    _require(1 < alpha < math.inf, "alpha", alpha, "a finite number above 1")
    require_sample("n", n, delta)
    if kl == math.inf:
        return 1.0

    def bound(log_gamma: float) -> float:
        rate = math.exp(log_gamma) / n
        cost = kl - math.log(delta) + 2 * math.log(2 + log_gamma / math.log(alpha))
        return math.expm1(-rate * risk - alpha * cost / n) / math.expm1(-rate)

    # Every γ gives a valid bound, so a poor search only loosens it. The curve is flat for large γ,
    # where exp(−γ/n) vanishes, so a grid finds the valley first.
    step = math.log(100 * n) / 200
    start = min((index * step for index in range(201)), key=bound)
    valley = (max(0.0, start - step), start + step)
    best = scipy.optimize.minimize_scalar(
        bound, bounds=valley, method="bounded", options={"xatol": 1e-9}
    )
    return min(1.0, float(min(best.fun, bound(start))) * (1 + SLACK))


def occam(errors: int, n: int, bits: float, delta: float) -> float:
    """The bound for one classifier that has a word in a prefix code.

    It is the exact binomial limit (Langford 2005):
    the largest p with P(Binomial(n, p) ≤ errors) ≥ δ·2^−bits.

    Args:
        errors: The classifier's errors on the sample.
        n: The size of the sample.
        bits: The length of its word. With 0 this is the hold-out bound of Clopper and Pearson.
        delta: The probability with which the bound may be wrong.

    Returns:
        The limit on the classifier's error on new examples.

    Raises:
        GengapError: If an argument is out of its range.
    """
    require_sample("n", n, delta)
    _require(0 <= errors <= n and errors % 1 == 0, "errors", errors, f"a count from 0 to {n}")
    _require(bits >= 0, "bits", bits, "0 or more")
    if errors == n or bits == math.inf:
        return 1.0
    # δ·2^−bits underflows from 1,075 bits on, which rules out SciPy's beta quantile.
    counts = np.arange(int(errors) + 1)
    log_choices = gammaln(n + 1) - gammaln(counts + 1) - gammaln(n - counts + 1)
    log_level = math.log(delta) - bits * math.log(2) - SLACK * n

    def is_too_far(p: float) -> bool:
        return logsumexp(log_choices + xlogy(counts, p) + xlog1py(n - counts, -p)) < log_level

    return _upper_end(is_too_far, 0.0)


def sample_compression(k: int, n: int, bits: float, delta: float) -> float:
    """The bound of Campi and Garatti (2023) for a learner that compresses n examples to k.

    It is the ε that solves

        (δ·2^−bits / n) · Σ from m = k to n − 1 of [C(m, k) / C(n, k)] · (1 − ε)^(m − n) = 1

    The compression must have the preference property: every sample between the k examples and the
    whole one is compressed to the same k. And a new example that the classifier gets wrong must
    change them.

    Args:
        k: The size of the compressed set.
        n: The size of the sample.
        bits: The length of the learner's word in a prefix code over all learners.
        delta: The probability with which the bound may be wrong.

    Returns:
        The limit on the classifier's error on new examples.

    Raises:
        GengapError: If an argument is out of its range.
    """
    require_sample("n", n, delta)
    _require(0 <= k <= n and k % 1 == 0, "k", k, f"a count from 0 to {n}")
    _require(bits >= 0, "bits", bits, "0 or more")
    if k == n or bits == math.inf:
        return 1.0
    m = np.arange(k, n)
    log_ratios = gammaln(m + 1) - gammaln(m - k + 1) - gammaln(n + 1) + gammaln(n - k + 1)
    log_level = math.log(n) - math.log(delta) + bits * math.log(2) + SLACK * n
    return _upper_end(lambda p: logsumexp(log_ratios + (m - n) * math.log1p(-p)) > log_level, 0.0)


def _upper_end(is_too_far: Callable[[float], bool], low: float) -> float:
    """Bisect up to 1. SciPy's root finders may return either side of the root."""
    high = 1.0
    while high - low > SLACK * high and low < (middle := (low + high) / 2) < high:
        low, high = (low, middle) if is_too_far(middle) else (middle, high)
    return min(1.0, high * (1 + SLACK))


def require_sample(name: str, size: int, delta: float) -> None:
    _require(size >= 1 and size % 1 == 0, name, size, "a whole number from 1 up")
    _require(0 < delta < 1, "delta", delta, "a probability between 0 and 1, such as 0.05")


def _require(holds: bool, name: str, value: float, expected: str) -> None:
    if not holds:
        raise GengapError(f"{name} is {value}. Give {expected}.")
