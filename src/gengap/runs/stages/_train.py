"""The `train` stage: train all of a network's weights, and measure it."""

from pathlib import Path

from gengap._errors import GengapError
from gengap.runs.stages._fit import fit
from gengap.runs.stages._measure import Measurement
from gengap.runs.stages._run import Run
from gengap.runs.store import Record, load_weights, read_history, write_weights
from gengap.training import Classifier, ErrorRates

_TRAINING_COLUMNS = ("step", "train_loss", "train_error", "test_error")


def train(run: Run, weights_from: Path | None) -> None:
    """With `weights_from`, take that finished run's weights in place of training."""
    config = run.config
    module = Classifier(run.new_model(), config.optimizer.build, config.trainer.stop_loss)
    module.to(run.device)
    errors = ErrorRates(run.data.train, run.data.test, config.trainer.evaluate_every)
    measurement = Measurement(run, config.callbacks) if config.callbacks else None
    if measurement:
        measurement.before_training(module)
    if weights_from:
        epochs = _adopt(run, module, weights_from)
    else:
        callbacks = [errors, *(measurement.callbacks if measurement else ())]
        epochs = fit(run, module, "train", config.trainer.max_epochs, callbacks=callbacks)
    if run.is_lead:
        write_weights(run.folder, module.model)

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
    load_weights(source, module.model)
    for row in read_history(source):
        if row["stage"] == "train" and row["epoch"]:
            run.log("train", row["epoch"], {k: row[k] for k in _TRAINING_COLUMNS if k in row})
    run.attempts[-1]["weights_from"] = str(source)
    return int(record.metrics["epochs"] or 0)
