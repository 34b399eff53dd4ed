"""A run's examples from any lossless copy of its data, whatever the container or the order."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gengap._errors import GengapError
from gengap.data import HELD_OUT, DataModule, DataSplits, Examples
from gengap.pacbayes.proof import Pair, certified_order, compare, require_trusted_order, write_order
from gengap.runs.store import (
    OWN_DATA,
    Record,
    confirmed_data,
    stored_data,
    stored_splits,
    stored_task,
)

_AT_ONCE = 1000


def keep_order(run_dir: Path, data: Mapping[str, Any]) -> None:
    """That of the data as it was read, before a subset or label noise picked examples by place."""
    splits = stored_splits(data)
    parts = {"train": _whole(splits.train), "test": _whole(splits.test)}
    if splits.test_origin == HELD_OUT:
        parts["all"] = _whole(splits.train, splits.test)
    write_order(run_dir, parts)


def certified_examples(
    record: Record,
    run_dir: Path,
    reader: str | None,
    root: str | None,
    *,
    trust_code: bool,
    trust_order: bool,
) -> DataModule:
    """Read the copy at `root` with `reader`. Either is the run's own unless it is given."""
    config, data = record.config, record.config["data"]
    splits = stored_splits(_located(record, run_dir, reader, root, trust_code))
    fingerprint = record.provenance.get("data_fingerprint")
    if splits.fingerprint != fingerprint:
        splits = _reordered(splits, run_dir)
        order = " A table needs its rows in their original order." if data["name"] == "csv" else ""
        compare(
            {"provenance.data_fingerprint": fingerprint},
            {"provenance.data_fingerprint": splits.fingerprint},
            hint=f"This is not the data that was certified.{order}",
        )
        by_place = {
            "holding out the test set": splits.test_origin == HELD_OUT,
            "data.train_size": data["train_size"],
            "data.label_noise": data["label_noise"],
            "pacbayes.prior_fraction": (config.get("pacbayes") or {}).get("prior_fraction"),
            "BatchNorm": (record.certificate or {}).get("reserved"),
        }
        if setting := next(filter(by_place.get, by_place), None):
            require_trusted_order(setting, trust_order)
    task, splits = stored_task(config, splits, download=False)
    return stored_data(data, config["seed"], splits, task)


def _reordered(splits: DataSplits, run_dir: Path) -> DataSplits:
    """Examples change sides only where the copy has no test set of its own."""
    train, test = splits.train, splits.test
    if splits.test_origin == HELD_OUT:
        order = certified_order(run_dir, "all", _whole(train, test))
        inputs, targets = zip(*_whole(train, test), strict=True)
        both = Examples(torch.cat(inputs), torch.cat(targets))
        train, test = both.take(order[: len(train)]), both.take(order[len(train) :])
    else:
        train = train.take(certified_order(run_dir, "train", _whole(train)))
        test = test.take(certified_order(run_dir, "test", _whole(test)))
    return replace(splits, train=train, test=test)


def _whole(*splits: Examples) -> Iterator[Pair]:
    """Unlike `Batches`, this gives one rank every example."""
    for examples in splits:
        for start in range(0, len(examples), _AT_ONCE):
            part = examples.take(np.arange(start, min(start + _AT_ONCE, len(examples))))
            yield part.inputs, part.targets


def _located(
    record: Record, run_dir: Path, reader: str | None, root: str | None, trusted: bool
) -> dict[str, Any]:
    data = record.config["data"]
    if reader in (None, data["name"]):
        return confirmed_data(record, run_dir, root, trusted=trusted, option="--data-root {}")
    if reader in ("csv", "text", "custom"):
        raise GengapError(
            f"The reader {reader} needs settings that this run lacks. Give a copy as a "
            "standard data set, a folder of images, IDX files or an npz file."
        )
    if reader in OWN_DATA and not root:
        raise GengapError("The data has no standard place. Say where it is: --data-root PATH.")
    shared = {key: data[key] for key in ("image_size", "batch_size")}
    return {"name": reader, "root": root, "download": False, **shared}
