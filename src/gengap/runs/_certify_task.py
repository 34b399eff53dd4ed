"""What a run's config asks to have certified, and what that costs. Verifying needs the same."""

from functools import partial

from gengap.data._module import DataModule
from gengap.pacbayes._certificate import Certificate
from gengap.pacbayes._codes import encode_count
from gengap.pacbayes._design import encode_preprocessing, nats
from gengap.pacbayes._task import Task
from gengap.runs._identity import OWN_DATA
from gengap.runs._model_settings import ModelSettings
from gengap.runs._settings import DataSettings


def make_task(model: ModelSettings, settings: DataSettings, data: DataModule) -> Task:
    architecture = model.in_words()
    preprocessing = encode_preprocessing(settings.crop, settings.mean, settings.std)
    preprocessing += encode_count(settings.image_size or 0) + encode_count(settings.train_size or 0)
    charges = {"architecture": nats(architecture.word()), "preprocessing": nats(preprocessing)}
    assumptions = ["gengap's code over designs owes nothing to these examples."]
    if settings.name in OWN_DATA:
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
        label_noise=settings.label_noise,
    )


def certificate_metrics(certificate: Certificate) -> dict[str, float | None]:
    stochastic = certificate.classifier == "stochastic"
    return {
        "error_bound": certificate.error_bound,
        "stochastic_test_error": certificate.test_error if stochastic else None,
        "mean_test_error": certificate.mean_test_error,
    }
