"""Doing jobs in this process, and saying how they ended.

The modules that need torch are imported late, so that a sweep can launch its jobs without it.
"""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from gengap._errors import GengapError
from gengap.cli._command import say, short_path
from gengap.cli._summary import show_run
from gengap.cli.jobs import _slurm
from gengap.cli.jobs._gpus import borrow_gpus
from gengap.cli.jobs._notes import Notes
from gengap.cli.jobs._stacks import Batch, plan_batches
from gengap.cli.settings import resolved
from gengap.runs import is_lead_process, this_peer
from gengap.runs.store import Record

if TYPE_CHECKING:
    from gengap.runs.config import RunConfig
    from gengap.runs.launch import Outcome


def run_alone(config: dict[Any, Any], weights_from: Path | None = None) -> None:
    """Do the one job of a command, and print its results.

    Args:
        config: The job's resolved settings.
        weights_from: A finished run whose weights take the place of training.

    Raises:
        GengapError: If the settings are wrong, or the job fails.
    """
    from gengap.runs.config import parse_run
    from gengap.runs.launch import execute, execute_stacked
    from gengap.runs.stages import Job

    run = parse_run(config)
    (batch,), remarks = plan_batches({0: {} if weights_from else config})
    say(*remarks)
    job = Job(run, weights_from=weights_from)
    outcome = execute_stacked([job])[0] if batch.stacked else execute(job)
    if outcome.signal_number:
        print(outcome.error, file=sys.stderr)
        _slurm.act_on(outcome.signal_number)
    if outcome.status != "finished":
        raise GengapError(outcome.error)
    if is_lead_process():
        show_run(run.run_dir)


def skip_finished(jobs: Mapping[int, Mapping[str, Any]]) -> dict[int, Path]:
    """Find the jobs of a sweep that have nothing left to do, so that they need not be launched.

    Args:
        jobs: Each job's settings, by its number.

    Returns:
        The folder of each job that was finished earlier, and whose result still stands.
    """
    finished: dict[int, Path] = {}
    if this_peer():  # The copies of the command must agree, so each job asks its rank 0.
        return finished
    for job, settings in jobs.items():
        with suppress(GengapError, OSError):  # The job will meet this error too, and note it.
            plain = resolved(settings)
            # A first sweep finds no folder, and so launches its jobs without waiting for torch.
            folder = Path(str(plain.get("output_dir"))).expanduser()
            if any(path.name.startswith(f"{plain.get('name')}-seed") for path in folder.iterdir()):
                from gengap.runs.config import parse_run
                from gengap.runs.stages import Job, skip_if_finished

                if skip_if_finished(Job(run := parse_run(plain), f"#{job}")):
                    finished[job] = run.run_dir
                    say(f"[#{job}] finished: {short_path(run.run_dir)}")
    return finished


def run_trial(notes: Notes, settings: Mapping[str, Any]) -> float:
    """Do one job for a sweeper that searches, such as Optuna's.

    Args:
        notes: The sweep's notes.
        settings: The job's settings.

    Returns:
        The metric that `objective` names. A job that fails gets the worst possible value, so that
        the search goes on and avoids its settings.

    Raises:
        GengapError: If the run has no such metric, or the search would spoil a hold-out set.
    """
    is_blind = str(settings.get("objective")).startswith("train_")
    if "holdout" in settings["stages"] and not is_blind:
        raise GengapError(
            "A search chooses later runs by the results of earlier ones. If those come from the "
            "test set, it is no longer held out. Sweep a grid, whose best run the report pays "
            "for, or set objective=train_loss."
        )
    launch = HydraConfig.get()
    notes.add(job := launch.job.num, launch.overrides.task, settings)
    finished = _do_batch(notes, Batch((job,)))
    if job not in finished:
        return -math.inf if "maximize" in str(launch.sweeper.get("direction")) else math.inf
    record = Record.read(finished[job].run_dir)
    usual = "error_bound" if "error_bound" in record.metrics else record.task.columns[1]
    name = finished[job].objective or usual
    if (value := record.metrics.get(name)) is None:
        known = ", ".join(key for key, value in record.metrics.items() if value is not None)
        raise GengapError(f"The run has no {name}. Set objective to one of {known}.")
    say(f"[#{job}] {name}: {value:.6g}")
    return value


def execute_batch(notes: Notes, batches: Sequence[Batch], _: DictConfig) -> None:
    """What a launcher calls for gengap's sweeper. Hydra's job number says which batch to do."""
    _do_batch(notes, batches[HydraConfig.get().job.num])


def _do_batch(notes: Notes, batch: Batch) -> dict[int, "RunConfig"]:
    """Do a batch's jobs, note how each ended, and return the settings of those that finished."""
    from gengap.runs.config import parse_run
    from gengap.runs.launch import Outcome

    runs, outcomes = {}, {}
    for job in batch.jobs:
        try:
            run = parse_run(resolved(notes.settings(job)))
            notes.update(job, status="running", run_dir=str(run.run_dir))
            runs[job] = run
        except (GengapError, OSError) as error:
            outcomes[job] = Outcome("failed", str(error))
    try:
        outcomes |= _execute(runs, batch.stacked, notes.folder) if runs else {}
    except (GengapError, OSError) as error:
        outcomes |= dict.fromkeys(runs, Outcome("failed", str(error)))
    for job, outcome in outcomes.items():
        notes.update(job, status=outcome.status, error=outcome.error)
        say(f"[#{job}] {outcome.status}: {outcome.error or short_path(runs[job].run_dir)}")
    for outcome in outcomes.values():
        if outcome.signal_number:
            _slurm.act_on(outcome.signal_number)
    finished = {job: run for job, run in runs.items() if outcomes[job].status == "finished"}
    if len(finished) < len(batch.jobs):
        _slurm.fail_the_slurm_job()
    return finished


def _execute(runs: dict[int, "RunConfig"], stacked: bool, lock_dir: Path) -> dict[int, "Outcome"]:
    from gengap.runs.launch import execute, execute_stacked
    from gengap.runs.stages import Job

    trainer = next(iter(runs.values())).trainer
    with (
        borrow_gpus(lock_dir, trainer.accelerator, trainer.devices, trainer.jobs_per_gpu)
        if "Joblib" in HydraConfig.get().launcher._target_
        else nullcontext()
    ) as gpus:
        jobs = [Job(run, f"#{number}", gpus) for number, run in runs.items()]
        return dict(
            zip(runs, execute_stacked(jobs) if stacked else map(execute, jobs), strict=True)
        )
