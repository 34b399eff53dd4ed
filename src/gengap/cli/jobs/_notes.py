"""The folder of one sweep: each job's settings, and its note of how far it got."""

import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from omegaconf import OmegaConf

from gengap._errors import GengapError
from gengap._files import write_atomically
from gengap.cli._command import short_path
from gengap.cli._report import report_on
from gengap.runs import is_lead_process
from gengap.runs.store import close_abandoned

_NOT_STARTED = "not started"


@dataclass(frozen=True)
class Notes:
    """The notes in `folder`, which the command and all of its jobs share."""

    folder: Path

    @staticmethod
    def start(folder: Path) -> None:
        """Make `folder` that of this command's sweep, for this process and for its jobs."""
        os.environ[_variable()] = str(folder)

    @classmethod
    def of_this_sweep(cls) -> Self | None:
        """The notes of the sweep that this process is a part of, or None for a single run."""
        return cls(Path(folder)) if (folder := os.environ.get(_variable())) else None

    def add(
        self, job: int, overrides: Sequence[str], settings: Any, finished_in: Path | None = None
    ) -> None:
        """Note a job.

        Args:
            job: Its number.
            overrides: Its words, which name it in the summary.
            settings: What it is to run with. It resolves them itself, on its own node.
            finished_in: Its run's folder, if there is nothing left for it to do.

        Raises:
            GengapError: If the folder cannot be written.
        """
        note = {
            "label": " ".join([f"#{job}", *overrides]),
            "run_dir": str(finished_in or ""),
            "status": "finished" if finished_in else _NOT_STARTED,
            "error": "",
        }
        try:
            if not finished_in:
                write_atomically(self._path(job, "yaml"), OmegaConf.to_yaml(settings))
            write_atomically(self._path(job), json.dumps(note))
        except OSError as error:
            raise GengapError(
                f"Cannot write to {short_path(self.folder)} ({error.strerror}). Make that "
                "possible, or choose another output_dir."
            ) from error

    def settings(self, job: int) -> Any:
        """The settings with which the job was added."""
        return OmegaConf.load(self._path(job, "yaml"))

    def update(self, job: int, **changes: str) -> None:
        """Change the `status`, `error` or `run_dir` in a job's note."""
        if is_lead_process():
            with suppress(OSError):  # On a full disk, the earlier note counts as unfinished.
                write_atomically(self._path(job), json.dumps(self._read(job) | changes))

    def close(self, job: int, error: str) -> None:
        """Note that a job's process is gone. `error` is why, unless it said so itself."""
        note = self._read(job)
        if note["status"] == "running":
            self.update(job, status="interrupted", error=error)
            close_abandoned(Path(note["run_dir"]), "interrupted", error)
        elif note["status"] == _NOT_STARTED and not note["error"]:
            self.update(job, error=error)

    def sum_up(self, jobs_are_over: bool) -> bool:
        """List the jobs that did not finish.

        Args:
            jobs_are_over: Whether the sweep ran to its end. If so, this writes the report too.

        Returns:
            Whether every job finished.
        """
        jobs = sorted(int(path.stem) for path in self.folder.glob("jobs/[0-9]*.json"))
        for job in jobs if jobs_are_over else ():
            self.close(job, "Stopped. Repeat the command to go on.")
        notes = [self._read(job) for job in jobs]
        if jobs_are_over:
            done = {Path(note["run_dir"]).parent for note in notes if note["status"] == "finished"}
            for output_dir in sorted(done):
                report_on(output_dir)
        if (best := self.folder / "optimization_results.yaml").exists():  # As Optuna leaves it.
            print(f"\n{short_path(best)}:\n{best.read_text().rstrip()}")
        counts = Counter(note["status"] for note in notes)
        if notes:
            tally = ", ".join(f"{count} {status}" for status, count in counts.items())
            print(f"\n{len(notes)} job{'s' if len(notes) > 1 else ''}: {tally}", flush=True)
        for note in notes:
            if note["status"] != "finished":
                where = f" ({short_path(Path(note['run_dir']))})" if note["run_dir"] else ""
                line = f"  {note['status']}: {note['label']}{where} {note['error']}"
                print(line.rstrip(), file=sys.stderr)
        return set(counts) == {"finished"}

    def _read(self, job: int) -> dict[str, str]:
        return json.loads(self._path(job).read_text())

    def _path(self, job: int, kind: str = "json") -> Path:
        return self.folder / "jobs" / f"{job}.{kind}"


def _variable() -> str:
    """It is named after the launch, so a command that a job starts is no part of the sweep."""
    return f"GENGAP_NOTES_{os.environ.get('GENGAP_LAUNCH', '').replace('-', '_')}"
