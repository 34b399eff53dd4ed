"""`gengap`: one run, or with -m a sweep."""

import hashlib
import logging
import os
import signal
import sys
import time
import uuid
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gengap._errors import GengapError
from gengap.cli import _slurm
from gengap.cli._command import command
from gengap.cli._gpus import borrow_gpus, gpus_to_request, parallel_jobs
from gengap.cli._summary import short_path, show_run
from gengap.cli._sweep import Sweep, leave_note, sum_up
from gengap.runs import is_lead_task

# The functions below import the job's modules late: a sweep's launching process never needs torch.


@command
def main() -> None:
    arguments = sys.argv[1:]
    sys.argv[1:] = _with_implied_overrides(arguments)
    # Through the environment, these reach the jobs of every launcher.
    os.environ["GENGAP_LAUNCH"] = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
    os.environ["GENGAP_COMMAND"] = hashlib.sha256(repr(sorted(arguments)).encode()).hexdigest()[:8]
    OmegaConf.register_new_resolver("parallel_jobs", parallel_jobs, replace=True)
    OmegaConf.register_new_resolver("gpus_to_request", gpus_to_request, replace=True)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    _slurm.requeue_at_time_limit()
    logging.getLogger("hydra_plugins.hydra_submitit_launcher").setLevel(logging.INFO)
    logging.getLogger("submitit").propagate = False  # It has handlers of its own.
    try:
        hydra.main("pkg://gengap.conf", "config", version_base="1.3")(_task)()
    except BaseException:
        if Sweep.folder and is_lead_task():
            sum_up(Sweep.folder, jobs_are_over=False)
        raise
    if Sweep.folder and is_lead_task():
        sys.exit(0 if sum_up(Sweep.folder, jobs_are_over=True) else 1)


def _with_implied_overrides(arguments: list[str]) -> list[str]:
    keys = [word.lstrip("+").partition("=")[0] for word in arguments]
    implied = []
    if not {"experiment", "data"} & set(keys):
        implied.append("experiment=demo")
    if "hydra/launcher" in keys:  # Without -m, Hydra would ignore it and train on the login node.
        implied.append("hydra.mode=MULTIRUN")
    # Next to the other overrides, since Hydra's parser wants them all in one stretch.
    first = next((i for i, word in enumerate(arguments) if "=" in word and word[0] != "-"), 0)
    return [*arguments[:first], *implied, *arguments[first:]]


def _task(config: DictConfig) -> None:
    if HydraConfig.get().mode == RunMode.MULTIRUN:
        _job_of_sweep(config)
    else:
        command(lambda: run_alone(_resolved(config)))()


def _resolved(config: DictConfig) -> dict[Any, Any]:
    try:
        resolved = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise GengapError(f"{cause}. Give it a value: {error.full_key}=VALUE.") from error
    assert isinstance(resolved, dict)
    return resolved


def run_alone(config: dict[Any, Any], weights_from: Path | None = None) -> None:
    from gengap.runs.config import RunConfig, parse
    from gengap.runs.launch import execute
    from gengap.runs.stages import Job

    run = parse(RunConfig, config)
    outcome = execute(Job(run, weights_from=weights_from))
    if outcome.signal_number:
        print(outcome.error, file=sys.stderr)
        _slurm.act_on(outcome.signal_number)
    if outcome.status != "finished":
        raise GengapError(outcome.error)
    if is_lead_task():
        show_run(run.run_dir)


def _job_of_sweep(config: DictConfig) -> None:
    from gengap.runs.config import RunConfig, parse
    from gengap.runs.launch import Outcome, execute
    from gengap.runs.stages import Job

    hydra_config = HydraConfig.get()
    job_dir = Path(hydra_config.runtime.output_dir)
    label, run_dir = f"#{hydra_config.job.num}", None

    def note(status: str, error: str = "") -> None:
        if is_lead_task():
            overrides = " ".join(hydra_config.overrides.task)
            leave_note(job_dir, f"{label} {overrides}", run_dir, status, error)

    try:
        run = parse(RunConfig, _resolved(config))
        run_dir, trainer = run.run_dir, run.trainer
        note("running")
        with (
            borrow_gpus(job_dir.parent, trainer.accelerator, trainer.devices, trainer.jobs_per_gpu)
            if "Joblib" in hydra_config.launcher._target_
            else nullcontext()
        ) as gpus:
            outcome = execute(Job(run, label, gpus))
    except (GengapError, OSError) as error:
        outcome = Outcome("failed", str(error))
    note(outcome.status, outcome.error)
    if is_lead_task():
        where = short_path(run_dir) if run_dir else ""
        print(f"[{label}] {outcome.status}: {outcome.error or where}", flush=True)
    if outcome.signal_number:
        _slurm.act_on(outcome.signal_number)
    if outcome.status != "finished":
        _slurm.fail_the_slurm_job()
