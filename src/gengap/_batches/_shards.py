"""This rank's share of the data that a callback measures on: each example once, none padded."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import data as torch_data

from gengap._batches._sources import loader_like
from gengap._compat import wrapped_sampler
from gengap._errors import GengapError
from gengap._ranks import rank, world_size

_BATCH_SIZE = 500
_REMEDY = "Give the callback the examples to measure on: data=your_dataset."


@dataclass(frozen=True)
class Shard:
    """Batches that can be read again and again. `size` counts all ranks' examples, if known."""

    read: Callable[[], Iterable[Any]]
    size: int | None

    def __iter__(self) -> Iterator[Any]:
        return iter(self.read())


def shard_of(data: Any, *, same_on_every_rank: bool) -> Shard:
    if isinstance(data, tuple | list) and [type(item) for item in data] == [torch.Tensor] * 2:
        inputs, targets = (tensor[rank() :: world_size()].split(_BATCH_SIZE) for tensor in data)
        batches = [batch for batch in zip(inputs, targets, strict=True) if len(batch[0])]
        return Shard(lambda: batches, len(data[0]))
    if isinstance(data, torch_data.Dataset):
        data = torch_data.DataLoader(data, batch_size=_BATCH_SIZE)
    if isinstance(data, torch_data.DataLoader) and not isinstance(
        data.dataset, torch_data.IterableDataset
    ):
        return _shard_of_loader(data)
    if isinstance(data, Iterator):
        raise GengapError(f"The data can be read only once, and training needs it too. {_REMEDY}")
    if world_size() > 1 and not same_on_every_rank:
        raise GengapError(f"Cannot tell how the training data is split over the ranks. {_REMEDY}")
    return Shard(lambda: itertools.islice(data, rank(), None, world_size()), None)


def _shard_of_loader(loader: torch_data.DataLoader) -> Shard:
    batch_sampler: Any = loader.batch_sampler
    indices = _indices(loader.sampler if batch_sampler is None else _inner(batch_sampler))
    own = loader_like(loader, indices[rank() :: world_size()])
    return Shard(lambda: own, None if batch_sampler is None else len(indices))


def _inner(batch_sampler: Any) -> Any:
    return (
        batch_sampler.sampler if type(batch_sampler) is torch_data.BatchSampler else batch_sampler
    )


def _indices(sampler: Any) -> Sequence[int]:
    if (wrapped := wrapped_sampler(sampler)) is not None:
        return _indices(wrapped)
    if isinstance(sampler, torch_data.SubsetRandomSampler):
        return _indices([int(index) for index in sampler.indices])
    if isinstance(sampler, list | range):
        return sampler
    if type(sampler) is torch_data.DistributedSampler and isinstance(sampler.dataset, Sized):
        return range(len(sampler.dataset))
    if type(sampler) in (torch_data.RandomSampler, torch_data.SequentialSampler):
        return range(len(sampler.data_source))
    raise GengapError(
        f"The loader draws examples with a {type(sampler).__name__}, so it is unclear which "
        f"ones make up the training set. {_REMEDY}"
    )
