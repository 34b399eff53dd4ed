"""Inequalities on plain numbers."""

from gengap.bounds._inequalities import catoni, kl_inverse, maurer, monte_carlo, occam
from gengap.bounds._record import certified_error

__all__ = ["catoni", "certified_error", "kl_inverse", "maurer", "monte_carlo", "occam"]
