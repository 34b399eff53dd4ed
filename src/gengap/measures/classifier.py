"""A user's classifier and its examples, as the measures run them."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from gengap._batches import Batch, read_batches, regroup, rereadable
from gengap._errors import GengapError
from gengap._threads import GLOBAL_STATE
from gengap.fisher.model import Network, measured_network, measuring_conditions, unwrap

_MOST_EXAMPLES, _MOST_VALUES = 1000, 2**20  # in one batch


@contextmanager
def isolated(model: nn.Module) -> Iterator[Network]:
    """`model` in eval mode and full precision, on copies of its tensors that require gradients."""
    with GLOBAL_STATE:
        model = unwrap(model)
        parameters = dict(model.named_parameters())
        if not parameters:
            raise GengapError("The model has no parameters to measure.")
        device = next(iter(parameters.values())).device
        with (
            measuring_conditions(device, seed=0),
            measured_network(model, parameters) as network,
        ):
            yield network


class Stream:
    """Labelled examples that are read anew for each pass. Only an iterator is held in memory.

    With `distributed`, `data` is this rank's share, and every rank must make the same passes.
    """

    def __init__(self, data: Any, distributed: bool) -> None:
        self._data = rereadable(data)
        self.distributed = distributed

    def __iter__(self) -> Iterator[Batch]:
        with closing(read_batches(self._data, self.distributed)) as batches:
            yield from regroup(batches, _capacity)

    def for_each_example(self, compute: Callable[[Batch], Tensor]) -> np.ndarray:
        """What `compute` gives for the examples of all ranks, in float64."""
        parts = self.gather(lambda: [compute(b).detach().double().cpu().numpy() for b in self])
        return np.concatenate(parts)

    def count(self) -> int:
        return sum(self.gather(lambda: [batch.size for batch in self]))

    def input_shape(self) -> tuple[int, ...]:
        def of_first_batch() -> list[tuple[int, ...]]:
            with closing(read_batches(self._data, self.distributed)) as batches:
                first = next(batches, None)
            if first is not None and not isinstance(first.inputs, Tensor):
                raise GengapError("This measure needs a model that takes one tensor of inputs.")
            return [] if first is None else [tuple(first.inputs.shape[1:])]

        return self.gather(of_first_batch)[0]

    def gather(self, work: Callable[[], list[Any]]) -> list[Any]:
        """The lists of all ranks, joined. If `work` fails on one, all raise, so that none waits."""
        if self.distributed:
            ours: list[Any] | str
            try:
                ours = work()
            except Exception as error:
                ours = str(error)
            shares: list[Any] = [None] * dist.get_world_size()
            dist.all_gather_object(shares, ours)
            if failures := [share for share in shares if isinstance(share, str)]:
                raise GengapError(failures[0])
            items = [item for share in shares for item in share]
        else:
            items = work()
        if not items:
            raise GengapError("The data is empty. Pass at least one example.")
        return items


def logits_and_labels(network: Network, batch: Batch) -> tuple[Tensor, Tensor]:
    logits, labels = network(batch), batch.targets
    if logits.ndim != 2 or logits.shape[1] < 2:
        raise GengapError("This measure needs a model that returns logits as (examples, classes).")
    if (
        labels is None
        or labels.ndim != 1
        or not torch.equal(labels, labels.long().clamp(0, logits.shape[1] - 1).to(labels.dtype))
    ):
        raise GengapError(
            f"This measure needs one label from 0 to {logits.shape[1] - 1} for each example."
        )
    return logits, labels.to(logits.device, torch.int64)


def _capacity(batch: Batch) -> int:
    return max(1, min(_MOST_EXAMPLES, _MOST_VALUES // batch.values_per_example))
