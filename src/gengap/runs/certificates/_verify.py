"""Verifying the certificate in a run's folder."""

import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gengap._errors import GengapError
from gengap._targets import require_trust
from gengap.bounds import check_format
from gengap.data import DataModule, describe
from gengap.pacbayes.inequalities import check_certificate
from gengap.pacbayes.proof import Certificate, Certified, compare
from gengap.runs.certificates._copies import certified_examples
from gengap.runs.certificates._holdout import certify_trained, check_holdout
from gengap.runs.certificates._subject import certificate_metrics, make_subject
from gengap.runs.certificates._verdict import CertifiedModel, Verdict
from gengap.runs.store import (
    BACKBONE_LOADERS,
    Record,
    explaining_damage,
    flatten,
    stored_architecture,
    trained_network,
)
from gengap.tasks import Classification


def verify_run(
    run_dir: Path,
    data_root: str | None = None,
    fresh: bool = False,
    *,
    reader: str | None = None,
    backbone: str | None = None,
    trust_code: bool = False,
    trust_order: bool = False,
    independent_repeats: bool = False,
) -> Verdict:
    """Check a run's certificate, and all that its record says of the data and the network.

    The arguments are the options of `gengap-verify`.

    Returns:
        The certificate, with the data and the network that it was checked against.

    Raises:
        GengapError: If anything is wrong or cannot be checked. The message names it.
        RefutedError: If all terms are right, but the test set refutes the bound.
    """
    record = Record.read(run_dir)
    if not record.certificate or not (
        record.status == "finished" or record.certificate.get("refuted")
    ):
        raise GengapError(
            f"{run_dir} holds no finished certificate. Finish a run with the stage holdout "
            "or certify."
        )
    check_format(record.certificate)
    with explaining_damage(run_dir):
        is_holdout = "holdout" in record.config["stages"]
        if not is_holdout:
            stored = Certificate.from_record(record.certificate)
            _compare_with_config(stored, record.config)
        config = record.config | {"model": _located(record.config["model"], backbone)}
        reads_by_code = (reader or config["data"]["name"]) == "custom"
        code = [config["model"], config.get("task"), reads_by_code and config["data"]]
        require_trust(code, trust_code)
        located = record.model_copy(update={"config": config})
        examples = certified_examples(
            located, run_dir, reader, data_root, trust_code=trust_code, trust_order=trust_order
        )
    _compare_with_description(record, examples, is_copy=bool(reader or data_root))
    certified: Certified | CertifiedModel
    if is_holdout:
        certified = _check_trained(located, run_dir, examples)
    else:
        with explaining_damage(run_dir):
            subject, stages = make_subject(config, examples), record.config["stages"]
        if independent_repeats:
            subject = replace(subject, independent_repeats=True)
        certified = check_certificate(stored, run_dir, subject, fresh)
        # The metrics come last, so that a changed certificate is not blamed on them.
        _compare_with_metrics(stored, stages, record, examples.num_classes)
    name = reader or config["data"]["name"]
    place = data_root or config["data"]["root"]
    source = f"data={name} at {place}" if place and name != "digits" else f"data={name}"
    description = describe(examples.description).removeprefix("Data: ")
    return Verdict(certified, f"{source}. {description}", _network(config["model"]))


def _check_trained(record: Record, run_dir: Path, examples: DataModule) -> CertifiedModel:
    with explaining_damage(run_dir):
        stored = dict(record.certificate or {})
        compare({"task.state": record.task.state}, {"task.state": asdict(examples.task)})
        network = trained_network(record, run_dir, trusted=False)
        found = certify_trained(record.config, examples, network, run_dir)
        # Another copy of the data may name the classes differently, which has been pointed out.
        if stored["class_names"] and stored["class_names"] == (record.data or {})["classes"]:
            stored["class_names"] = found.class_names
        check_holdout(stored, found)
    compare(
        {"metrics.error_bound": record.metrics.get("error_bound")},
        {"metrics.error_bound": stored["error_bound"]},
        hint="The metrics do not match the certificate.",
    )
    return CertifiedModel(found, examples.task.predictor(network))


def _network(model: dict[str, Any]) -> str:
    if model["name"] in ("lenet", "layers", "pretrained", "mlp") and not model.get("bias"):
        return stored_architecture(model).text
    settings = ", ".join(f"{key}={value}" for key, value in model.items() if key != "name")
    return settings if model["name"] == "custom" else f"{model['name']}, {settings}"


def _compare_with_description(record: Record, examples: DataModule, is_copy: bool) -> None:
    """A record's `data` block is what readers and reports go by, so it must be true.

    Another copy of the data may name the classes differently. That is only pointed out.
    """
    if record.data is None:  # The first release did not describe the data.
        return
    found, keys = examples.description, ["train_counts", "test_counts", "input_shape"]
    if not is_copy:
        keys.append("classes")
    compare(
        {"data": {key: record.data.get(key) for key in keys}},
        {"data": {key: found[key] for key in keys}},
        hint="The record does not describe the data that was certified.",
    )
    if record.data.get("classes") != found["classes"]:
        warnings.warn(
            "The record gives the classes other names than this copy of the data does. The "
            "certificate is about the copy's.",
            stacklevel=1,
        )


def _located(model: dict[str, Any], backbone: str | None) -> dict[str, Any]:
    if model["name"] not in BACKBONE_LOADERS:
        return model
    if backbone is None and Path(model["backbone"]).exists():
        raise GengapError(
            f"The backbone is the folder {model['backbone']}, of which the certificate pins "
            "only the weights. Name it, or another copy that you trust, with --backbone."
        )
    name = backbone or model["backbone"]
    try:
        for load in BACKBONE_LOADERS[model["name"]]:
            load(name, download=bool(backbone))  # A stored config is no reason to contact anybody.
    except GengapError as error:
        raise GengapError(
            f"{error}\nTo fetch it or to use another copy, give --backbone NAME_OR_FOLDER."
        ) from error
    return model | {"backbone": name}


def _compare_with_config(stored: Certificate, config: dict[str, Any]) -> None:
    options = config["pacbayes"]
    learnt = {"fraction": options["prior_fraction"], "schedule": options["subspace"]}
    configured = {name: options[name] for name in ("k", "projector", "inequality")}
    configured |= {"seed": config["seed"], "learnt_prior": learnt if learnt["fraction"] else None}
    design = {name: asdict(stored.design)[name] for name in configured}
    found = flatten({"delta": stored.delta, "design": design})
    given = flatten({"delta": options["delta"], "design": configured})
    compare(
        found,
        {term: found.get(term) if value == "auto" else value for term, value in given.items()},
        hint="The certificate does not match the run's config.",
    )
    if stored.draw is not None and stored.draw >= options["candidates"]:
        raise GengapError("draw does not match config.pacbayes.candidates.")
    is_enough = 0 <= stored.counts.draws - options["draws"] < stored.n
    if stored.classifier == "stochastic" and not is_enough:
        raise GengapError("counts.draws does not match config.pacbayes.draws and n.")


def _compare_with_metrics(
    stored: Certificate, stages: list[str], record: Record, num_classes: int
) -> None:
    """The metrics repeat some terms, and reports read them there."""
    metrics = certificate_metrics(stored)
    if "train" not in stages and not (stored.loss or stored.grouped):
        train, test = stored.empirical_risk, stored.test_error or 0.0
        gap = Classification.error_under_label_noise(test, stored.label_noise, num_classes) - train
        metrics |= {"train_error": train, "test_error": test, "generalization_gap": gap}
    compare(
        {"metrics": {name: record.metrics.get(name) for name in metrics}},
        {"metrics": metrics},
        hint="The metrics do not match the certificate.",
    )
