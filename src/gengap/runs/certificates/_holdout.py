"""The hold-out certificate of the network that a run trained. Verifying goes the same way."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import torch
from torch import nn

from gengap._errors import GengapError
from gengap._files import file_digest, stored_file
from gengap.data import DataModule
from gengap.losses import Loss
from gengap.pacbayes.proof import (
    HeldOut,
    HeldOutCounts,
    HoldoutCertificate,
    compare,
    compare_logs,
    flip_tolerance,
    own_code_assumptions,
    pretrained_parts,
    read_groups,
    tensor_digest,
)
from gengap.runs.certificates._loss import task_loss
from gengap.runs.certificates._steering import refuse_monitoring
from gengap.runs.certificates._subject import reading_assumptions
from gengap.runs.store import PRETRAINED_MODELS, WEIGHTS_FILE


def held_out(config: Mapping[str, Any], data: DataModule) -> HeldOut:
    """The run's test set, or a `GengapError` if it is visibly not held out."""
    refuse_monitoring(config)
    test, loss = data.test, task_loss(config, data, data.task)
    hashes = test.summary.hashes
    return HeldOut(
        lambda places: test.take(places.numpy()).inputs,
        loss.read_targets(data.targets_as_read["test"]),
        loss,
        read_groups(test.groups, len(test)),
        hashes.tolist(),
        torch.from_numpy(np.isin(hashes, data.train.summary.hashes)),
        config["data"].get("independent_repeats", False),
    )


def certify_trained(
    config: Mapping[str, Any], data: DataModule, network: nn.Module, run_dir: Path
) -> HoldoutCertificate:
    """Certify `network`, which holds the weights that are stored in `run_dir`."""
    options, examples = config["holdout"], held_out(config, data)
    certificate = examples.certify(
        network,
        options["delta"],
        _assumptions(config, examples.loss),
        per_class=options["per_class"],
        class_names=data.classes,
    )
    fingerprints = {"test": data.test.fingerprint}
    if examples.groups is not None:
        fingerprints["groups"] = tensor_digest(examples.groups).hex()
    for number, part in enumerate(pretrained_parts(network)):
        fingerprints[f"pretrained {number}"] = part.pin.sha256
    files = {WEIGHTS_FILE: file_digest(stored_file(run_dir, WEIGHTS_FILE))}
    return replace(certificate, fingerprints=fingerprints, files=files)


def check_holdout(stored: Mapping[str, Any], found: HoldoutCertificate) -> None:
    """Compare a stored certificate with the one that was just made again.

    A stored bound has no allowance for rounding. So where this machine's rounding gives slightly
    other counts, `found` is what has been verified, and a warning says so.

    Raises:
        GengapError: If a term is wrong. The message names it.
    """
    compare(
        {key: stored[key] for key in ("files", "fingerprints")},
        {"files": found.files, "fingerprints": found.fingerprints},
        hint="These are not the weights and the examples that were certified.",
    )
    counts = pydantic.TypeAdapter(list[HeldOutCounts]).validate_python(
        [stored["counts"], *stored["class_counts"]]
    )
    for theirs, ours in zip(counts, (found.counts, *found.class_counts), strict=True):
        if theirs.n != ours.n or not abs(theirs.errors - ours.errors) <= flip_tolerance(ours.n):
            raise GengapError(
                f"counts holds {theirs.errors:g} errors in n = {theirs.n}, but evaluating again "
                f"gives {ours.errors:g} in {ours.n}."
            )
        if theirs.mean_logs or ours.mean_logs:
            compare_logs(theirs.mean_logs, ours.mean_logs, ours.n)
    expected = found.with_counts(counts[0], tuple(counts[1:]))
    compare(stored, expected.to_record(), hint="These terms follow from the config and the counts.")
    stated, recounted = ([c.error_bound, *c.class_bounds] for c in (expected, found))
    if not np.allclose(stated, recounted, rtol=1e-5, atol=0):
        warnings.warn(
            "Counting again differs from the stored counts by as much as rounding can. The bound "
            "that has been verified is the one above, and not the stored one.",
            stacklevel=1,
        )


def _assumptions(config: Mapping[str, Any], loss: Loss) -> list[str]:
    """Verifying compares these word for word, so their wording is part of the format."""
    assumptions = [
        "The test set played no part in training the network, or in choosing its settings. "
        "Verifying does not train again, so it cannot check this."
    ]
    if config.get("weights") or config["model"]["name"] in (*PRETRAINED_MODELS, "custom"):
        assumptions.append("The start weights owe nothing to the test set.")
    if config["model"]["name"] == "custom":
        assumptions += own_code_assumptions(loss)
    return assumptions + reading_assumptions(config["data"])
