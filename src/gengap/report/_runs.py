"""The table of all runs under a folder."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from gengap._errors import GengapError
from gengap.runs.store import HISTORY_FILE, RECORD_FILE, Record, decisive_settings

# A run counts as having fitted its training set up to this training error.
FIT_ERROR = 0.01
_PLAIN_SETTINGS = ("name", "stages", "callbacks", "pacbayes", "data_fingerprint")
_FRONT = ("run", "status", "error", "seed")


def load_runs(folder: str | Path) -> pd.DataFrame:
    """One row for each run under `folder`, at any depth and whatever its state.

    The columns are `run` (its path within `folder`), `status`, `error`, `seed`, the settings by
    dotted key, and for finished runs the metrics. Besides a record's own statuses, there are
    `unreadable`, and `duplicate` for a second copy of the same settings and seed.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise GengapError(f"{folder} is not a folder. Name the output_dir of a sweep.")
    rows = [_row(run_dir, folder) for run_dir in _run_dirs(folder)]
    if not rows:
        raise GengapError(f"There are no runs under {folder}. Name the output_dir of a sweep.")
    originals: dict[str, str] = {}
    for row in rows:
        if row["status"] == "finished":
            same = json.dumps([row["seed"], sorted(i for i in row.items() if is_setting(i[0]))])
            if (original := originals.setdefault(same, row["run"])) != row["run"]:
                row |= {"status": "duplicate", "error": f"Same settings and seed as {original}."}
    runs = pd.DataFrame(rows, dtype=object)
    return runs.astype(dict.fromkeys(metric_columns(runs), float))


def is_setting(column: str) -> bool:
    return "." in column or column in _PLAIN_SETTINGS


def metric_columns(runs: pd.DataFrame) -> list[str]:
    return [column for column in runs if column not in _FRONT and not is_setting(column)]


def _run_dirs(folder: Path) -> Iterator[Path]:
    visited = set()
    for parent, children, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        is_run = RECORD_FILE in files or HISTORY_FILE in files or "checkpoints" in children
        if is_run and real not in visited:
            yield Path(parent)
        descend = not is_run and real not in visited
        children[:] = sorted(name for name in children if descend and not name.startswith("."))
        visited.add(real)


def _row(run_dir: Path, folder: Path) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(_FRONT) | {"run": run_dir.relative_to(folder).as_posix()}
    try:
        record = Record.read(run_dir)
    except GengapError as error:
        return row | {"status": "unreadable", "error": str(error)}
    row |= {"status": record.status, "error": record.error}
    for key, value in decisive_settings(record.config).items():
        row[key] = json.dumps(value, separators=(",", ":")) if isinstance(value, list) else value
    row["data_fingerprint"] = record.provenance.get("data_fingerprint")
    if record.status == "finished":
        row |= record.metrics
        if (train_error := record.metrics.get("train_error")) is not None:
            row["unfit"] = train_error > FIT_ERROR
    return row
