"""The void certificates, and the best of the others."""

from collections import defaultdict
from collections.abc import Mapping

import pandas as pd

from gengap.bounds import certified_error, class_bounds, round_up
from gengap.report.analysis import Details
from gengap.report.tables._table import Table


def void_certificates(details: Mapping[str, Details]) -> Table:
    certificates = {run: of_run.certificate for run, of_run in details.items()}
    return Table(
        "Void certificates",
        "An assumption behind them is visibly broken, so the report shows no bound for them.",
        ["Run", "Why"],
        [[run, reason] for run, c in certificates.items() if c for reason in c.void],
        text_columns=2,
    )


def best_certificates(runs: pd.DataFrame, details: Mapping[str, Details]) -> Table:
    """The best certificate of each kind on each data set, at the price of having chosen it."""
    rivals, trained, headings = defaultdict(list), defaultdict(set), []
    for run in runs.to_dict("records"):
        if run["network"] and "train" in str(run.get("stages")):
            trained[run["data_fingerprint"], run["task_metrics"]].add(run["network"])
        if run["run"] in details and (certificate := details[run["run"]].certificate):
            noise = str(certificate.terms.get("label_noise") or 0)
            data = run["data_fingerprint"], noise, run["task_metrics"]
            rivals[data, tuple(certificate.kind.values())].append((run, certificate))
            headings = list(certificate.kind)
    rows = []
    for ((fingerprint, _, task), kind), found in rivals.items():
        originals = [c for run, c in found if run["status"] != "duplicate"]
        tried = [(r, c) for r, c in found if r["status"] != "duplicate" or c not in originals]
        count = len(tried)
        if found[0][1].terms["inequality"] == "holdout":
            # Every trained network shows its test error, so those without a certificate compete.
            count += len(trained[fingerprint, task] - {run["network"] for run, _ in found})
        # A void certificate was tried too, so it counts in N, but it cannot be the best.
        valid = {run["run"]: c for run, c in tried if run["status"] == "finished" and not c.void}
        paid = {run: certified_error(c.terms, best_of=count) for run, c in valid.items()}
        if paid:
            best = min(paid, key=paid.__getitem__)
            bounds = round_up(certified_error(valid[best].terms)), round_up(paid[best])
            rows.append([best, *kind, str(count), *bounds, valid[best].holdout])
            if classes := valid[best].classes:
                paid_by_class = map(round_up, class_bounds(valid[best].terms, count))
                for (name, own), as_best in zip(classes, paid_by_class, strict=True):
                    rows.append([f"{best}: {name}", *kind, str(count), own, as_best, "–"])
    return Table(
        "Best certificates",
        "Picking the best of N divides δ by N: quote the bound “as the best of N”. Certificates of "
        "different kinds, or on differently read data, have their own rows, and a choice between "
        "rows is not paid for. A mean of bounds is no certificate.",
        ["Run", *headings, "N", "On its own", "As the best of N", "Prior's hold-out"],
        rows,
        text_columns=len(headings),
    )
