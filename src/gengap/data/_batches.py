"""Batches cut from tensors, which costs a fraction of a DataLoader's work for each example."""

import math
from collections.abc import Iterator

import torch

from gengap._batches import Shard
from gengap._ranks import rank, world_size
from gengap._seeds import derive_seed
from gengap.data._examples import Examples

_MEASURED_AT_ONCE = 500


class Batches:
    """Every example once an epoch, in an order that depends on `seed` and the epoch alone.

    `batch_size` is the total over all ranks. Each rank gets an unpadded share of every batch, so
    all take the same number of steps; a share of the last batch may be empty.
    """

    def __init__(self, examples: Examples, batch_size: int, seed: int | None = None) -> None:
        self.examples = examples
        self.batch_size = batch_size
        self.seed = seed
        self.epoch = 0

    @property
    def sampler(self) -> "Batches":
        """Where Lightning looks for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(len(self.examples) / self.batch_size)

    def total_size(self, index: int) -> int:
        """The examples in batch `index`, over all ranks."""
        return min(self.batch_size, len(self.examples) - index * self.batch_size)

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        inputs, targets = self.examples.inputs, self.examples.targets
        if self.seed is None:
            order = torch.arange(len(targets))
        else:
            generator = torch.Generator().manual_seed(derive_seed(self.seed, "order", self.epoch))
            order = torch.randperm(len(targets), generator=generator)
        share = slice(rank(), None, world_size())
        for batch in order.split(self.batch_size):
            indices = batch[share]
            yield inputs.index_select(0, indices), targets.index_select(0, indices)


def shard_of_examples(examples: Examples) -> Shard:
    """This rank's share of `examples` for measuring: in order, and without augmentation."""
    batches = Batches(examples, _MEASURED_AT_ONCE * world_size())
    return Shard(lambda: (batch for batch in batches if len(batch[1])), len(examples))
