"""What a run's config asks to have certified, and what that costs. Verifying needs the same."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from gengap.data import DataModule
from gengap.pacbayes.coding import encode_preprocessing, nats
from gengap.pacbayes.proof import Certificate, Task
from gengap.runs.store import OWN_DATA, stored_architecture


def make_task(config: Mapping[str, Any], data: DataModule) -> Task:
    """`config` is that of a record."""
    architecture, stored = stored_architecture(config["model"]), config["data"]
    keys = ("crop", "mean", "std", "image_size", "train_size")
    preprocessing = encode_preprocessing(*(stored[key] for key in keys))
    charges = {"architecture": nats(architecture.word()), "preprocessing": nats(preprocessing)}
    assumptions = ["gengap's code over designs owes nothing to these examples."]
    if stored["name"] in OWN_DATA:
        assumptions.append(
            "The list of classes, and the shape and scaling of the stored inputs, owe nothing to "
            "the examples."
        )
    return Task(
        partial(architecture.build, data.input_shape, data.num_classes),
        (data.train.inputs, data.train.targets),
        (data.test.inputs, data.test.targets),
        charges,
        assumptions,
        label_noise=stored["label_noise"],
    )


def certificate_metrics(certificate: Certificate) -> dict[str, float | None]:
    stochastic = certificate.classifier == "stochastic"
    return {
        "error_bound": certificate.error_bound,
        "stochastic_test_error": certificate.test_error if stochastic else None,
        "mean_test_error": certificate.mean_test_error,
    }
