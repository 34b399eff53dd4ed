"""Runs that differ only in their seed, and the series that such groups form."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gengap.report._runs import is_setting, metric_columns


@dataclass(frozen=True, eq=False)
class Group:
    """Finished runs with the same settings. A setting that does not apply to them is None."""

    settings: dict[str, Any]
    runs: list[dict[str, Any]]

    def values(self, metric: str) -> np.ndarray:
        """One for each run, and NaN where the run has none."""
        return np.array([run.get(metric, np.nan) for run in self.runs], dtype=float)

    def mean(self, metric: str) -> float:
        """NaN unless every run has a value, so that a mean always has the group's count."""
        return float(self.values(metric).mean())

    def std(self, metric: str) -> float:
        return float(self.values(metric).std(ddof=1)) if len(self.runs) > 1 else np.nan

    @cached_property
    def unfit(self) -> int:
        return int(np.nansum(self.values("unfit")))


def group_runs(runs: pd.DataFrame) -> list[Group]:
    keys = [column for column in runs if is_setting(column)]
    members = defaultdict(list)
    for run in runs[runs["status"] == "finished"].to_dict("records"):
        members[tuple(None if pd.isna(run[key]) else run[key] for key in keys)].append(run)
    ordered = sorted(members, key=lambda values: [_order(value) for value in values])
    return [Group(dict(zip(keys, values, strict=True)), members[values]) for values in ordered]


def summarize(runs: pd.DataFrame) -> pd.DataFrame:
    """Average the finished runs of `load_runs` over their seeds.

    One row for each combination of settings: those settings that vary, `count`, `unfit` (how many
    runs kept a training error above 1%), and each metric's `_mean` and sample `_std`.
    """
    groups = group_runs(runs)
    keys = swept_settings(groups)
    metrics = [column for column in metric_columns(runs) if column != "unfit"]
    rows = []
    for group in groups:
        row = {key: group.settings[key] for key in keys}
        row |= {"count": len(group.runs), "unfit": group.unfit}
        for metric in metrics:
            row |= {f"{metric}_mean": group.mean(metric), f"{metric}_std": group.std(metric)}
        rows.append(row)
    return pd.DataFrame(rows, columns=None if rows else ["count"])


def swept_settings(groups: Sequence[Group]) -> list[str]:
    keys = groups[0].settings if groups else ()
    swept = [key for key in keys if len({group.settings[key] for group in groups}) > 1]
    # Other data under another name says nothing new.
    if len(split_by(groups, set(swept) - {"data_fingerprint"})) == len(groups):
        return [key for key in swept if key != "data_fingerprint"]
    return swept


def split_by(groups: Iterable[Group], keys: Iterable[str]) -> list[list[Group]]:
    parts, keys = defaultdict(list), list(keys)
    for group in groups:
        parts[tuple(group.settings.get(key) for key in keys)].append(group)
    return list(parts.values())


def series_along(groups: Sequence[Group], key: str) -> list[list[Group]]:
    """The sets of two or more groups in which only `key` changes, with what follows from it."""
    tied = tied_to(groups, key)
    parts = split_by(groups, [other for other in swept_settings(groups) if other not in tied])
    return [part for part in parts if len(split_by(part, [key])) > 1]


def tied_to(groups: Sequence[Group], key: str) -> list[str]:
    """`key`, its copies by interpolation, and for `optimizer.name`, say, all of `optimizer`."""
    section, _, field = key.rpartition(".")

    def is_tied(other: str) -> bool:
        if all(group.settings[other] == group.settings[key] for group in groups):
            return True
        follows = len(split_by(groups, [key, other])) == len(split_by(groups, [key]))
        return follows and field == "name" and other.startswith(f"{section}.")

    return [other for other in swept_settings(groups) if is_tied(other)]


def describe(group: Group, keys: Iterable[str]) -> str:
    values = {key: group.settings[key] for key in keys if group.settings[key] is not None}
    if "data_fingerprint" in values:
        values["data_fingerprint"] = values["data_fingerprint"][:8]
    return ", ".join(f"{key}={value}" for key, value in values.items())


def _order(value: Any) -> tuple[int, Any]:
    return (0, value) if isinstance(value, int | float) else (1, str(value))
