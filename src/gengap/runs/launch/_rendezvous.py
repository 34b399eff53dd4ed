"""Where the ranks of one job find each other."""

import os
import tempfile
import uuid
import zlib
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist
from pytorch_lightning.plugins.environments import SLURMEnvironment

from gengap._errors import GengapError
from gengap.runs._tasks import Task

_TIME_TO_JOIN = timedelta(minutes=10)
_SHARED_BY_TASKS = (
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "SLURM_RESTART_COUNT",
    "SLURM_SRUN_COMM_PORT",
    "TORCHELASTIC_RESTART_COUNT",
)


@dataclass(frozen=True)
class Rendezvous:
    """`token` is the same for the ranks of a job, and differs from that of any other job."""

    task: Task | None
    token: str

    @classmethod
    def of(cls, task: Task | None, job_name: str) -> "Rendezvous":
        if task is None:
            return cls(None, uuid.uuid4().hex)
        # The tasks must agree on this without talking.
        names = _SHARED_BY_TASKS[-1:] if task.starter == "torchrun" else _SHARED_BY_TASKS
        return cls(task, "-".join([*(os.environ.get(name, "0") for name in names), job_name]))

    @property
    def file(self) -> Path:
        return Path(tempfile.gettempdir()) / f"gengap-{self.token}"

    def meet(self, rank: int, world_size: int) -> dist.Store:
        """Wait until all ranks are there."""
        try:
            store = dist.PrefixStore(self.token, self._store(rank, world_size))
            store.set(f"rank {rank}", "here")
            store.wait([f"rank {other}" for other in range(world_size)], _TIME_TO_JOIN)
        except RuntimeError as error:
            raise GengapError(
                f"The run's {world_size} processes did not all meet ({error}). Each must run the "
                "same command, and reach the first node; MASTER_ADDR and MASTER_PORT say where."
            ) from error
        return store

    def _store(self, rank: int, world_size: int) -> dist.Store:
        if self.task and self.task.starter == "torchrun":
            return next(dist.rendezvous("env://", timeout=_TIME_TO_JOIN))[0]
        if self.task and self.task.nodes > 1:
            nodes = os.environ["SLURM_STEP_NODELIST"]
            host = os.environ.get("MASTER_ADDR", SLURMEnvironment.resolve_root_node_address(nodes))
            # Below the ports that Linux hands out by itself.
            port = os.environ.get("MASTER_PORT", 15000 + zlib.crc32(self.token.encode()) % 15000)
            return dist.TCPStore(host, int(port), world_size, rank == 0, _TIME_TO_JOIN)
        return dist.FileStore(str(self.file), world_size)
