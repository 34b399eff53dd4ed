"""Whether what lies in a run's folder still stands, and the record to go on with."""

from pathlib import Path

import torch

from gengap._errors import GengapError
from gengap._files import file_digest
from gengap.data import DataSplits
from gengap.runs._slurm import slurm_job, was_requeued
from gengap.runs.config import RunConfig
from gengap.runs.display import Printer
from gengap.runs.store import (
    JOURNAL_FILE,
    RECORD_FILE,
    WEIGHTS_FILE,
    Record,
    environment,
    new_attempt,
    read_history,
    remember_paths,
    set_aside,
)

_WEIGHTS = "The measured network"


def claim_folder(
    config: RunConfig, weights_from: Path | None, device: torch.device, printer: Printer
) -> tuple[Record, Path | None]:
    """Decide whether the run is finished, goes on or starts again. The caller holds its lock.

    Args:
        config: The run's settings.
        weights_from: The finished run whose weights are to be measured, if there is one.
        device: The device of this attempt, for the record.
        printer: Says why a run starts again.

    Returns:
        The record, which is either finished or has been saved as running with a new attempt. Also
        where `weights_from` lies now, since a run that is measured afresh is moved aside.

    Raises:
        GengapError: If the record is damaged, or the data has changed since the run started.
    """
    folder, borrowed = config.run_dir, _borrowed(config, weights_from)
    is_fresh = config.fresh and not _requeued_here(folder)
    if changed := not is_fresh and _changed(config, borrowed):
        printer.say(f"{changed} has changed since the earlier run, so this one starts again.")
    if is_fresh or changed:
        config.data.load()  # If the data is missing, leave the earlier run where it is.
        is_own_source = weights_from == folder.resolve()
        moved = set_aside(folder)
        weights_from = moved if is_own_source else weights_from
    stored = config.model_dump(mode="json")
    remember_paths(stored)
    origin: Record | None
    if (folder / RECORD_FILE).exists():
        origin = record = Record.read(folder)
    else:
        origin = Record.read(weights_from) if weights_from else None
        record = Record(status="running", config=stored, provenance={"seconds": {}, "attempts": []})
    if record.status != "finished":
        if config.model.name == "pretrained" and origin and origin.has_first_rules:
            record.provenance["first_rules"] = True  # Its weights belong to such a network.
        record.status, record.error, record.config = "running", None, stored
        record.provenance |= environment(device) | {
            "project": str(Path.cwd()),
            "borrowed": borrowed,
        }
        record.provenance.setdefault("inputs", config.inputs.digests)
        (folder / JOURNAL_FILE).unlink(missing_ok=True)  # A killed attempt leaves it behind.
        record.provenance.setdefault("attempts", []).append(new_attempt(device))
        record.write(folder)
    _check_data(record, folder, config.data.load())
    return record, weights_from


def finished_record(config: RunConfig, weights_from: Path | None) -> Record | None:
    """The run's record if `claim_folder` would find it finished. This takes no lock."""
    if config.fresh or not (config.run_dir / RECORD_FILE).exists():
        return None
    record = Record.read(config.run_dir)
    if record.status != "finished" or _changed(config, _borrowed(config, weights_from)):
        return None
    _check_data(record, config.run_dir, config.data.load())
    remember_paths(config.model_dump(mode="json"))
    return record


def _borrowed(config: RunConfig, weights_from: Path | None) -> dict[str, str]:
    """Digests of what the run takes from other runs. They are no part of its name."""
    files = {_WEIGHTS: weights_from / WEIGHTS_FILE} if weights_from else {}
    if config.pacbayes and config.pacbayes.start_from:
        from gengap.runs.store import checkpoint_path  # Here, since it imports Lightning.

        path = Path(config.pacbayes.start_from)
        files["pacbayes.start_from"] = checkpoint_path(path, "subspace") if path.is_dir() else path
    return {key: file_digest(path) for key, path in files.items() if path.is_file()}


def _changed(config: RunConfig, borrowed: dict[str, str]) -> str | None:
    """The name of something that the earlier run in this folder used, and that differs now."""
    folder = config.run_dir
    if not (folder / RECORD_FILE).exists():
        return None
    record = Record.read(folder)
    # The folder was chosen for its inputs, but they may have changed while this job waited.
    if edited := config.inputs.changed_since(record.provenance):
        return edited[0]
    earlier = record.provenance.get("borrowed", {})
    if borrowed and record.status == "finished" and (folder / WEIGHTS_FILE).exists():
        earlier = {_WEIGHTS: file_digest(folder / WEIGHTS_FILE)} | earlier
    return next((key for key in borrowed if earlier.get(key, borrowed[key]) != borrowed[key]), None)


def _check_data(record: Record, folder: Path, data: DataSplits) -> None:
    found = {"data_fingerprint": data.fingerprint, "groups_fingerprint": data.groups_fingerprint}
    is_changed = any(record.provenance.get(key, value) != value for key, value in found.items())
    if is_changed and (
        record.status == "finished" or read_history(folder) or (folder / "checkpoints").exists()
    ):
        raise GengapError(
            f"The data has changed since {folder} was started. Point data.root at the old "
            "data, or run on the new data with fresh=true or another output_dir."
        )
    record.provenance |= found


def _requeued_here(folder: Path) -> bool:
    """A requeued job repeats `fresh=true`, which must not throw away its own progress."""
    if not was_requeued() or not (folder / RECORD_FILE).exists():
        return False
    return Record.read(folder).provenance["attempts"][-1]["slurm_job"] == slurm_job()
