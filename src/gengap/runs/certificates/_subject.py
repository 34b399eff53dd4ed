"""What a run's config asks to have certified, and what that costs. Verifying needs the same."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from gengap._errors import GengapError
from gengap.data import DataModule
from gengap.pacbayes.coding import Vocabulary, encode_count, encode_preprocessing, nats
from gengap.pacbayes.proof import (
    Certificate,
    ModelFactory,
    Subject,
    own_code_assumptions,
    own_network_assumption,
    read_groups,
)
from gengap.runs.certificates._loss import data_free_task, task_loss
from gengap.runs.certificates._network import coded_network
from gengap.runs.store import OWN_DATA, stored_model

# Verifying compares assumptions word for word, so their wording is part of the format.
_COLUMNS = "The choice of columns, and of how each is read, owes nothing to the examples."
_READING = {
    "csv": _COLUMNS,
    "text": _COLUMNS,
    "custom": "The code that loads the data, and its preprocessing, owe nothing to the examples.",
}


def make_subject(config: Mapping[str, Any], data: DataModule) -> Subject:
    """The network and the examples that a record's `config` asks to have certified."""
    if data.fitted_on_train:
        raise GengapError(
            "The table's scaling was fitted on the certified examples. Set data.reserve=true."
        )
    model, stored, options = config["model"], config["data"], config["pacbayes"]
    if stored["train_size"] and data.train.groups is not None:
        raise GengapError(
            "data.train_size takes as many groups as fit, so their number depends on their sizes, "
            "which a certificate's n must not. Set data.train_size=null, or shorten the file."
        )
    loss = task_loss(config, data, data_free_task(config, data.task))
    splits = {"train": data.train, "test": data.test}
    train, test = (
        (s.inputs, loss.read_targets(data.targets_as_read[name])) for name, s in splits.items()
    )
    groups = {name: read_groups(s.groups, len(s)) for name, s in splits.items()}
    bits, buffers = options.get("architecture_bits", 0), options.get("data_free_buffers", ())
    assumptions = ["gengap's code over designs owes nothing to these examples."]
    factory: ModelFactory
    vocabulary: Vocabulary = 1
    if model["name"] == "custom":
        factory = partial(stored_model, model, data.input_shape, data.num_classes)
        charges = {"architecture": bits * math.log(2)}
        assumptions += [own_network_assumption(bits), *own_code_assumptions(loss)]
    elif bits or buffers:
        raise GengapError(
            "pacbayes.architecture_bits and pacbayes.data_free_buffers are for model=custom. The "
            "design code pays for every other model. Leave them out."
        )
    else:
        factory, word, vocabulary = coded_network(model, data.input_shape, data.num_classes)
        charges = {"architecture": nats(word)}
    keys = ("crop", "mean", "std", "image_size", "train_size")
    charges["preprocessing"] = nats(encode_preprocessing(*(stored[key] for key in keys)))
    if data.train.are_tokens:
        # Where a text is cut decides its loss, and a new one is cut at the longest training length.
        charges["context"] = nats(encode_count(data.input_shape[0]))
    return Subject(
        factory,
        train,
        test,
        charges,
        assumptions + reading_assumptions(stored),
        buffers,
        stored["label_noise"],
        vocabulary,
        stored.get("independent_repeats", False),
        loss,
        {name: numbers for name, numbers in groups.items() if numbers is not None},
    )


def reading_assumptions(data: Mapping[str, Any]) -> list[str]:
    """What must be assumed about the way in which a record's `data` is read."""
    assumptions = []
    if data["name"] in OWN_DATA:
        assumptions.append(
            "The list of classes, and the shape and scaling of the stored inputs, owe nothing to "
            "the examples."
        )
    if data["name"] == "text" and data["text"] is None:
        assumptions.append("Neighbouring passages of the text are as independent as any others.")
    elif data["name"] in _READING:
        assumptions.append(_READING[data["name"]])
    return assumptions


def certificate_metrics(certificate: Certificate) -> dict[str, float | None]:
    """The terms that a run repeats among its metrics, where reports read them."""
    stochastic = certificate.classifier == "stochastic"
    return {
        "error_bound": certificate.error_bound,
        "stochastic_test_error": certificate.test_error if stochastic else None,
        "mean_test_error": certificate.mean_test_error,
    }
