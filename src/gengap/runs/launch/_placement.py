"""Which process is which rank, and the device and threads that it gets."""

import logging
import os
import sys
from dataclasses import dataclass

import torch
import torch.distributed as dist

from gengap._allocator import keep_freed_memory
from gengap._errors import GengapError
from gengap.runs._peers import Peer, this_peer
from gengap.runs.config import TrainerConfig
from gengap.runs.launch._rendezvous import TIME_TO_WAIT, Rendezvous

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Placement:
    """Which of a job's ranks this supervisor starts, and how they find the others.

    Attributes:
        ranks: All of the job's ranks, or a single one if srun or torchrun started the command.
        peer: In that case, this process's place among the command's copies.
        rendezvous: Where the ranks meet.
    """

    ranks: tuple[int, ...]
    peer: Peer | None
    rendezvous: Rendezvous


def place(trainer: TrainerConfig, job_name: str) -> Placement:
    """Decide which ranks this process starts.

    Args:
        trainer: The job's devices and nodes.
        job_name: Tells this job from the others that the same copies of the command run.

    Returns:
        The placement.

    Raises:
        GengapError: If srun or torchrun started another number of copies than the job needs.
    """
    peer, nodes, devices = this_peer(), trainer.num_nodes, trainer.devices
    if (peer is None and nodes > 1) or (
        peer and (peer.count, peer.nodes) != (nodes * devices, nodes)
    ):
        found = (
            f"{peer.starter} started {peer.count} tasks on {peer.nodes} node(s)"
            if peer
            else "The command runs alone"
        )
        raise GengapError(
            f"{found}, with trainer.num_nodes={nodes} and trainer.devices={devices}. A run takes "
            "one task for each device: trainer.num_nodes=M trainer.devices=N goes with srun "
            "--nodes=M --ntasks-per-node=N, torchrun --nnodes=M --nproc-per-node=N, or "
            "hydra/launcher=slurm."
        )
    ranks = (peer.rank,) if peer else tuple(range(devices))
    if trainer.in_process and len(ranks) > 1:
        raise GengapError("One process is one device. Set trainer.devices=1 with in_process=true.")
    return Placement(ranks, peer, Rendezvous.of(peer, job_name))


def set_up_rank(
    trainer: TrainerConfig, placement: Placement, rank: int, gpus: str | None
) -> torch.device:
    """Give this process its threads and its device, and connect it to the job's other ranks.

    Args:
        trainer: The job's accelerator, devices and threads.
        placement: What `place` returned.
        rank: The rank that this process is.
        gpus: The job's `CUDA_VISIBLE_DEVICES`, if a launcher has shared the GPUs out.

    Returns:
        The device on which the rank computes.

    Raises:
        GengapError: If the GPUs are missing or unusable, or the ranks do not meet.
    """
    if gpus is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus
    cores = torch.get_num_threads()
    if "OMP_NUM_THREADS" not in os.environ:
        cores = int(os.environ.get("SLURM_CPUS_PER_TASK", cores))
    torch.set_num_threads(trainer.threads or max(1, cores // len(placement.ranks)))
    keep_freed_memory()
    device = _device(trainer, placement.peer, rank)
    if (world_size := trainer.num_nodes * trainer.devices) > 1:
        if sys.platform == "linux" and trainer.num_nodes == 1:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            store=placement.rendezvous.meet(rank, world_size),
            rank=rank,
            world_size=world_size,
            timeout=TIME_TO_WAIT,
        )
    return device


def _device(trainer: TrainerConfig, peer: Peer | None, rank: int) -> torch.device:
    available = 0 if trainer.accelerator == "cpu" else torch.cuda.device_count()
    if trainer.accelerator != "gpu" and not available:
        return torch.device("cpu")
    if available == 1 and peer and _slurm_binds_gpus(trainer.devices):
        device = torch.device("cuda", 0)
    elif available >= trainer.devices:
        device = torch.device("cuda", peer.local_rank if peer else rank)
    else:
        raise GengapError(
            f"The run needs {trainer.devices} GPU(s) and sees {available}. Lower trainer.devices, "
            "or set trainer.accelerator=cpu."
        )
    try:
        # The count comes from the driver, which also lists cards that this torch cannot use.
        torch.cuda.set_device(device)
        torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        problem = f"torch cannot compute on the GPU ({str(error).strip().splitlines()[0]})."
        # Of several ranks, some might keep their GPU and wait for the others for ever.
        if trainer.accelerator == "gpu" or trainer.devices * trainer.num_nodes > 1:
            raise GengapError(
                f"{problem} Install a torch built for this card and driver, or set "
                "trainer.accelerator=cpu."
            ) from error
        log.warning("%s The run uses the CPU.", problem)
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Else Lightning reads the card's random state.
        return torch.device("cpu")
    return device


def _slurm_binds_gpus(devices: int) -> bool:
    """Whether each task sees its own GPU alone, as with --gpus-per-task=1."""
    on_node = int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
    return "SLURM_GPUS_PER_TASK" in os.environ or on_node >= devices
