"""Capacity measures. The effective dimension itself is `gengap.local_effective_dimension`."""

from ._baselines import baseline_measures, maddox_dimension
from ._margins import fisher_rao_norm, inverse_margin, sharpness, spectral_margin
from ._norms import (
    distance_from_start,
    frobenius_norms,
    frobenius_product,
    path_norm,
    spectral_product,
)

__all__ = [
    "baseline_measures",
    "distance_from_start",
    "fisher_rao_norm",
    "frobenius_product",
    "inverse_margin",
    "maddox_dimension",
    "path_norm",
    "sharpness",
    "spectral_margin",
    "spectral_product",
]
