"""Who may write a run's folder, and how an earlier run makes way."""

import errno
import logging
import os
import signal
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from gengap._errors import GengapError
from gengap._files import remove_partial_files
from gengap.runs.store._record import RECORD_FILE, Record, Status

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LEASE_SECONDS = 60

log = logging.getLogger(__name__)


def _acquire(run_dir: Path, timeout: float) -> BaseFileLock:
    # Beside the folder, so that it outlives `set_aside`. The system frees it when its holder dies.
    path = run_dir.parent / ".locks" / f"{run_dir.name}.lock"
    lock: BaseFileLock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(timeout, poll_interval=0.5)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        # As on Lustre without `flock`. A lease that its holder stops renewing is free on any host.
        lock = SoftFileLease(
            path.with_suffix(".lease"),
            lease_duration=_LEASE_SECONDS,
            on_compromise=lambda _: os.kill(os.getpid(), signal.SIGKILL),
        )
        lock.acquire(timeout, poll_interval=0.5)
    return lock


@contextmanager
def sole_writer(run_dir: Path) -> Iterator[None]:
    try:
        lock = _acquire(run_dir, timeout=1)
    except Timeout:
        log.warning("Another process is working on %s; waiting for it.", run_dir)
        lock = _acquire(run_dir, timeout=-1)
    try:
        remove_partial_files(run_dir)
        yield
    finally:
        lock.release()


def set_aside(run_dir: Path) -> Path | None:
    """Move an earlier run to `.replaced/`, where reports do not look, and return its new path."""
    if not run_dir.exists():
        return None
    name = f"{run_dir.name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    target = run_dir.parent / ".replaced" / name
    target.parent.mkdir(exist_ok=True)
    run_dir.rename(target)
    log.warning("Moved the earlier run to %s", target)
    return target


def close_abandoned(run_dir: Path, status: Status, error: str) -> None:
    """Record why a run stopped, unless it is done or another process has taken it over."""
    # On a full disk the record stays at "running", which counts as unfinished all the same.
    with suppress(OSError, GengapError):
        if (run_dir / RECORD_FILE).exists():
            lock = _acquire(run_dir, timeout=0)
            try:
                record = Record.read(run_dir)
                if record.status == "running":
                    record.status, record.error = status, error
                    record.write(run_dir)
            finally:
                lock.release()
