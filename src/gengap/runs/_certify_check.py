"""Verifying the certificate in a run's folder."""

from dataclasses import asdict
from pathlib import Path

from gengap._errors import GengapError
from gengap.pacbayes._certificate import Certificate
from gengap.pacbayes._certified import CERTIFICATE_FILE, Certified
from gengap.pacbayes._check import check, compare
from gengap.runs._certify_task import certificate_metrics, make_task
from gengap.runs._identity import OWN_DATA
from gengap.runs._record import Record
from gengap.runs._run import error_metrics
from gengap.runs._schema import parse
from gengap.runs._settings import Settings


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
    settings = parse(Settings, record.config)
    _compare_with_config(stored, settings)
    data = settings.data
    if data.name != "digits":
        here = data.root if data.root and Path(data.root).exists() else None
        if data.name in OWN_DATA and not (data_root or here):
            raise GengapError(f"The data is not at {data.root}. Say where it is: --data-root PATH.")
        # A stored config is no reason to contact anybody.
        data = data.model_copy(update={"root": data_root or here, "download": False})
    examples = data.build(settings.seed)
    task = make_task(settings.model, data, examples)
    compare(
        {"provenance.data_fingerprint": record.provenance.get("data_fingerprint")},
        {"provenance.data_fingerprint": data.load().fingerprint},
        hint="This is not the data that was certified.",
    )
    certified = check(stored, run_dir, task, fresh)
    # Last, so that a changed certificate is not blamed on the metrics.
    _compare_with_metrics(stored, settings, record, examples.num_classes)
    return certified


def _compare_with_config(stored: Certificate, settings: Settings) -> None:
    if settings.pacbayes is None:
        raise GengapError("config.pacbayes is missing. Restore it.")
    options, design = settings.pacbayes.build(), stored.design
    configured = {
        "seed": settings.seed,
        "k": options.k,
        "projector": options.projector,
        "inequality": options.inequality,
        "learnt_prior": options.learnt_prior and asdict(options.learnt_prior),
    }
    compare(
        {"delta": stored.delta, "design": {name: asdict(design)[name] for name in configured}},
        {"delta": options.delta, "design": configured},
        hint="The certificate does not match the run's config.",
    )
    is_enough = 0 <= stored.counts.draws - options.draws < stored.n
    if stored.classifier == "stochastic" and not is_enough:
        raise GengapError("counts.draws does not match config.pacbayes.draws and n.")


def _compare_with_metrics(
    stored: Certificate, settings: Settings, record: Record, num_classes: int
) -> None:
    """The metrics repeat some terms, and reports read them there."""
    metrics = certificate_metrics(stored)
    if "train" not in settings.stages:
        errors = stored.empirical_risk, stored.test_error or 0.0
        metrics |= error_metrics(*errors, stored.label_noise, num_classes)
    compare(
        {"metrics": {name: record.metrics.get(name) for name in metrics}},
        {"metrics": metrics},
        hint="The metrics do not match the certificate.",
    )
