"""The tables of the report's page, as text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from gengap.bounds import certified_error, intrinsic_dimension, round_up
from gengap.report._comparison import MEASURES, OVERALL, TARGETS
from gengap.report._summary import Group, describe, series_along, split_by, swept_settings
from gengap.runs.store import Record

_METRICS = {
    "num_parameters": ("d", ",.0f"),
    "train_error": ("Training error", ".4f"),
    "test_error": ("Test error", ".4f"),
    "generalization_gap": ("Gap", ".4f"),
    "local_ed": ("ED", ",.0f"),
    "local_ed_normalized": ("ED / d", ".4f"),
    "untrained_local_ed_normalized": ("ED / d, untrained", ".4f"),
    "error_bound": ("Certified error", ".4f"),
}


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def problems_table(runs: pd.DataFrame) -> Table:
    left_out = runs.loc[runs["status"] != "finished", ["run", "status", "error"]]
    return Table(
        "Runs left out",
        "These are in no mean and no figure. A killed run stays “running” until it is repeated.",
        ["Run", "Status", "Reason"],
        [[run, status, error or ""] for run, status, error in left_out.itertuples(index=False)],
    )


def means_tables(groups: Sequence[Group]) -> Iterator[Table]:
    for experiment in split_by(groups, ["name"]):
        keys = swept_settings(experiment)
        metrics = [m for m in _METRICS if any(not math.isnan(g.mean(m)) for g in experiment)]
        rows = [
            [
                *("null" if group.settings[k] is None else str(group.settings[k]) for k in keys),
                f"{len(group.runs)} ({group.unfit} unfit)" if group.unfit else str(len(group.runs)),
                *(_mean_and_std(group, metric) for metric in metrics),
            ]
            for group in experiment
        ]
        note = "Mean ± standard deviation over seeds. Unfit runs kept a training error above 1%."
        header = [*keys, "Seeds", *(_METRICS[metric][0] for metric in metrics)]
        yield Table(str(experiment[0].settings.get("name")), note, header, rows)


def _mean_and_std(group: Group, metric: str) -> str:
    mean, std, spec = group.mean(metric), group.std(metric), _METRICS[metric][1]
    if math.isnan(mean):
        return "–"
    exact = math.isnan(std) or metric == "num_parameters"
    shown = round_up(mean) if metric == "error_bound" else format(mean, spec)
    return shown if exact else f"{shown} ± {std:{spec}}"


def comparison_tables(comparison: pd.DataFrame) -> Iterator[Table]:
    for pool, rows in comparison.groupby("pool", sort=False):
        cells = {(row.measure, row.varied, row.target): row for row in rows.itertuples()}
        columns = [(varied, target) for varied in rows["varied"].unique() for target in TARGETS]
        most = rows.groupby("varied")["settings"].max()
        header = [
            f"{TARGETS[target]}, {'all runs' if varied == OVERALL else f'varying {varied}'} "
            f"({most[varied]} settings)"
            for varied, target in columns
        ]
        body = [
            [label, *(_tau(cells.get((measure, *column)), most[column[0]]) for column in columns)]
            for measure, label in MEASURES.items()
            if measure in set(rows["measure"])
        ]
        note = (
            "Kendall's τ of the means over seeds, with a 95% bootstrap interval over seeds. At "
            "+1 the measure ranks the settings as the gap or test error does. † includes runs that "
            "did not fit their training set. ‡ the measure is undefined for some of the settings."
        )
        yield Table(
            f"Which measure predicts generalization? ({pool})", note, ["τ with", *header], body
        )


def _tau(row: pd.Series | None, settings: int) -> str:
    if row is None or math.isnan(row.tau):
        return "–"
    interval = "" if math.isnan(row.low) else f" [{row.low:+.2f}, {row.high:+.2f}]"
    return f"{row.tau:+.2f}{interval}{'†' * bool(row.unfit)}{'‡' * bool(row.settings < settings)}"


def dimension_grid(groups: Sequence[Group], folder: Path) -> pd.DataFrame:
    """A row for each n and γ, of the runs that were given a list of either."""
    rows = [
        {"run": run["run"], **point}
        for group in groups
        if any(isinstance(group.settings.get(f"callbacks.{key}"), str) for key in ("n", "gamma"))
        for run in group.runs
        for point in (Record.read(folder / run["run"]).effective_dimension or {}).get(
            "midpoint", []
        )
    ]
    return pd.DataFrame(rows)


def dimension_table(grid: pd.DataFrame) -> Table:
    specs = {"run": "", "n": ",", "gamma": "g", "local_ed": ",.0f", "log_theorem_rhs": ",.0f"}
    return Table(
        "ED against n and γ",
        "The last column is the log of Theorem 4.1's right-hand side, with ε = 1/√n, the constant "
        "2√d and B = M = 1. At 0 or above the theorem says nothing, and it is never a certificate.",
        ["Run", "n", "γ", "ED", "log RHS"],
        [
            [format(row[key], spec) for key, spec in specs.items()]
            for row in grid.to_dict("records")
        ],
    )


def intrinsic_dimensions(groups: Sequence[Group]) -> Table:
    """For each sweep over k that includes the full network, which is k=null."""
    rows = []
    projected = [group for group in groups if group.settings.get("stages") == '["subspace"]']
    for series in series_along(projected, "pacbayes.k"):
        accuracies = {g.settings["pacbayes.k"]: 1 - g.mean("test_error") for g in series}
        if (full := accuracies.pop(None, None)) is not None:
            k = intrinsic_dimension(accuracies, full)
            found = (
                [f"above {max(accuracies)}", "–"] if k is None else [str(k), f"{accuracies[k]:.4f}"]
            )
            others = [key for key in swept_settings(projected) if key not in ("name", "pacbayes.k")]
            label = f"{series[0].settings['name']} {describe(series[0], others)}".strip()
            rows.append([label, f"{full:.4f}", *found])
    return Table(
        "Intrinsic dimension",
        "The smallest swept k whose mean test accuracy reaches 90% of the full network's.",
        ["Sweep", "Full network's accuracy", "k", "Accuracy at k"],
        rows,
    )


def best_certificates(groups: Sequence[Group], folder: Path) -> Table:
    """The best of each kind, at the price of having chosen it."""
    rows = []
    certified = [group for group in groups if not math.isnan(group.mean("error_bound"))]
    for same_task in split_by(certified, ["data_fingerprint", "data.label_noise"]):
        runs = [run["run"] for group in same_task for run in group.runs]
        records = {run: Record.read(folder / run).certificate or {} for run in runs}
        kinds = {run: (c["prior"], c["classifier"], c["delta"]) for run, c in records.items()}
        for kind in dict.fromkeys(kinds.values()):
            rivals = [run for run in runs if kinds[run] == kind]
            paid = {run: certified_error(records[run], best_of=len(rivals)) for run in rivals}
            best = min(rivals, key=paid.__getitem__)
            bounds = (
                certified_error(records[best]),
                paid[best],
                records[best].get("holdout_bound"),
            )
            shown = ("–" if bound is None else round_up(bound) for bound in bounds)
            rows.append([best, *map(str, kind), str(len(rivals)), *shown])
    return Table(
        "Best certificates",
        "Picking the best of N divides δ by N: quote the bound “as the best of N”. Learnt and "
        "data-free priors are never ranked together, and a mean of bounds is no certificate.",
        [
            "Run",
            "Prior",
            "Classifier",
            "δ",
            "N",
            "On its own",
            "As the best of N",
            "Prior's hold-out",
        ],
        rows,
    )
