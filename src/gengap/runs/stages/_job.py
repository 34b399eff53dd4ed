"""One rank's way through a run: claim it, skip or continue it, and finish it."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist

from gengap._errors import GengapError
from gengap._ranks import rank, world_size
from gengap.runs._slurm import slurm_job, was_requeued
from gengap.runs.config import RunConfig
from gengap.runs.display import Printer, Tracker, plot_history
from gengap.runs.stages._certify import certify
from gengap.runs.stages._run import Run
from gengap.runs.stages._train import train
from gengap.runs.store import (
    RECORD_FILE,
    Record,
    environment,
    new_attempt,
    read_history,
    set_aside,
    sole_writer,
)


@dataclass(frozen=True)
class Job:
    """A run to be done.

    Attributes:
        label: Names the job in a sweep's output.
        gpus: The job's `CUDA_VISIBLE_DEVICES`, if a launcher has shared the GPUs out.
        weights_from: A finished run to take the weights from.
    """

    config: RunConfig
    label: str | None = None
    gpus: str | None = None
    weights_from: Path | None = None


def work(job: Job, device: torch.device) -> None:
    printer = Printer(enabled=rank() == 0, job=job.label)
    with ExitStack() as stack:
        records: list[Record | None] = [None]
        if rank() == 0:
            stack.enter_context(sole_writer(job.config.run_dir))
            records = [_claim(job.config, device)]
        if world_size() > 1:
            dist.broadcast_object_list(records)
        (record,) = records
        assert record is not None
        if record.status != "finished":
            _run_stages(Run(job.config, record, device, printer), job.weights_from)
        elif rank() == 0:
            printer.say("Finished earlier, so skipped. Add fresh=true to run it again.")
            tracker = Tracker(job.config.logger, job.config.run_dir)
            with tracker.mirror(record):
                tracker.log(read_history(job.config.run_dir))


def _claim(config: RunConfig, device: torch.device) -> Record:
    """The run's record: finished, or else saved as running with a new attempt."""
    folder = config.run_dir
    if config.fresh and not _requeued_here(folder):
        config.data.load()  # If the data is missing, leave the earlier run where it is.
        set_aside(folder)
    stored = config.model_dump(mode="json")
    if (folder / RECORD_FILE).exists():
        record = Record.read(folder)
    else:
        record = Record(status="running", config=stored, provenance={"seconds": {}, "attempts": []})
    if record.status != "finished":
        record.status, record.error, record.config = "running", None, stored
        record.provenance |= environment(device)
        record.provenance["attempts"].append(new_attempt(device))
        record.write(folder)
    fingerprint = config.data.load().fingerprint
    if record.provenance.setdefault("data_fingerprint", fingerprint) != fingerprint:
        if record.status == "finished" or read_history(folder) or (folder / "checkpoints").exists():
            raise GengapError(
                f"The data has changed since {folder} was started. Point data.root at the old "
                "data, or run on the new data with fresh=true or another output_dir."
            )
        record.provenance["data_fingerprint"] = fingerprint
    return record


def _requeued_here(folder: Path) -> bool:
    """A requeued job repeats `fresh=true`, which must not throw away its own progress."""
    if not was_requeued() or not (folder / RECORD_FILE).exists():
        return False
    return Record.read(folder).provenance["attempts"][-1]["slurm_job"] == slurm_job()


def _run_stages(run: Run, weights_from: Path | None) -> None:
    with run.tracker.mirror(run.record):
        if "train" in run.config.stages:
            train(run, weights_from)
        if run.config.pacbayes:
            certify(run)
        if run.is_lead:
            plot_history(run.history, run.folder / "history.png")
        run.record.status = "finished"
        run.save()
