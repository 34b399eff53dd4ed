"""Sharing one measurement among the ranks of the default process group."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

from gengap._errors import GengapError
from gengap.fisher.kfac import FactorSums

T = TypeVar("T")


class Ranks:
    """The processes that take part: all of the default group, or this one alone."""

    def __init__(self, distributed: bool) -> None:
        if distributed and not (dist.is_available() and dist.is_initialized()):
            raise GengapError(
                "distributed=True needs a process group. Call "
                "torch.distributed.init_process_group first, or pass distributed=False."
            )
        self.rank = dist.get_rank() if distributed else 0
        self._count = dist.get_world_size() if distributed else 1

    def gather(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result of `work`. If it fails on one, all raise, so that none waits."""
        if self._count == 1:
            return [work()]
        try:
            result = work()
        except Exception as error:
            self._exchange((None, f"Rank {self.rank} failed: {error}"))
            raise
        outcomes = self._exchange((result, None))
        for _, failure in outcomes:
            if failure is not None:
                raise GengapError(failure)
        return [result for result, _ in outcomes]

    def add_up(self, factors: FactorSums) -> None:
        """Replace each rank's sums with those over all ranks. A rank may lack any of them."""
        if self._count == 1:
            return
        ours = {key: (gram.shape, gram.num_rows) for key, gram in factors.sums.items()}
        everyones = self._exchange((ours, factors.coverage))
        for sums, coverage in everyones:
            factors.reserve({key: shape for key, (shape, _) in sums.items()})
            factors.coverage.merge(coverage)
        for key in sorted(factors.sums):
            factors[key].num_rows = sum(sums[key][1] for sums, _ in everyones if key in sums)
            dist.all_reduce(factors[key].total())

    def _exchange(self, ours: Any) -> list[Any]:
        everyones: list[Any] = [None] * self._count
        dist.all_gather_object(everyones, ours)
        return everyones
