"""How many GPUs a launcher's jobs get, and which."""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from joblib import cpu_count


def _visible_gpus() -> list[str]:
    """A card that is split by MIG counts as its instances."""
    # Asking torch would cost the launcher seconds before the first job starts.
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [
            gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu not in ("", "-1")
        ]
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return []
    cards = re.split(r"^GPU ", listing.stdout, flags=re.MULTILINE)[1:]
    uuids = (re.findall(r"\(UUID: ([^)]+)\)", card) for card in cards)
    return [uuid for card in uuids for uuid in card[1:] or card]


def _slots(accelerator: str, devices: int, jobs_per_gpu: int) -> list[list[str]]:
    """Disjoint groups of GPUs, repeated so that the first jobs each get a group to themselves."""
    gpus = [] if accelerator == "cpu" else _visible_gpus()
    if devices > 1:  # NCCL cannot join MIG instances.
        gpus = [gpu for gpu in gpus if not gpu.startswith("MIG-")]
    starts = range(0, len(gpus) - devices + 1, devices)
    return [gpus[start : start + devices] for start in starts] * jobs_per_gpu


def parallel_jobs(accelerator: str, devices: int, jobs_per_gpu: int, threads: int | None) -> int:
    on_cores = max(1, cpu_count() // max(1, devices * (threads or 1)))
    return len(_slots(accelerator, max(1, devices), jobs_per_gpu)) or on_cores


def gpus_to_request(accelerator: str, devices: int) -> int | None:
    """From SLURM. The login node cannot see the GPUs, so `auto` asks for none."""
    return devices if accelerator == "gpu" else None


@contextmanager
def borrow_gpus(
    lock_dir: Path, accelerator: str, devices: int, jobs_per_gpu: int
) -> Iterator[str | None]:
    """Hold the first free slot, and yield its `CUDA_VISIBLE_DEVICES`; None without GPUs."""
    slots = _slots(accelerator, devices, jobs_per_gpu)
    if not slots:
        yield None
        return
    while True:
        for number, gpus in enumerate(slots):
            lock = FileLock(lock_dir / f"gpu-slot-{number}.lock")
            with suppress(Timeout):
                lock.acquire(timeout=0)
            if lock.is_locked:
                try:
                    yield ",".join(gpus)
                finally:
                    lock.release()
                return
        time.sleep(0.2)
