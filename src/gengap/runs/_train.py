"""The `train` stage: train all of a network's weights, and measure it."""

from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open

from gengap._errors import GengapError
from gengap._files import write_atomically
from gengap.runs._fit import fit
from gengap.runs._history import read_history
from gengap.runs._measure import Measurement
from gengap.runs._record import Record
from gengap.runs._run import Run
from gengap.training import Classifier
from gengap.training._metrics import ErrorRates

_WEIGHTS_FILE = "weights.safetensors"
_WEIGHTS_FORMAT = "1"
_TRAINING_COLUMNS = ("step", "train_loss", "train_error", "test_error")


def train(run: Run, weights_from: Path | None) -> None:
    """With `weights_from`, take that finished run's weights in place of training."""
    settings = run.settings
    module = Classifier(run.new_model(), settings.optimizer.build, settings.trainer.stop_loss)
    module.to(run.device)
    errors = ErrorRates(run.data.train, run.data.test, settings.trainer.evaluate_every)
    measurement = Measurement(run, settings.callbacks) if settings.callbacks else None
    if measurement:
        measurement.before_training(module)
    if weights_from:
        epochs = _adopt(run, module, weights_from)
    else:
        callbacks = [errors, *(measurement.callbacks if measurement else ())]
        epochs = fit(run, module, "train", settings.trainer.max_epochs, callbacks=callbacks)
    if run.is_lead:
        weights = safetensors.torch.save(
            module.model.state_dict(), {"gengap_format": _WEIGHTS_FORMAT}
        )
        write_atomically(run.folder / _WEIGHTS_FILE, weights)

    rates = errors.measure(module)
    run.log("train", epochs, rates)
    run.record_errors(**rates)
    run.record.metrics |= {
        "num_parameters": sum(parameter.numel() for parameter in module.parameters()),
        "epochs": epochs,
        "train_loss": run.rows("train")[-1].get("train_loss"),
    }
    if measurement:
        measurement.after_training(module, epochs)


def _adopt(run: Run, module: Classifier, source: Path) -> int:
    record = Record.read(source)
    if record.provenance["data_fingerprint"] != run.record.provenance["data_fingerprint"]:
        raise GengapError(
            f"{source} was trained on other data than that found now. Point data.root at its data."
        )
    path = source / _WEIGHTS_FILE
    try:
        with safe_open(path, "pt") as file:
            version = (file.metadata() or {}).get("gengap_format")
        module.model.load_state_dict(safetensors.torch.load_file(path))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise GengapError(
            f"{path} cannot be read ({error}). Restore it, or train again."
        ) from error
    if version != _WEIGHTS_FORMAT:
        raise GengapError(f"{path} has the unknown format {version}. Upgrade gengap.")
    for row in read_history(source):
        if row["stage"] == "train" and row["epoch"]:
            run.log("train", row["epoch"], {k: row[k] for k in _TRAINING_COLUMNS if k in row})
    run.attempts[-1]["weights_from"] = str(source)
    return int(record.metrics["epochs"] or 0)
