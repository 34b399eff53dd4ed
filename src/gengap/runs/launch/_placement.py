"""Which process is which rank, and the device and threads that it gets."""

import ctypes
import os
import platform
import sys
import tempfile
import uuid
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from gengap._errors import GengapError
from gengap.runs.config import TrainerConfig


@dataclass(frozen=True)
class Placement:
    """`ranks` are those that this supervisor starts: all of them, or its own if srun made tasks."""

    ranks: tuple[int, ...]
    rendezvous: Path


def place(trainer: TrainerConfig, run_name: str) -> Placement:
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if tasks == 1:
        ranks, token = tuple(range(trainer.devices)), uuid.uuid4().hex
    elif tasks != trainer.devices or int(os.environ.get("SLURM_STEP_NUM_NODES", 1)) > 1:
        raise GengapError(
            f"srun started {tasks} tasks, and trainer.devices is {trainer.devices}. A run takes "
            "one node, with one task for each device: use srun --nodes=1 --ntasks=N with "
            "trainer.devices=N."
        )
    else:
        ranks = (int(os.environ["SLURM_PROCID"]),)
        # All tasks of the step must agree on this without talking; they share their parent.
        step = (
            os.environ.get(f"SLURM_{key}", "0") for key in ("JOB_ID", "STEP_ID", "RESTART_COUNT")
        )
        token = "-".join([*step, os.environ.get("SLURM_SRUN_COMM_PORT", ""), run_name])
    return Placement(ranks, Path(tempfile.gettempdir()) / f"gengap-{token}")


def set_up_rank(
    trainer: TrainerConfig, placement: Placement, rank: int, gpus: str | None
) -> torch.device:
    """Set this process up as `rank`, and return its device."""
    if gpus is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus
    cores = torch.get_num_threads()
    if "OMP_NUM_THREADS" not in os.environ:
        cores = int(os.environ.get("SLURM_CPUS_PER_TASK", cores))
    torch.set_num_threads(trainer.threads or max(1, cores // len(placement.ranks)))
    _keep_freed_memory()
    device = _device(trainer, rank)
    os.environ.update(LOCAL_RANK=str(rank), NODE_RANK="0")
    if trainer.devices > 1:
        if sys.platform == "linux":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            init_method=placement.rendezvous.as_uri(),
            rank=rank,
            world_size=trainer.devices,
            # Rank 0 may wait for another process to finish the run. The supervisor, not this
            # limit, stops the other ranks when one dies.
            timeout=timedelta(days=7),
        )
    return device


def _keep_freed_memory() -> None:
    """Glibc returns each step's large tensors to the kernel, and the next step faults them in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)


def _device(trainer: TrainerConfig, rank: int) -> torch.device:
    available = 0 if trainer.accelerator == "cpu" else torch.cuda.device_count()
    if trainer.accelerator != "gpu" and not available:
        return torch.device("cpu")
    if available < trainer.devices:
        raise GengapError(
            f"The run needs {trainer.devices} GPU(s) and sees {available}. Lower trainer.devices, "
            "or set trainer.accelerator=cpu."
        )
    torch.cuda.set_device(rank)
    return torch.device("cuda", rank)
