"""How certificates print their numbers: to four decimals, or far from 1 to five digits."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal


def round_up(bound: float) -> str:
    """A bound as text, never below its true value."""
    if _is_far_from_one(bound):
        return _five_digits(bound, ROUND_CEILING)
    return f"{math.ceil(bound * 10_000) / 10_000:.4f}"


def confidence(delta: float) -> str:
    """1 − delta as text, never above its true value."""
    return f"{Context(prec=10, rounding=ROUND_FLOOR).subtract(1, Decimal(str(delta))):f}"


def shown(value: float) -> str:
    """A measured value as text."""
    return _five_digits(value, ROUND_HALF_EVEN) if _is_far_from_one(value) else f"{value:.4f}"


def _is_far_from_one(value: float) -> bool:
    return 0 < value < 1e-4 or value >= 100


def _five_digits(value: float, rounding: str) -> str:
    return f"{Context(5, rounding).create_decimal_from_float(value):,f}"
