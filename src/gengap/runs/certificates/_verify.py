"""Verifying the certificate in a run's folder."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from gengap._errors import GengapError
from gengap.pacbayes.proof import CERTIFICATE_FILE, Certificate, Certified, check, compare
from gengap.runs.certificates._task import certificate_metrics, make_task
from gengap.runs.store import OWN_DATA, Record, error_metrics, stored_data, stored_splits


def verify_run(run_dir: Path, data_root: str | None = None, fresh: bool = False) -> Certified:
    if (run_dir / CERTIFICATE_FILE).exists():
        raise GengapError(
            "This certificate is of a network of your own, which only your code can build. "
            "Call gengap.verify(folder, factory, data) in Python."
        )
    record = Record.read(run_dir)
    if record.status != "finished" or record.certificate is None:
        raise GengapError(
            f"{run_dir} holds no finished certificate. Finish a run whose stages include certify."
        )
    stored = Certificate.from_record(record.certificate)
    try:
        _compare_with_config(stored, record.config)
        data = _located(record.config["data"], data_root)
        examples = stored_data(data, record.config["seed"])
        task, stages = make_task(record.config, examples), record.config["stages"]
    except (KeyError, TypeError) as error:
        raise GengapError(f"The run's config is damaged ({error!r}). Restore it.") from error
    compare(
        {"provenance.data_fingerprint": record.provenance.get("data_fingerprint")},
        {"provenance.data_fingerprint": stored_splits(data).fingerprint},
        hint="This is not the data that was certified.",
    )
    certified = check(stored, run_dir, task, fresh)
    # Last, so that a changed certificate is not blamed on the metrics.
    _compare_with_metrics(stored, stages, record, examples.num_classes)
    return certified


def _located(data: dict[str, Any], data_root: str | None) -> dict[str, Any]:
    root = data_root or (data["root"] if data["root"] and Path(data["root"]).exists() else None)
    if data["name"] in OWN_DATA and not root:
        raise GengapError(f"The data is not at {data['root']}. Say where it is: --data-root PATH.")
    # A stored config is no reason to contact anybody.
    return data | {"root": root, "download": False}


def _compare_with_config(stored: Certificate, config: dict[str, Any]) -> None:
    options = config["pacbayes"]
    learnt = {"fraction": options["prior_fraction"], "schedule": options["subspace"]}
    configured = {name: options[name] for name in ("k", "projector", "inequality")}
    configured |= {"seed": config["seed"], "learnt_prior": learnt if learnt["fraction"] else None}
    design = {name: asdict(stored.design)[name] for name in configured}
    compare(
        {"delta": stored.delta, "design": design},
        {"delta": options["delta"], "design": configured},
        hint="The certificate does not match the run's config.",
    )
    is_enough = 0 <= stored.counts.draws - options["draws"] < stored.n
    if stored.classifier == "stochastic" and not is_enough:
        raise GengapError("counts.draws does not match config.pacbayes.draws and n.")


def _compare_with_metrics(
    stored: Certificate, stages: list[str], record: Record, num_classes: int
) -> None:
    """The metrics repeat some terms, and reports read them there."""
    metrics = certificate_metrics(stored)
    if "train" not in stages:
        errors = stored.empirical_risk, stored.test_error or 0.0
        metrics |= error_metrics(*errors, stored.label_noise, num_classes)
    compare(
        {"metrics": {name: record.metrics.get(name) for name in metrics}},
        {"metrics": metrics},
        hint="The metrics do not match the certificate.",
    )
