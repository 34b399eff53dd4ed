"""Where a result came from."""

import json
import os
import platform
import subprocess
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from gengap.runs._slurm import slurm_job

_PACKAGES = ("gengap", "torch", "pytorch-lightning", "backpack-for-pytorch", "numpy", "scipy")


def environment(device: torch.device) -> dict[str, Any]:
    on_gpu = device.type == "cuda"
    return {
        "versions": {"python": platform.python_version()}
        | {package: metadata.version(package) for package in _PACKAGES},
        "git_commit": _own_commit(),
        "user_commit": _commit(Path.cwd()),
        "device": torch.cuda.get_device_name(device) if on_gpu else f"cpu ({platform.machine()})",
        "visible_gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "threads": torch.get_num_threads(),
    }


def new_attempt(device: torch.device) -> dict[str, Any]:
    """An entry for each time that the run is started; `resumed` gets the checkpoints it used."""
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "slurm_job": slurm_job(),
        "resumed": {},
        **environment(device),
    }


def _own_commit() -> str | None:
    """Gengap's own commit, if it was installed from git or runs from a clone."""
    origin = json.loads(metadata.distribution("gengap").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        return origin["vcs_info"]["commit_id"]
    clone = Path(__file__).parents[4]
    return _commit(clone) if (clone / ".git").exists() else None


def _commit(folder: Path) -> str | None:
    command = ["git", "--no-optional-locks", "-C", str(folder)]
    try:
        commit, changes = (
            subprocess.run([*command, *words], capture_output=True, text=True, check=True).stdout
            for words in (["rev-parse", "HEAD"], ["status", "--porcelain", "-uno"])
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return commit.strip() + ("-dirty" if changes else "")
