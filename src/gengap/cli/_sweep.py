"""The jobs of one multirun: each leaves a note of how it ended, and the launcher sums them up."""

import json
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from gengap._files import write_atomically
from gengap.cli._report import report_on
from gengap.cli._summary import short_path
from gengap.runs.store import close_abandoned

_NOTE = "job.json"


def leave_note(job_dir: Path, label: str, run_dir: Path | None, status: str, error: str) -> None:
    note = {"label": label, "run_dir": run_dir and str(run_dir), "status": status, "error": error}
    with suppress(OSError):  # On a full disk, the missing note counts as an unfinished job.
        write_atomically(job_dir / _NOTE, json.dumps(note))


class Sweep(Callback):
    """Tells the launching process where Hydra keeps the sweep."""

    folder: ClassVar[Path | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        Sweep.folder = Path(config.hydra.sweep.dir).absolute()


def sum_up(sweep_dir: Path, *, jobs_are_over: bool) -> bool:
    """Report on the runs, list the jobs that did not finish, and return whether all did."""
    notes = [_read_note(job_dir) for job_dir in _job_dirs(sweep_dir)]
    for note in notes:
        if note["status"] == "running" and jobs_are_over:
            note |= {"status": "interrupted", "error": "Stopped. Repeat the command to go on."}
            close_abandoned(Path(note["run_dir"]), note["status"], note["error"])
    if jobs_are_over:
        done = {Path(note["run_dir"]).parent for note in notes if note["status"] == "finished"}
        for output_dir in sorted(done):
            report_on(output_dir)
    counts = Counter(note["status"] for note in notes)
    if notes:
        print(f"\n{len(notes)} jobs:", ", ".join(f"{n} {status}" for status, n in counts.items()))
    for note in notes:
        if note["status"] != "finished":
            where = f" ({short_path(Path(note['run_dir']))})" if note["run_dir"] else ""
            print(f"  {note['status']}: {note['label']}{where} {note['error']}", file=sys.stderr)
    return set(counts) == {"finished"}


def _job_dirs(sweep_dir: Path) -> list[Path]:
    return sorted(sweep_dir.glob("[0-9]*/"), key=lambda folder: (len(folder.name), folder.name))


def _read_note(job_dir: Path) -> dict[str, Any]:
    try:
        return json.loads((job_dir / _NOTE).read_text())
    except OSError:
        return {"label": f"job {job_dir.name}", "run_dir": None, "status": "unknown", "error": ""}
