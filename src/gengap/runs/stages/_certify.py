"""The `subspace` and `certify` stages."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from gengap._errors import GengapError
from gengap._ranks import from_first_rank, gather_from_ranks
from gengap._seeds import stable_generator
from gengap.bounds import round_up
from gengap.data import Batches, Examples
from gengap.pacbayes import FIXED, Settings
from gengap.pacbayes.fit import Objective, SubspaceObjective
from gengap.pacbayes.inequalities import INEQUALITIES, Certification, Trial, describe_settings
from gengap.pacbayes.proof import Certified, Pair, full_precision
from gengap.runs._signals import TIME_LIMIT, Interrupted, stop_after_epoch
from gengap.runs.certificates import certificate_metrics, data_free_task, keep_order, make_subject
from gengap.runs.stages._fit import fit
from gengap.runs.stages._run import Run
from gengap.runs.store import checkpoint_path, read_checkpoint
from gengap.tasks import Task
from gengap.training import ObjectiveModule, TaskMetrics


def refuse_void_certificate(run: Run) -> None:
    """Raise before any stage trains, if it is visible already that the run cannot be certified."""
    if "certify" in run.config.stages:
        assert run.config.pacbayes is not None
        subject = make_subject(run.record.config, run.data)
        INEQUALITIES[run.config.pacbayes.inequality].check_subject(subject)
        subject.refuse_copies()


def certify(run: Run) -> None:
    """Run the stage `subspace` or `certify`.

    The run's errors are those of its last network here, unless `train` has filled them in.

    Raises:
        RefutedError: If the test set refutes the bound. The files and the certificate's terms are
            kept, and no bound enters the metrics.
    """
    config, options = run.config, run.config.pacbayes
    assert options is not None
    with run.timed("features"):
        subject = make_subject(run.record.config, run.data)
        settings = options.build()
        if options.start_from or "certify" not in config.stages:
            settings = settings.filled(FIXED)  # The two runs must agree on their subspace.
        certification = Certification(subject, settings, config.seed, run.device)
    with run.timed("trials"):
        certification.choose_settings(partial(_recall_trial, run))
    if certification.settings != settings:
        run.record.provenance["chosen_settings"] = asdict(certification.settings)
        run.printer.say(f"Chosen: {describe_settings(certification.settings)}.")
    problem, task = certification.problem, data_free_task(run.record.config, run.task)

    def minimise(objective: Objective) -> dict[str, float]:
        assert problem.test is not None
        module, stage = ObjectiveModule(objective).to(run.device), objective.stage
        examples = Examples(*objective.examples).to(run.device)
        if stage == "subspace":
            # A checkpoint's v means nothing under another θ₀ or B, so it carries their probes.
            module.register_buffer("probes", torch.tensor(list(problem.probes.values())))
        shown = (Examples(x, _encoded(task, y)) for x, y in (objective.examples, problem.test))
        train, test = (split.to(run.device) for split in shown)
        errors = TaskMetrics(task, train, test, config.trainer.evaluate_every)
        if stage == "subspace" and options.start_from:
            _take_first_stage(module, Path(options.start_from))
        else:
            batches = Batches(examples, objective.schedule.batch_size, config.seed)
            fit(run, module, stage, objective.schedule.epochs, batches=batches, callbacks=[errors])
        if stage == "posterior":
            run.printer.say("Counting the errors for the certificate.")
        return {} if "certify" in config.stages else errors.evaluate(module).metrics

    if "certify" in config.stages:
        with run.timed("certificate"):
            certified = certification.certify(minimise, shared=True)
        if run.is_lead:
            certified.save_weights(run.folder)
            keep_order(run.folder, run.record.config["data"])
        certificate = certified.certificate
        run.record.certificate = certificate.to_record()
        run.save()
        certified.raise_if_refuted()
        run.record.metrics |= certificate_metrics(certificate)
        assert certificate.test_error is not None
        assert problem.test is not None
        errors = {"train_error": certificate.empirical_risk, "test_error": certificate.test_error}
        if not subject.has_binary_losses and "train" not in config.stages:
            errors = _metrics(task, certified, {"train": problem.certified, "test": problem.test})
    else:
        schedule = certification.settings.subspace
        errors = minimise(SubspaceObjective(problem.subspace, problem.first_stage, schedule))
    if "train" not in config.stages:
        run.record_metrics(errors)
        # A kernel head replaces the network's own weights by a row for each picked example.
        coefficients = ((run.record.certificate or {}).get("picked") or 0) * problem.width
        run.record.metrics["num_parameters"] = coefficients or problem.subspace.num_weights


def _encoded(task: Task, targets: torch.Tensor) -> torch.Tensor:
    encoded = task.encode(targets)
    return encoded.float() if encoded.is_floating_point() else encoded


def _metrics(task: Task, certified: Certified, splits: dict[str, Pair]) -> dict[str, float]:
    """The task's own metrics, which unlike the certificate's have no cap, smoothing or groups."""
    classifier, metrics = certified.classifier, {}
    loss, device = classifier.subspace.loss, classifier.subspace.device
    for split, (features, targets) in splits.items():
        values = []
        with full_precision(device):
            for batch in loss.batches(targets, 256):
                x, y = loss.trim(features[batch], targets[batch])
                logits = task.logits(next(classifier.scores(x, [stable_generator(0)])), len(y))
                values.append(task.evaluate(logits, _encoded(task, y).to(device)))
        for name in values[0]:
            metrics[f"{split}_{name}"] = float(torch.cat([v[name] for v in values]).double().mean())
    return metrics


def _recall_trial(run: Run, settings: Settings, run_trial: Callable[[], Trial]) -> Trial:
    """A trial's result, which the record keeps, so that an interrupted run does not repeat it."""
    trials, name = run.record.provenance.setdefault("trials", {}), describe_settings(settings)
    if name not in trials:
        trials[name] = from_first_rank(asdict(run_trial()))
        bound = trials[name]["bound"]
        run.printer.say(f"Trial with {name}: {'failed' if bound is None else round_up(bound)}")
        run.save()
        if any(gather_from_ranks(stop_after_epoch.is_set())):
            raise Interrupted(TIME_LIMIT)
    return Trial(**trials[name])


def _take_first_stage(module: ObjectiveModule, path: Path) -> None:
    """Take v from the checkpoint of a first stage in the same subspace."""
    file = checkpoint_path(path, "subspace") if path.is_dir() else path
    if not file.is_file():
        raise GengapError(
            f"pacbayes.start_from: there is no {file}. Name a run that trained its first stage."
        )
    state, own = read_checkpoint(file)["state_dict"], module.get_buffer("probes").cpu()
    probes, v = state.get("probes"), state.get("objective.subspace.coordinates")
    if probes is None or v is None or not torch.allclose(probes, own, rtol=1e-4, atol=1e-4):
        raise GengapError(
            "The checkpoint is not that of a first stage in this subspace. Use the model, "
            "seed, pacbayes.k, projector and inequality that it was trained with."
        )
    module.objective.subspace.load_state_dict({"coordinates": v})
