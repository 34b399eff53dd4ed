"""Capacity measures from the eigenvalues of the K-FAC Fisher."""

import math
from collections.abc import Collection, Mapping

import numpy as np
from scipy.optimize import brentq
from torch import Tensor, nn

from gengap._errors import GengapError
from gengap.fisher import Spectrum
from gengap.fisher.model import plain_name, unwrap
from gengap.measures.norms import squared_distances


def maddox_dimension(spectrum: Spectrum, alpha: float | None = None) -> float:
    """Σ λ/(λ + α) over the Fisher's eigenvalues (Maddox et al., 2020).

    The Fisher is a mean over n examples, so the default α = 1/n stands for a prior of variance 1.
    """
    alpha = 1 / spectrum.num_examples if alpha is None else alpha
    if not alpha > 0:
        raise GengapError(f"alpha is {alpha}. Choose a value above 0.")
    eigenvalues = spectrum.eigenvalues()
    return (eigenvalues / (eigenvalues + alpha)).sum().item()


def laplace_complexity(
    model: nn.Module, start: Mapping[str, Tensor], spectrum: Spectrum, n: int | None = None
) -> float:
    """Σ min ½[Σᵢ ln(1 + nλᵢσ²) + ‖w − w₀‖²/σ²] / n, over the tensors w and each one's σ².

    This is the complexity term of a Laplace evidence (MacKay 1992; Immer et al. 2021), in nats for
    each example, with the prior N(w₀, σ²I) and the Fisher as the curvature. It does not change when
    a layer and its start are rescaled. It is no bound.

    Args:
        start: The `state_dict` from before training.
        spectrum: The model's K-FAC spectrum. Parameters that it leaves out do not count.
        n: The size of the training set; by default, the examples in `spectrum`.
    """
    n = spectrum.num_examples if n is None else n
    if not n > 0:
        raise GengapError(f"n is {n}. Give the number of training examples.")
    if spectrum.dense:
        raise GengapError("The Laplace complexity needs each layer's eigenvalues. Use dense=False.")
    model = unwrap(model)
    distances = {plain_name(name): d for name, d in squared_distances(model, start).items()}
    sizes = {plain_name(name): weight.numel() for name, weight in model.named_parameters()}
    measured = list(dict.fromkeys(block.parameter for block in spectrum.blocks))
    prefix, total = _prefix(measured, sizes), 0.0
    for parameter in measured:
        name = parameter.removeprefix(prefix)
        values = np.concatenate(
            [b.eigenvalues() for b in spectrum.blocks if b.parameter == parameter]
        )
        if sizes.get(name) != len(values):
            raise GengapError(
                f"The spectrum has {len(values)} eigenvalues for {parameter}, and the model "
                "has no such parameter of that size. Pass the model that was measured."
            )
        total += _least_cost(n * values, distances[name])
    return total / n


def _prefix(measured: list[str], own: Collection[str]) -> str:
    """What a module around the model has put before its names, such as `model.` in a run."""
    words = measured[0].split(".")
    prefixes = ("".join(f"{word}." for word in words[:count]) for count in range(len(words)))
    return next((p for p in prefixes if all(name.removeprefix(p) in own for name in measured)), "")


def _least_cost(curvatures: np.ndarray, squared_distance: float) -> float:
    """The minimum over t of ½[Σ ln(1 + xᵢt) + 1/t], with t = σ²/‖w − w₀‖² and xᵢ = nλᵢ‖w − w₀‖²."""
    x = curvatures * squared_distance
    if not (x := x[x > 0]).size:
        return 0.0

    def slope(log_t: float) -> float:
        inverse = math.exp(-log_t)
        return float((x / (x + inverse)).sum()) - inverse

    # The slope rises with t. It is negative while t²Σx < 1, and positive once t > max(2, 1/xᵢ).
    low, high = 0.5 / math.sqrt(x.sum()), 2 * max(2, 1 / x.max())
    t = math.exp(brentq(slope, math.log(low), math.log(high), xtol=1e-6))
    return float(np.log1p(x * t).sum() + 1 / t) / 2
