"""Labelled examples, wherever their inputs are kept."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from gengap._batches import allocate
from gengap._errors import GengapError
from gengap._seeds import stable_generator
from gengap.data._sources import Held, Source, examples_at_once
from gengap.tasks import PADDING

_HELD_OUT_FRACTION = 0.2
HELD_OUT = "a fifth held out"


@dataclass(frozen=True, eq=False)
class Summary:
    """What one pass over the examples finds.

    Attributes:
        fingerprint: SHA-256 of the inputs and targets as they are served, however they are stored.
        lowest: The smallest value of any input.
        highest: The largest.
        hashes: 64 bits for each input, by which equal inputs are found.
    """

    fingerprint: str
    lowest: float
    highest: float
    hashes: np.ndarray


def summarise(shape: tuple[int, ...], blocks: Iterable[np.ndarray], targets: np.ndarray) -> Summary:
    """Make one pass over examples that need not fit in memory.

    Args:
        shape: The number of examples, and then the shape of one.
        blocks: The inputs in order, one or several at a time.
        targets: Read last, so `blocks` may still be filling it.
    """
    digest, lowest, highest = hashlib.sha256(repr(shape).encode()), math.inf, -math.inf
    hashes = bytearray()
    for block in blocks:
        rows = np.ascontiguousarray(block).reshape(-1, math.prod(shape[1:]))
        digest.update(rows.data)
        hashes += b"".join(hashlib.sha256(row.data).digest()[:8] for row in rows)
        lowest, highest = min(lowest, float(rows.min())), max(highest, float(rows.max()))
    digest.update(np.ascontiguousarray(targets).data)
    return Summary(digest.hexdigest(), lowest, highest, np.frombuffer(hashes, np.uint64))


@dataclass(eq=False, repr=False)
class _Labelled:
    """The fields that `dataclasses.asdict` and `replace` find in `Examples`."""

    inputs: torch.Tensor
    targets: torch.Tensor


class Examples(_Labelled):
    """Inputs, images as (C, H, W), and their targets.

    Args:
        inputs: A tensor with one row for each example, or a source that reads them.
        targets: Classes as int64 counted from 0, or a row of floats for each example.
        workers: The processes that read batches, if those are streamed or augmented.
        groups: A number for each example, equal for those that are not independent, such as one
            patient's.
    """

    def __init__(
        self,
        inputs: torch.Tensor | Source,
        targets: torch.Tensor,
        workers: int = 0,
        groups: np.ndarray | None = None,
    ) -> None:
        self.source = inputs if isinstance(inputs, Source) else Held(inputs)
        self.targets = targets
        self.workers = workers
        self.groups = groups
        #: The inputs and targets that batches are cut from. `to` may put them on a device.
        self.served = self.source, targets

    @classmethod
    def from_arrays(cls, inputs: np.ndarray, targets: np.ndarray) -> "Examples":
        """Examples whose inputs are held as float32."""
        return cls(
            torch.from_numpy(np.require(inputs, np.float32, ["C", "W"])), _target_tensor(targets)
        )

    @classmethod
    def from_bytes(cls, inputs: np.ndarray, targets: np.ndarray, *, pixels: bool) -> "Examples":
        """Examples held as uint8. `pixels` are served as float32 in [0, 1], other bytes as such."""
        values = torch.from_numpy(np.require(inputs, np.uint8, ["C", "W"]))
        return cls(Held(values, pixels), _target_tensor(targets))

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return self.source.shape

    @property
    def are_tokens(self) -> bool:
        """Whether each input is a padded row of tokens, with a target at each position."""
        return self.targets.ndim == 2 and not self.targets.is_floating_point()

    def by_length(self) -> "Examples":
        """Texts from the shortest to the longest, so that their batches need little padding."""
        if not self.are_tokens:
            return self
        return self.take((self.targets != PADDING).sum(dim=1).argsort(stable=True).cpu().numpy())

    @cached_property
    def inputs(self) -> torch.Tensor:  # type: ignore[override]
        """All inputs in one tensor, as float32 unless they are texts or tokens.

        A large one is kept on the disk. `Batches` serves the same values without any such copy.
        """
        if isinstance(self.source, Held) and not self.source.pixels:
            return self.source.values
        dtype = torch.from_numpy(self.source.block(0, min(1, len(self)))).dtype
        whole, start = allocate((len(self), *self.input_shape), dtype), 0
        for block in self._blocks():
            whole.numpy()[start : start + len(block)] = block
            start += len(block)
        return whole

    def take(self, indices: np.ndarray) -> "Examples":
        """The examples at `indices`, in that order."""
        targets = _target_tensor(self.targets.numpy()[indices])
        groups = None if self.groups is None else self.groups[indices]
        return Examples(self.source.take(indices), targets, self.workers, groups)

    def to(self, device: torch.device) -> "Examples":
        """The same examples, whose batches are cut on `device` if all of them fit there.

        `inputs`, `targets` and `take` stay on the CPU.
        """
        moved = Examples(self.source, self.targets, self.workers, self.groups)
        if device.type != "cpu" and (source := self.source.on(device)) is not None:
            moved.served = source, self.targets.to(device)
        return moved

    @cached_property
    def summary(self) -> Summary:
        """The result of one pass over the examples, which is made at the first use."""
        return summarise((len(self), *self.input_shape), self._blocks(), self.targets.numpy())

    @property
    def fingerprint(self) -> str:
        """SHA-256 of the inputs and the targets."""
        return self.summary.fingerprint

    def _blocks(self) -> Iterator[np.ndarray]:
        step = examples_at_once(self.input_shape, 1000)
        for start in range(0, len(self), step):
            yield self.source.block(start, min(start + step, len(self)))


def _target_tensor(targets: np.ndarray) -> torch.Tensor:
    dtype = targets.dtype if targets.dtype.kind == "f" else np.int64
    return torch.from_numpy(np.require(targets, dtype, ["C", "W"]))


@dataclass(frozen=True, eq=False)
class DataSplits:
    """A data set as it was read, with pixels in [0, 1] and a table's columns encoded.

    Attributes:
        train: The training examples.
        test: The test examples.
        classes: The names of the classes, of the labels, or of the columns of numbers to predict.
        test_origin: Where the test set came from.
        notes: What else the reader did, and what it left unused.
        fitted_on_train: Whether the inputs depend on statistics of the training examples.
        vocabulary: For texts that have been turned into tokens, how many different ones there are.
        new_inputs: The encoded rows of the file that `load_table` was given as `new`.
    """

    train: Examples
    test: Examples
    classes: tuple[str, ...]
    test_origin: str = "given"
    notes: tuple[str, ...] = ()
    fitted_on_train: bool = False
    vocabulary: int | None = None
    new_inputs: torch.Tensor | None = None

    @property
    def fingerprint(self) -> str:
        """SHA-256 of both sets, by which a run notices that its data has changed."""
        both = self.train.fingerprint + self.test.fingerprint
        return hashlib.sha256(both.encode()).hexdigest()

    @property
    def groups_fingerprint(self) -> str:
        """SHA-256 of which rows share a group, which `fingerprint` leaves out."""
        numbered: list[list[int]] = [
            [] if split.groups is None else np.unique(split.groups, return_inverse=True)[1].tolist()
            for split in (self.train, self.test)
        ]
        return hashlib.sha256(repr(numbered).encode()).hexdigest()


def hold_out(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and test indices. The split ignores the labels, and is the same in every run."""
    if count < 2:
        raise GengapError(
            f"The data holds {count} example(s), too few for a training and a test set. "
            "Add examples, or point data.root at other data."
        )
    order = stable_generator(0, "test split").permutation(count)
    held_out = max(1, round(_HELD_OUT_FRACTION * count))
    return order[held_out:], order[:held_out]
