"""gengap beside its peers on one case."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch
from fisher_benchmark import peers
from fisher_benchmark.cases import Case

from gengap import Spectrum, fisher_spectrum

T = TypeVar("T")
_BATCH_SIZES = [2**power for power in range(4, 14)]


@dataclass(frozen=True)
class Entry:
    name: str
    batch_size: int | None
    seconds: float
    effective_dimension: float


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def ours(case: Case, **options) -> tuple[Entry, Spectrum]:
    """From the model to the effective dimension, with default settings unless others are given."""

    # The peers sample one direction for each example.
    options = {"fisher": case.fisher, "draws": 1 if case.fisher == "mc" else None} | options

    def measure() -> tuple[float, Spectrum]:
        spectrum = fisher_spectrum(case.model, (case.inputs, case.targets), **options)
        return spectrum.effective_dimension(), spectrum

    (value, spectrum), seconds = timed(measure)
    return Entry("gengap", None, seconds, value), spectrum


def peer(name: str, case: Case) -> Entry:
    """From the model to the effective dimension, at the peer's best batch size."""
    factors = peers.PEERS[name]
    batch_size = best_batch_size(factors, case)
    value, seconds = timed(
        lambda: peers.effective_dimension(factors(case, batch_size), len(case.inputs))
    )
    return Entry(name, batch_size, seconds, value)


def best_batch_size(factors: Callable[[Case, int], peers.Factors], case: Case) -> int:
    """Halve or double for as long as the time for each example falls by 3% or more."""
    factors(case.head(16), 16)
    rates: dict[int, float] = {}
    best = case.batch_size
    while True:
        untried = {best // 2, best, best * 2}.intersection(_BATCH_SIZES) - rates.keys()
        if not untried:
            return best
        for size in sorted(untried):
            subset = case.head(max(size, len(case.inputs) // 20 // size * size))
            rates[size] = timed(partial(factors, subset, size))[1] / len(subset.inputs)
        fastest = min(rates, key=rates.__getitem__)
        best = fastest if rates[fastest] < 0.97 * rates[best] else best
