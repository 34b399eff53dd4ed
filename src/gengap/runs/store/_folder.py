"""Who may write a run's folder, and how an earlier run makes way."""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from gengap._errors import GengapError
from gengap._files import remove_partial_files
from gengap.runs.store._record import RECORD_FILE, Record, Status

log = logging.getLogger(__name__)


def _lock(run_dir: Path) -> BaseFileLock:
    # Beside the folder, so that it outlives `set_aside`. The system frees it when its holder dies.
    return FileLock(run_dir.parent / ".locks" / f"{run_dir.name}.lock")


@contextmanager
def sole_writer(run_dir: Path) -> Iterator[None]:
    lock = _lock(run_dir)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        log.warning("Another process is working on %s; waiting for it.", run_dir)
        lock.acquire(poll_interval=0.5)
    try:
        remove_partial_files(run_dir)
        yield
    finally:
        lock.release()


def set_aside(run_dir: Path) -> None:
    """Move an earlier run to `.replaced/`, where reports do not look."""
    if run_dir.exists():
        name = f"{run_dir.name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        target = run_dir.parent / ".replaced" / name
        target.parent.mkdir(exist_ok=True)
        run_dir.rename(target)
        log.warning("Moved the earlier run to %s", target)


def close_abandoned(run_dir: Path, status: Status, error: str) -> None:
    """Record why a run stopped, unless it is done or another process has taken it over."""
    # On a full disk the record stays at "running", which counts as unfinished all the same.
    with suppress(OSError, GengapError):
        if (run_dir / RECORD_FILE).exists():
            with _lock(run_dir).acquire(timeout=0):
                record = Record.read(run_dir)
                if record.status == "running":
                    record.status, record.error = status, error
                    record.write(run_dir)
