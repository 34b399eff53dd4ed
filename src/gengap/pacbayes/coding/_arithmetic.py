"""An adaptive arithmetic code for a known number of integers, in whole, prefix-free bytes.

The file is a binary fraction. It holds the largest magnitude L, then each integer under the
Krichevsky-Trofimov estimate over −L … L, and ends as soon as every continuation would decode alike.
So no file starts another, as the Occam bound requires. All arithmetic is on exact integers.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from gengap._errors import GengapError

LARGEST_LEVEL = 15
_PRECISION = 1 << 64


class _Interval:
    """[low, low + width) / 256^digits, narrowed by each symbol."""

    def __init__(self) -> None:
        self.low, self.width, self.digits = 0, 1, 0

    def unit(self, counts: Sequence[int]) -> int:
        """The width that one count stands for."""
        while self.width < _PRECISION:
            self.low, self.width, self.digits = self.low << 8, self.width << 8, self.digits + 1
        return self.width // sum(counts)

    def narrow(self, counts: Sequence[int], symbol: int) -> None:
        unit = self.unit(counts)
        self.low += unit * sum(counts[:symbol])
        self.width = unit * counts[symbol]

    def read(self, counts: Sequence[int], code: bytes) -> int:
        unit = self.unit(counts)
        point = int.from_bytes(code[: self.digits].ljust(self.digits, b"\0"))
        symbol = bisect_right(list(accumulate(counts)), (point - self.low) // unit)
        if symbol == len(counts):
            raise GengapError("The code is damaged: it decodes to no weights.")
        self.narrow(counts, symbol)
        return symbol

    def shortest_code(self) -> bytes:
        dropped = self.width.bit_length() // 8
        while True:
            step = 1 << (8 * dropped)
            start = -(-self.low // step)
            if (start + 1) * step <= self.low + self.width:
                return start.to_bytes(self.digits - dropped)
            dropped -= 1


def encode_levels(levels: Sequence[int]) -> bytes:
    """Code integers of magnitude up to `LARGEST_LEVEL`."""
    largest = max(map(abs, levels))
    if largest > LARGEST_LEVEL:
        raise GengapError(f"Cannot code a level of {largest}. Keep it within {LARGEST_LEVEL}.")
    interval = _Interval()
    interval.narrow([1] * (LARGEST_LEVEL + 1), largest)
    counts = [1] * (2 * largest + 1)
    for level in levels:
        interval.narrow(counts, level + largest)
        counts[level + largest] += 2
    return interval.shortest_code()


def decode_levels(code: bytes, count: int) -> list[int]:
    """The `count` integers in `code`. Refuses any bytes but those that `encode_levels` writes."""
    interval = _Interval()
    largest = interval.read([1] * (LARGEST_LEVEL + 1), code)
    counts = [1] * (2 * largest + 1)
    levels = []
    for _ in range(count):
        symbol = interval.read(counts, code)
        counts[symbol] += 2
        levels.append(symbol - largest)
    if encode_levels(levels) != code:
        raise GengapError("The code is damaged: it is not the code of the weights it decodes to.")
    return levels
