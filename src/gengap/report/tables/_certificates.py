"""The certificates that may be false, and the best of the others."""

from collections.abc import Sequence
from pathlib import Path

from gengap.bounds import certificate_warnings, certified_error, round_up
from gengap.report.analysis import Group, split_by
from gengap.report.tables._table import Table
from gengap.runs.store import Record


def doubtful_certificates(groups: Sequence[Group], folder: Path) -> Table:
    warned = [run["run"] for group in groups for run in group.runs if run["warnings"]]
    certificates = {run: Record.read(folder / run).certificate for run in warned}
    return Table(
        "Do not use these certificates",
        "An assumption behind them is visibly broken. Their bounds are in no mean and no figure.",
        ["Run", "Why"],
        [[run, doubt] for run, c in certificates.items() if c for doubt in certificate_warnings(c)],
        text_columns=2,
    )


def best_certificates(groups: Sequence[Group], folder: Path) -> Table:
    """The best of each kind, at the price of having chosen it."""
    rows = []
    certified = [group for group in groups if group.has("error_bound")]
    for same_task in split_by(certified, ["data_fingerprint", "data.label_noise"]):
        runs = [run["run"] for group in same_task for run in group.runs]
        records = {run: Record.read(folder / run).certificate or {} for run in runs}
        kinds = {run: (c["prior"], c["classifier"], c["delta"]) for run, c in records.items()}
        for kind in dict.fromkeys(kinds.values()):
            rivals = [run for run in runs if kinds[run] == kind]
            paid = {run: certified_error(records[run], best_of=len(rivals)) for run in rivals}
            # A certificate in doubt was tried too, so it counts in N, but it cannot be the best.
            if not (sound := [run for run in rivals if not certificate_warnings(records[run])]):
                continue
            best = min(sound, key=paid.__getitem__)
            bounds = (
                certified_error(records[best]),
                paid[best],
                records[best].get("holdout_bound"),
            )
            shown = ("–" if bound is None else round_up(bound) for bound in bounds)
            rows.append([best, *map(str, kind), str(len(rivals)), *shown])
    return Table(
        "Best certificates",
        "Picking the best of N divides δ by N: quote the bound “as the best of N”. Priors of "
        "different kinds are never ranked together, and a mean of bounds is no certificate.",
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
