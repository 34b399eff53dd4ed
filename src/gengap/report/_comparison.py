"""Which capacity measure ranks networks as their generalization does."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from gengap.report._summary import Group, group_runs, series_along, split_by, swept_settings

MEASURES = {
    "local_ed": "Local ED",
    "local_ed_normalized": "Local ED / d",
    "untrained_local_ed_normalized": "Local ED / d, untrained",
    "num_parameters": "Parameter count",
    "frobenius_product": "Product of Frobenius norms",
    "spectral_product": "Product of spectral norms",
    "distance_from_start": "Distance from the start",
    "path_norm": "Path norm",
    "inverse_margin": "Inverse margin",
    "spectral_margin": "Spectrally normalised margin",
    "fisher_rao_norm": "Fisher–Rao norm",
    "sharpness": "PAC-Bayes sharpness",
    "maddox_dimension": "Σλ/(λ + α)",
}
TARGETS = {"generalization_gap": "gap", "test_error": "test error"}
OVERALL = "all"
# Measures taken on other data, or in another way, are never ranked together.
_POOL = (
    "data_fingerprint",
    "callbacks.fisher",
    "callbacks.examples",
    "callbacks.n",
    "callbacks.gamma",
    "callbacks.samples",
    "callbacks.epsilon",
)
_RESAMPLES = 1000
_COLUMNS = ["pool", "varied", "measure", "target", "tau", "low", "high", "settings", "unfit"]


def compare_measures(runs: pd.DataFrame) -> pd.DataFrame:
    """Kendall's τ-b of each measure with the generalization gap and with the test error.

    τ ranks the means over seeds. `varied` is "all" for all pairs of settings, or names the one
    setting in which the counted pairs differ. `low` and `high` are a 95% bootstrap interval from
    resampling each setting's seeds; it is NaN if a setting has only one. `settings` counts those
    at which the measure is defined, and `unfit` those of them with a run that did not fit its
    training set. A `pool` is the experiments that share their data and their way of measuring.
    """
    measured = [g for g in group_runs(runs) if not np.isnan(g.mean("local_ed"))]
    rows = []
    for number, pool in enumerate(split_by(measured, _POOL), start=1):
        names = ", ".join(dict.fromkeys(str(group.settings.get("name")) for group in pool))
        means = _resampled_means(pool)
        for varied, series in _scopes(pool).items():
            scope = {"pool": f"{number}: {names}", "varied": varied}
            rows += [scope | row for row in _compare(pool, series, means)]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _scopes(pool: list[Group]) -> dict[str, list[list[Group]]]:
    experiments = split_by(pool, ["name"])
    scopes = {OVERALL: [pool]} if len(pool) > 1 else {}
    for experiment in experiments:
        for key in swept_settings(experiment):
            if series := series_along(experiment, key):
                scopes.setdefault(key, []).extend(series)
    return scopes


def _resampled_means(pool: Sequence[Group]) -> dict[str, np.ndarray]:
    """For each metric, an array of (group, resample); resample 0 is the runs as they are."""
    generator = np.random.default_rng(0)
    resamples = _RESAMPLES if all(len(group.runs) > 1 for group in pool) else 0
    picks = [
        np.vstack([np.arange(size), generator.integers(size, size=(resamples, size))])
        for size in (len(group.runs) for group in pool)
    ]
    return {
        # Sorted, so that equal picks in another order round alike and stay tied.
        metric: np.array(
            [np.sort(g.values(metric)[p]).mean(axis=1) for g, p in zip(pool, picks, strict=True)]
        )
        for metric in (*MEASURES, *TARGETS)
    }


def _compare(
    pool: list[Group], series: list[list[Group]], means: dict[str, np.ndarray]
) -> list[dict[str, Any]]:
    index = {group: position for position, group in enumerate(pool)}
    pairs = np.array([(index[a], index[b]) for part in series for a, b in combinations(part, 2)])
    targets = {target: _signs(means[target], pairs) for target in TARGETS}
    rows = []
    for measure in MEASURES:
        defined = ~np.isnan(means[measure][pairs, 0]).any(axis=1)
        if not defined.any():
            continue
        signs, groups = _signs(means[measure], pairs[defined]), np.unique(pairs[defined])
        for target, target_signs in targets.items():
            taus = _tau(signs, target_signs if defined.all() else target_signs[defined])
            resampled = taus[1:][~np.isnan(taus[1:])]
            has_interval = len(resampled) and not np.isnan(taus[0])
            low, high = np.quantile(resampled, [0.025, 0.975]) if has_interval else [np.nan] * 2
            rows.append(
                {"measure": measure, "target": target, "tau": taus[0], "low": low, "high": high}
                | {"settings": len(groups), "unfit": sum(pool[i].unfit > 0 for i in groups)}
            )
    return rows


def _signs(means: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Each pair's order in each resample, as −1, 0 or 1. In pieces, since pairs can be many."""
    pieces = np.array_split(pairs, 1 + len(pairs) // 256)
    sides = ((means[piece[:, 0]], means[piece[:, 1]]) for piece in pieces)
    return np.concatenate([(a > b).view(np.int8) - (a < b).view(np.int8) for a, b in sides])


def _tau(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    def total(values: np.ndarray) -> np.ndarray:
        return values.sum(axis=0, dtype=np.int32).astype(float)

    with np.errstate(invalid="ignore"):
        return total(first * second) / np.sqrt(total(first * first) * total(second * second))
