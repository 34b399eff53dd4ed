"""The capacity measures that the effective dimension is compared with."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from gengap._errors import GengapError
from gengap.fisher import Spectrum
from gengap.measures import _margins, _norms


def maddox_dimension(spectrum: Spectrum, alpha: float | None = None) -> float:
    """Σ λ/(λ + α) over the Fisher's eigenvalues (Maddox et al., 2020).

    The Fisher is a mean over n examples, so the default α = 1/n stands for a prior of variance 1.
    """
    alpha = 1 / spectrum.num_examples if alpha is None else alpha
    if not alpha > 0:
        raise GengapError(f"alpha is {alpha}. Choose a value above 0.")
    eigenvalues = spectrum.eigenvalues()
    return (eigenvalues / (eigenvalues + alpha)).sum().item()


def baseline_measures(
    model: nn.Module,
    data: Any,
    start: Mapping[str, torch.Tensor],
    spectrum: Spectrum,
    *,
    seed: int = 0,
    distributed: bool = False,
) -> dict[str, float]:
    """Every other measure of `gengap.measures`, by name; NaN where one is undefined."""
    batches = _margins.read_examples(data, distributed)
    shape = _margins.input_shape(batches, distributed)
    return {
        "num_parameters": sum(parameter.numel() for parameter in model.parameters()),
        "frobenius_product": _norms.frobenius_product(model),
        "spectral_product": _norms.spectral_product(model, shape),
        "distance_from_start": _norms.distance_from_start(model, start),
        "path_norm": _norms.path_norm(model, shape),
        "inverse_margin": _margins.inverse_margin(model, batches, distributed=distributed),
        "spectral_margin": _margins.spectral_margin(model, batches, distributed=distributed),
        "fisher_rao_norm": _margins.fisher_rao_norm(model, batches, distributed=distributed),
        "sharpness": _margins.sharpness(model, batches, seed=seed, distributed=distributed),
        "maddox_dimension": maddox_dimension(spectrum),
    }
