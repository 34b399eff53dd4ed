"""Labelled examples in memory.

NumPy does all the work here: a process that has used torch's thread pool cannot fork safely, and
the launcher loads the data once before it forks its jobs.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from gengap._errors import GengapError
from gengap._seeds import stable_generator

_HELD_OUT_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class Examples:
    """Float32 inputs, images as (N, C, H, W), and their classes as int64 counted from 0."""

    inputs: torch.Tensor
    targets: torch.Tensor

    @classmethod
    def from_arrays(cls, inputs: np.ndarray, targets: np.ndarray) -> "Examples":
        return cls(
            torch.from_numpy(np.require(inputs, np.float32, ["C", "W"])),
            torch.from_numpy(np.require(targets, np.int64, ["C", "W"])),
        )

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, indices: np.ndarray) -> "Examples":
        return Examples.from_arrays(self.inputs.numpy()[indices], self.targets.numpy()[indices])

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(tuple(self.inputs.shape)).encode())
        for tensor in (self.inputs, self.targets):
            digest.update(np.ascontiguousarray(tensor.numpy()).data)
        return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class DataSplits:
    """A data set as it was read: no preprocessing but the scaling of pixels to [0, 1]."""

    train: Examples
    test: Examples
    classes: tuple[str, ...]

    @property
    def fingerprint(self) -> str:
        both = self.train.fingerprint + self.test.fingerprint
        return hashlib.sha256(both.encode()).hexdigest()


def scale_pixels(pixels: np.ndarray) -> np.ndarray:
    """Unsigned integers as float32 in [0, 1]."""
    return np.divide(pixels, np.iinfo(pixels.dtype).max, dtype=np.float32)


def hold_out_test_set(examples: Examples, classes: Sequence[str]) -> DataSplits:
    """Split off a fifth for testing. The split ignores the labels, and is the same in every run."""
    if len(examples) < 2:
        raise GengapError(
            f"The data holds {len(examples)} example(s), too few for a training and a test set. "
            "Add examples, or point data.root at other data."
        )
    order = stable_generator(0, "test split").permutation(len(examples))
    held_out = max(1, round(_HELD_OUT_FRACTION * len(examples)))
    return DataSplits(
        examples.take(order[held_out:]), examples.take(order[:held_out]), tuple(classes)
    )
