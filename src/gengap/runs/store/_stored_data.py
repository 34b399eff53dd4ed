"""The data that a record's `config` names.

This reads the plain JSON of the record's format, never the schema that validates commands, so
that the schema can change without breaking a stored run. Running jobs go the same way.
"""

import json
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

import gengap
from gengap._errors import GengapError
from gengap._targets import TARGET, instantiate
from gengap.data import (
    DataSplits,
    Examples,
    data_root,
    load_data,
    load_datasets,
    load_table,
    load_text,
    preprocess,
)
from gengap.tasks import Task

_PREPARATION = ("batch_size", "label_noise", "train_size", "crop", "mean", "std")
_SERVING = (*_PREPARATION, "augment", "workers", "independent_repeats")

# One data set and its warnings, so that the jobs of a sweep, and their forks, read it once.
_latest: dict[str, tuple[DataSplits, list[warnings.WarningMessage]]] = {}


def stored_splits(data: Mapping[str, Any], warn: bool = False) -> DataSplits:
    """The data set as it lies on disk. For `custom` this runs the code that `data` names.

    It is read once in each process. With `warn`, the warnings of that reading are given again.
    """
    splits, warned = _read_once(data)
    for warning in warned if warn else ():
        warnings.warn(warning.message, stacklevel=2)
    return splits


def stored_data(
    data: Mapping[str, Any], seed: int, splits: DataSplits | None = None, task: Task | None = None
) -> "gengap.data.DataModule":
    """The examples as the network gets them.

    Args:
        data: The `data` section of a record's config.
        seed: The run's seed.
        splits: Stands in for what `data` names.
        task: Encodes the targets. The default is classification.
    """
    augment = data.get("augment", "none")
    steps = [] if augment == "none" else [augment] if isinstance(augment, str) else augment
    return gengap.data.DataModule(
        splits or stored_splits(data, warn=True),
        task=task,
        seed=seed,
        augment=[step if isinstance(step, str) else _LazyTransform(step) for step in steps],
        workers=data.get("workers", 0),
        **{key: data[key] for key in _PREPARATION},
    )


def stored_new_rows(data: Mapping[str, Any], path: Path, fingerprint: str | None) -> torch.Tensor:
    """A table's further rows as a run's network takes them. `fingerprint` is the run's data's."""
    reading = {key: value for key, value in data.items() if key not in _SERVING}
    splits = _read(reading | {"new": path}, data["batch_size"])
    if splits.fingerprint != fingerprint:
        raise GengapError(
            f"{data['root']} has changed since the run, and would give another encoding. Pass the "
            "run's own table as root."
        )
    assert splits.new_inputs is not None
    rows = Examples(splits.new_inputs, torch.zeros(len(splits.new_inputs)))
    return preprocess(rows, data["crop"], data["mean"], data["std"]).inputs


def _read_once(data: Mapping[str, Any]) -> tuple[DataSplits, list[warnings.WarningMessage]]:
    reading = {key: value for key, value in data.items() if key not in _SERVING}
    key = json.dumps([reading, str(data_root(data["root"]).absolute())], sort_keys=True)
    if key not in _latest:
        _latest.clear()
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", UserWarning)
            _latest[key] = _read(reading, data["batch_size"]), warned
    return _latest[key]


def _read(data: dict[str, Any], batch_size: int) -> DataSplits:
    options = {key: value for key, value in data.items() if key != "name"}
    if data["name"] == "custom":
        target_kind = options.pop("target_kind", "class")
        unset = [key for key in ("root", "download", "image_size") if not options[key]]
        spec = {key: value for key, value in options.items() if key not in unset}
        make = partial(instantiate, spec, "data", offered={"batch_size": batch_size})
        return load_datasets(make, target_kind=target_kind)
    if data["name"] in ("csv", "text"):
        del options["download"], options["image_size"]
        options.setdefault("reader_version", 1)  # Runs of gengap 0.2 have no such setting.
        if options["test"] and not Path(options["test"]).exists():
            # The two files may have moved together. The fingerprint tells if they are the same.
            beside = Path(options["root"]).with_name(Path(options["test"]).name)
            options["test"] = beside if beside.exists() else options["test"]
        return load_table(**options) if data["name"] == "csv" else load_text(**options)
    return load_data(data["name"], **options)


class _LazyTransform:
    """Imports its target at the first call, so that reading a stored run's data imports nothing."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        self._spec = spec
        self.__name__ = spec[TARGET]

    def __repr__(self) -> str:
        return repr(self._spec)

    @cached_property
    def _transform(self) -> Callable[[torch.Tensor], torch.Tensor]:
        return instantiate(self._spec, "data.augment")

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        return self._transform(inputs)
