"""The `subspace` and `certify` stages."""

from pathlib import Path

from gengap._errors import GengapError
from gengap.data._batches import Batches
from gengap.data._examples import Examples
from gengap.pacbayes._certification import Certification
from gengap.runs._certify_task import certificate_metrics, make_task
from gengap.runs._checkpoints import checkpoint_path, read_checkpoint
from gengap.runs._fit import fit
from gengap.runs._run import Run
from gengap.training._metrics import ErrorRates
from gengap.training._posterior import PosteriorTraining
from gengap.training._subspace import ObjectiveModule, SubspaceTraining


def certify(run: Run) -> None:
    """The run's errors are those of its last network here, unless `train` has filled them in."""
    settings, options = run.settings, run.settings.pacbayes
    assert options is not None
    with run.timed("features"):
        task = make_task(settings.model, settings.data, run.data)
        certification = Certification(task, options.build(), settings.seed, run.device)
    first = SubspaceTraining(certification).to(run.device)
    if options.start_from:
        first.take_coordinates(_first_stage(Path(options.start_from)))
    else:
        _fit(run, certification, first, "subspace")

    if "certify" in settings.stages:
        second = PosteriorTraining(certification).to(run.device)
        _fit(run, certification, second, "posterior")
        run.voice.say("Counting the errors for the certificate.")
        with run.timed("certificate"):
            certified = certification.finish(second.objective, shared=True)
        if run.is_lead:
            certified.save_weights(run.folder)
        certificate = certified.certificate
        run.record.certificate = certificate.to_record()
        run.record.metrics |= certificate_metrics(certificate)
        assert certificate.test_error is not None
        errors = {"train_error": certificate.empirical_risk, "test_error": certificate.test_error}
    else:
        errors = _error_rates(run, certification, first).measure(first)
    if "train" not in settings.stages:
        run.record_errors(**errors)
        run.record.metrics["num_parameters"] = certification.problem.subspace.num_weights


def _fit(run: Run, certification: Certification, module: ObjectiveModule, stage: str) -> None:
    schedule = module.objective.schedule
    batches = Batches(Examples(*module.objective.examples), schedule.batch_size, run.settings.seed)
    callbacks = [_error_rates(run, certification, module)]
    fit(run, module, stage, schedule.epochs, batches=batches, callbacks=callbacks)


def _error_rates(run: Run, certification: Certification, module: ObjectiveModule) -> ErrorRates:
    assert certification.problem.test is not None
    splits = (Examples(*module.objective.examples), Examples(*certification.problem.test))
    return ErrorRates(*splits, run.settings.trainer.evaluate_every)


def _first_stage(path: Path) -> dict:
    file = checkpoint_path(path, "subspace") if path.is_dir() else path
    if not file.is_file():
        raise GengapError(
            f"pacbayes.start_from: there is no {file}. Name a run that trained its first stage."
        )
    return read_checkpoint(file)["state_dict"]
