"""How much data a process may hold."""

import os
from pathlib import Path

import torch

from gengap._errors import GengapError

_SHARE_FOR_DATA = 0.25  # The rest is for the network, the Fisher and other jobs.


def memory_limit() -> int:
    """The machine's memory in bytes, or less if a container or SLURM allows less."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else []:
        own = Path(line.split(":", 2)[2].lstrip("/"))
        for group in (own, *own.parents):
            for name in (f"{group}/memory.max", f"memory/{group}/memory.limit_in_bytes"):
                file = Path("/sys/fs/cgroup", name)
                if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdigit():
                    limits.append(int(limit))
    return min(limits)


def fits_with_ease(size: int, device: torch.device | None = None) -> bool:
    on_cuda = device is not None and device.type == "cuda"
    room = torch.cuda.mem_get_info(device)[0] if on_cuda else memory_limit()
    return size <= _SHARE_FOR_DATA * room


def require_memory(size: int, what: str, remedy: str) -> None:
    limit = memory_limit()
    if size > 0.8 * limit:
        raise GengapError(
            f"{what} would take {size / 1e9:,.1f} GB of memory, and there are {limit / 1e9:,.1f} "
            f"GB in all. {remedy}"
        )
