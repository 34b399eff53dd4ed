"""The data that a record's `config` names.

This reads the plain JSON of the record's format, never the schema that validates commands, so
that the schema can change without breaking a stored run. Running jobs go the same way.
"""

import functools
from collections.abc import Mapping
from typing import Any

from gengap.data import DataModule, DataSplits, data_root, load_data

_load_once = functools.lru_cache(maxsize=1)(load_data)
_PREPARATION = ("batch_size", "label_noise", "train_size", "crop", "mean", "std")


def stored_splits(data: Mapping[str, Any]) -> DataSplits:
    """The data set as it lies on disk."""
    root, size = data_root(data["root"]), data["image_size"]
    return _load_once(data["name"], root, download=data["download"], image_size=size)


def stored_data(data: Mapping[str, Any], seed: int) -> DataModule:
    """The examples as the network gets them."""
    return DataModule(stored_splits(data), seed=seed, **{key: data[key] for key in _PREPARATION})
