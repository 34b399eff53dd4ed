"""Runs that differ only in their seed."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gengap._errors import GengapError
from gengap.report.analysis._columns import metric_columns, setting_columns
from gengap.report.analysis._runs import FIT_ERROR
from gengap.report.analysis._series import swept_settings
from gengap.report.analysis._settings import as_cell, is_setting, meanings


@dataclass(frozen=True, eq=False)
class Group:
    """Finished runs with the same settings. A setting that does not apply to them is None."""

    settings: dict[str, Any]
    runs: list[dict[str, Any]]

    def values(self, metric: str) -> np.ndarray:
        """One for each run, and NaN where the run has none."""
        return np.array([run.get(metric) for run in self.runs], dtype=float)

    def mean(self, metric: str) -> float:
        """NaN unless every run has a value, so that a mean always has the group's count."""
        return float(self.values(metric).mean())

    def std(self, metric: str) -> float:
        with np.errstate(invalid="ignore"):  # A user's table may hold infinities.
            return float(self.values(metric).std(ddof=1)) if len(self.runs) > 1 else np.nan

    def has(self, metric: str) -> bool:
        return not np.isnan(self.mean(metric))

    @cached_property
    def unfit(self) -> int:
        return int(np.sum(self.values("train_error") > FIT_ERROR))

    @cached_property
    def codes(self) -> list[str]:
        return sorted({c for run in self.runs for c in str(run.get("code") or "").splitlines()})


def group_runs(runs: pd.DataFrame, settings: Sequence[str] | None = None) -> list[Group]:
    keys = setting_columns(runs, settings)
    finished = runs[runs["status"] == "finished"] if "status" in runs else runs
    if len(runs) and not len(finished) and "network" not in runs:
        raise GengapError("No row has the status 'finished'. Drop the column `status` to use all.")
    rows = finished.astype(object).where(finished.notna(), None).to_dict("records")
    members = defaultdict(list)
    for row, meaning in zip(rows, meanings(rows, keys), strict=True):
        members[tuple(meaning.values())].append(row)
    if "seed" in runs and any(len({r["seed"] for r in m}) < len(m) for m in members.values()):
        problem = (
            "Some rows have the same settings and the same seed. If they differ in another column, "
            "list all settings in settings=[...]; if they are one run, keep one."
        )
        if settings is None:
            raise GengapError(problem)
        warnings.warn(problem, stacklevel=3)
    ordered = sorted(members, key=lambda values: [natural_order(value) for value in values])
    return [Group(dict(zip(keys, values, strict=True)), members[values]) for values in ordered]


def summarize(
    runs: pd.DataFrame, settings: Sequence[str] | None = None, measures: Sequence[str] | None = None
) -> pd.DataFrame:
    """Average runs over their seeds.

    One row for each combination of settings: those settings that vary, `count`, `unfit` (how many
    runs kept a training error above 1%), `code_versions` (how many the runs come from), and each
    metric's `_mean` and sample `_std`.

    Args:
        runs: The table of `load_runs`, or any with a row for each run.
        settings: The columns that define a setting. Needed for a table of your own.
        measures: The columns to average. Default: all others that hold numbers.
    """
    groups = group_runs(runs, settings)
    keys, swept = setting_columns(runs, settings), swept_settings(groups)
    metrics = [column for column in metric_columns(runs, keys, measures) if column != "unfit"]
    incidental = [column for column in runs if is_setting(column) and column not in swept]
    described = _describing(groups, incidental) if settings is None else []
    rows = []
    for group in groups:
        row = {key: group.settings[key] for key in swept}
        row |= {key: group.runs[0][key] for key in described}
        row |= {"count": len(group.runs), "unfit": group.unfit, "code_versions": len(group.codes)}
        for metric in metrics:
            row |= {f"{metric}_mean": group.mean(metric), f"{metric}_std": group.std(metric)}
        rows.append(row)
    return pd.DataFrame(rows, columns=None if rows else ["count"])


def _describing(groups: Sequence[Group], keys: Sequence[str]) -> list[str]:
    """Those of `keys` that differ between the groups and within none."""
    found = []
    for key in keys:
        values = [{as_cell(run[key]) for run in group.runs} for group in groups]
        if "." in key and all(len(v) == 1 for v in values) and len(set().union(*values)) > 1:
            found.append(key)
    return found


def natural_order(value: Any) -> tuple[int, Any]:
    """Nothing, then numbers, then text in which epoch2 comes before epoch10."""
    if value is None or isinstance(value, int | float):
        return int(value is not None), value or 0
    parts = re.split(r"([0-9]+)", str(value))
    return 2, [int(part) if index % 2 else part for index, part in enumerate(parts)]
