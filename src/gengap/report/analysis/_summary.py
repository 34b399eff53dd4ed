"""The table of means over seeds."""

from collections.abc import Sequence

import pandas as pd

from gengap.report.analysis._columns import metric_columns, setting_columns
from gengap.report.analysis._groups import Group, group_runs
from gengap.report.analysis._series import swept_settings
from gengap.report.analysis._settings import as_cell, is_setting


def summarize(
    runs: pd.DataFrame, settings: Sequence[str] | None = None, measures: Sequence[str] | None = None
) -> pd.DataFrame:
    """Average runs over their seeds.

    Args:
        runs: The table of `load_runs`, or any with a row for each run.
        settings: The columns that define a setting. Needed for a table of your own.
        measures: The columns to average. Default: all others that hold numbers.

    Returns:
        A row for each combination of settings. Its columns are the settings that vary, `count`,
        `unfit` (how many runs kept a training error above 1%), `code_versions` (how many the runs
        come from), and each metric's `_mean` and sample `_std`.

    Raises:
        GengapError: If a named column is missing or holds text, or the settings are unknown.
    """
    return summarize_groups(runs, group_runs(runs, settings), settings, measures)


def summarize_groups(
    runs: pd.DataFrame,
    groups: Sequence[Group],
    settings: Sequence[str] | None = None,
    measures: Sequence[str] | None = None,
) -> pd.DataFrame:
    """`summarize`, for runs that are grouped already."""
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
