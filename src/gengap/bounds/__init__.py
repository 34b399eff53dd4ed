"""Inequalities on plain numbers."""

from ._certificate import (
    CERTIFICATE_FORMAT,
    certified_error,
    check_format,
    describe_certificate,
    risk_limit,
    round_up,
)
from ._doubts import certificate_warnings, copy_warnings, is_refuted
from ._effective_dimension import ball_radius, check_gamma, effective_dimension_bound, kappa
from ._inequalities import catoni, kl_inverse, maurer, monte_carlo, occam
from ._intrinsic import intrinsic_dimension

__all__ = [
    "catoni",
    "certificate_warnings",
    "certified_error",
    "kl_inverse",
    "maurer",
    "monte_carlo",
    "occam",
]
