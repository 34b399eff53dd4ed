"""Which capacity measure ranks networks as their generalization does."""

import operator
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from gengap._errors import GengapError
from gengap.report.analysis import _scores as scores
from gengap.report.analysis._columns import (
    GAP,
    measure_columns,
    number_columns,
    setting_columns,
    tasks_of,
)
from gengap.report.analysis._groups import Group, group_runs
from gengap.report.analysis._series import series_along, split_by, split_by_task, swept_settings
from gengap.runs.store import TaskSummary

OVERALL = "all"
_COLUMNS = (
    *("pool", "varied", "measure", "target", "tau", "low", "high", "settings", "unfit"),
    *("granulated_tau", "granulated_low", "granulated_high"),
    *("sign_error", "sign_error_low", "sign_error_high", "sign_error_p90", "sign_error_worst"),
    *("environments", "noise", "within_noise"),
)


@dataclass(frozen=True)
class Pool:
    """Groups that share their task, their data and their way of measuring, with each network once.

    Attributes:
        pairs: For each setting, the pairs of groups that differ in it alone, as rows of two
            positions in `groups` and the number of the series that they belong to.
    """

    name: str
    groups: list[Group]
    pairs: dict[str, np.ndarray]

    @property
    def task(self) -> TaskSummary:
        return self.groups[0].task


def compare_measures(
    runs: pd.DataFrame,
    settings: Sequence[str] | None = None,
    measures: Sequence[str] | None = None,
    *,
    targets: Sequence[str] | None = None,
    test_examples: int | None = None,
) -> pd.DataFrame:
    """Score each measure as a predictor of the generalization gap and of the test error.

    Args:
        runs: The table of `load_runs`, or any with a row for each run.
        settings: The columns that define a setting. Needed for a table of your own.
        measures: The columns to score. Default: all others that hold numbers and are no outcome,
            and the training error as a baseline.
        targets: The columns to predict. Default: `generalization_gap` and `test_error`. For
            another task, its first metric takes the error's place.
        test_examples: The size of the test set, which the sign error and the noise need.
            Default: the column of that name.

    Returns:
        A row for each pool, measure, target and `varied`, which is "all" or the one setting in
        which the counted pairs differ. The scores are Kendall's τ-b, the granulated τ and the
        robust sign error, with 95% bootstrap intervals over seeds. Where `within_noise` is true,
        the targets differ by no more than chance explains, and the scores mean nothing.
        docs/measures.md defines the columns.

    Raises:
        GengapError: If a named column is missing or holds text, or the settings are unknown.
    """
    groups = group_runs(runs, settings)
    return compare_groups(runs, groups, settings, measures, targets, test_examples)


def compare_groups(
    runs: pd.DataFrame,
    groups: Sequence[Group],
    settings: Sequence[str] | None = None,
    measures: Sequence[str] | None = None,
    targets: Sequence[str] | None = None,
    test_examples: int | None = None,
) -> pd.DataFrame:
    """`compare_measures`, for runs that are grouped already."""
    if test_examples is not None and not test_examples > 0:
        raise GengapError(f"test_examples is {test_examples}. Give the size of the test set.")
    if targets is not None:
        targets = number_columns(runs, targets, "targets")
    elif not {GAP, "status", *(task.columns[1] for task in tasks_of(runs))} & set(runs):
        raise GengapError(
            "The table has no generalization_gap or test_error. Name the columns to predict: "
            "targets=[...]."
        )
    excluded = [*setting_columns(runs, settings), *(targets or ())]
    scored = measure_columns(runs, excluded, measures)
    rows: list[dict[str, Any]] = []
    for pool in pools(groups, scored):
        training, test = pool.task.columns[:2]
        has_baseline = measures is None and training in runs and training not in excluded
        own_measures = [*scored, training] if has_baseline else scored
        usual = [target for target in (GAP, test) if target in runs]
        own_targets = number_columns(runs, usual, "targets") if targets is None else targets
        if len(pool.groups) > 1:
            rows += _compare(pool, own_measures, own_targets, test_examples)
    return pd.DataFrame(rows, columns=list(_COLUMNS))


def ranking(rows: pd.DataFrame) -> list[str]:
    """The measures in one pool's rows for one target, best first by their overall τs."""
    overall = rows[rows["varied"] == OVERALL]
    return list(overall.sort_values(["granulated_tau", "tau"], ascending=False)["measure"])


def pools(groups: Sequence[Group], measures: Sequence[str]) -> Iterator[Pool]:
    """The sets of groups that can be ranked together by any of `measures`."""
    # Every run has a parameter count, measured or not.
    telling = [measure for measure in measures if measure != "num_parameters"] or measures
    measured = [group for group in groups if any(map(group.has, telling))]
    keys = measured[0].settings if measured else ()
    ways = [key for key in keys if key == "data_fingerprint" or key.startswith("callbacks.")]
    parts = [part for same_task in split_by_task(measured) for part in split_by(same_task, ways)]
    for number, members in enumerate(parts, start=1):
        chosen = _representatives(members, measures)
        distinct = [group for group in members if chosen[group] is group]
        place = {group: distinct.index(chosen[group]) for group in members}
        names = dict.fromkeys(str(g.settings["name"]) for g in members if "name" in g.settings)
        series: dict[str, list[set[int]]] = {}
        # gengap's `name` tells experiments apart. In a user's table it is a setting like any other.
        for experiment in split_by(members, ["name"] if "data_fingerprint" in keys else []):
            for key in swept_settings(experiment):
                for part in series_along(experiment, key):
                    series.setdefault(key, []).append({place[group] for group in part})
        pairs = {key: found for key in series if len(found := _pairs(series[key]))}
        yield Pool(f"{number}: {', '.join(names)}".rstrip(": "), distinct, pairs)


def _representatives(groups: Sequence[Group], measures: Sequence[str]) -> dict[Group, Group]:
    """Of groups that share a network, the one with most measures and runs represents all."""
    holders: dict[Any, Group] = {}
    chosen = {}
    for group in sorted(groups, key=lambda g: (-sum(map(g.has, measures)), -len(g.runs))):
        networks = [run["network"] for run in group.runs if run.get("network") and "code" in run]
        chosen[group] = next((holders[n] for n in networks if n in holders), group)
        holders |= {network: chosen[group] for network in networks if network not in holders}
    return chosen


def _pairs(series: Sequence[set[int]]) -> np.ndarray:
    """Rows as in `Pool.pairs`. A pair that several series hold belongs to the largest."""
    numbers: dict[tuple[int, int], int] = {}
    for number, members in enumerate(sorted(series, key=len, reverse=True)):
        for pair in combinations(sorted(members), 2):
            numbers.setdefault(pair, number)
    return np.array([(*pair, number) for pair, number in numbers.items()])


def _compare(
    pool: Pool, measures: Sequence[str], targets: Sequence[str], test_examples: int | None
) -> Iterator[dict[str, Any]]:
    groups, resamples = pool.groups, scores.Resamples(pool.groups)
    means = {metric: resamples.means(metric) for metric in (*measures, *targets)}
    values = [np.column_stack([group.values(measure) for measure in measures]) for group in groups]
    sizes = np.array([test_examples or group.mean("test_examples") for group in groups])
    # Settings that always change together have the same pairs, and count once overall.
    distinct = list({pairs.tobytes(): key for key, pairs in pool.pairs.items()}.values())
    scopes = {OVERALL: _pairs([set(range(len(groups)))]), **pool.pairs}
    noise, orders, errors = {}, {}, {}
    for target in targets:
        gaps = [group.values(target) for group in groups]
        are_fractions = pool.task.metrics[0].is_fraction and _are_fractions(target, gaps, sizes)
        counted = sizes if are_fractions else sizes * np.nan
        noise[target] = scores.standard_errors(groups, target, sizes)
        orders[target] = {key: scores.signs(means[target], pairs) for key, pairs in scopes.items()}
        errors[target] = own = {
            varied: scores.SignErrors.of(pairs[:, :2], values, gaps, counted, resamples.counts)
            for varied, pairs in (pool.pairs | {OVERALL: scopes[OVERALL][:0]}).items()
        }
        own[OVERALL] = reduce(operator.add, (own[key] for key in distinct), own[OVERALL])
    rows: dict[tuple[str, str, str], tuple[Any, ...]] = {}
    for column, measure in enumerate(measures):
        own_orders = {key: scores.signs(means[measure], pairs) for key, pairs in scopes.items()}
        for target in targets:
            is_defined = ~np.isnan(means[measure][:, 0] + means[target][:, 0])
            granulated: dict[str, np.ndarray] = {}
            for varied in (*pool.pairs, OVERALL):
                if not (used := is_defined[scopes[varied][:, :2]].all(axis=1)).any():
                    continue
                used = slice(None) if used.all() else used  # A mask would copy all the signs.
                pairs = scopes[varied][used]
                both = own_orders[varied][used], orders[target][varied][used]
                if varied == OVERALL:
                    parts = [granulated[key] for key in distinct if key in granulated]
                    granulated[varied] = np.mean(parts or [np.full(1, np.nan)], axis=0)
                else:
                    granulated[varied] = scores.granulated_tau(*both, pairs[:, 2])
                members = np.unique(pairs[:, :2])
                rows[varied, measure, target] = (
                    *scores.interval(scores.tau_b(*both)),
                    *(len(members), sum(groups[index].unfit > 0 for index in members)),
                    *scores.interval(granulated[varied]),
                    *errors[target][varied].summary(column),
                    np.sqrt(np.mean(noise[target][members] ** 2)),
                    scores.is_within_noise(means[target][:, 0], noise[target], pairs),
                )
    for key in sorted(rows, key=lambda key: list(scopes).index(key[0])):
        yield dict(zip(_COLUMNS, (pool.name, *key, *rows[key]), strict=True))


def _are_fractions(target: str, gaps: Sequence[np.ndarray], sizes: np.ndarray) -> bool:
    """The sign error's weights come from Hoeffding's inequality, which needs values up to 1."""
    if np.isnan(sizes).all() or not (np.abs(np.concatenate(gaps)) > 1).any():
        return True
    warnings.warn(
        f"{target} has values beyond ±1, so it gets no sign error. Give error rates as fractions.",
        stacklevel=6,
    )
    return False
