"""Several devices in one run, on data that does not divide: the last batch has one example."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.commands import OWN_NETWORK, OWN_RUN, PATIENCE, TINY, record, wait_until
from tests.runs.watching import (
    CERTIFY,
    RUN,
    assert_same_result,
    assert_went_on_from,
    checkpointed,
    start_until_checkpoint,
)

UNEVEN = (*TINY, "data.train_size=1437", "data.batch_size=359", "callbacks.baselines=true")


def by_devices(gengap):
    return {record(run)["config"]["trainer"]["devices"]: run for run in gengap.runs()}


@pytest.mark.slow
@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_two_ranks_train_and_measure_as_one_inside_a_multirun(gengap, accelerator):
    if accelerator == "gpu" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    output = gengap("-m", *UNEVEN, "trainer.devices=1,2", f"trainer.accelerator={accelerator}")
    assert output.count("train: epoch 2/2") == 2  # No rank replays the sweep.
    one, two = (by_devices(gengap)[devices] for devices in (1, 2))
    torch.testing.assert_close(*(load_file(run / "weights.safetensors") for run in (one, two)))
    assert record(two)["effective_dimension"]["examples"] == 1437
    expected = {key: value for key, value in record(one)["metrics"].items() if value is not None}
    assert {key: record(two)["metrics"][key] for key in expected} == pytest.approx(expected, 1e-4)
    gengap(two, "trainer.devices=1", "output_dir=alone", command="gengap-measure")
    alone = record(*gengap.runs("alone"))["metrics"]
    assert alone["local_ed"] == pytest.approx(record(two)["metrics"]["local_ed"], rel=1e-6)


def test_a_certificate_from_two_ranks_verifies_in_one_process(gengap):
    short = ("pacbayes.subspace.epochs=2", "pacbayes.posterior.epochs=2", "data.train_size=1409")
    gengap(*CERTIFY, *short, "trainer.devices=2", "trainer.accelerator=cpu")
    (run,) = gengap.runs()
    certificate = record(run)["certificate"]
    assert (certificate["n"], certificate["counts"]["draws"] % 1409) == (1409, 0)
    gengap(run, command="gengap-verify")


@pytest.mark.slow
def test_a_dead_rank_fails_the_run_and_it_goes_on(gengap):
    settings = (*RUN, "trainer.devices=2", "trainer.accelerator=cpu")
    command, run = start_until_checkpoint(gengap, *settings)
    ranks = Path(f"/proc/{command.pid}/task/{command.pid}/children")
    os.kill(int(wait_until(lambda: ranks.read_text().split())[-1]), signal.SIGKILL)
    assert (command.wait().code, record(run)["status"]) == (1, "failed")
    assert "SIGKILL" in record(run)["error"]
    checkpoint = checkpointed(run)
    gengap(*settings)
    gengap(*settings, "output_dir=uninterrupted")
    assert_went_on_from(run, checkpoint, attempt=2)
    assert_same_result(run, *gengap.runs("uninterrupted"))


def test_tasks_and_devices_must_agree(gengap):
    assert "trainer.devices=N" in gengap.fails(*TINY, SLURM_STEP_NUM_TASKS="2", SLURM_PROCID="0")


def test_a_missing_gpu_is_an_error(gengap):
    assert "sees 0" in gengap.fails(*TINY, "trainer.accelerator=gpu", CUDA_VISIBLE_DEVICES="")


@pytest.mark.gpu
def test_a_gpu_agrees_with_the_cpu(gengap):
    gengap("-m", *UNEVEN, "trainer.accelerator=cpu,gpu")
    first, second = (record(run)["metrics"]["local_ed"] for run in gengap.runs())
    assert first == pytest.approx(second, rel=1e-3)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def run_on_two_nodes(gengap, *words, **second_environment):
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1")
    address = ("--master-addr=127.0.0.1", f"--master-port={free_port()}")
    command = ("--module", "--", "gengap", *words, "trainer.num_nodes=2", "trainer.accelerator=cpu")
    agents = [
        subprocess.Popen(
            [*torchrun, *address, f"--node-rank={node}", *command],
            cwd=gengap.folder,
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | environment,
        )
        for node, environment in enumerate(({}, second_environment))
    ]
    try:
        assert [agent.wait(PATIENCE) for agent in agents] == [0, 0]
    finally:
        for agent in agents:
            agent.terminate()


@pytest.mark.slow
def test_nodes_that_round_differently_certify_one_network(gengap):
    drawn = ("stages=[certify]", "pacbayes=drawn", "pacbayes.budget=8", "pacbayes.candidates=4")
    run_on_two_nodes(gengap, *TINY, *drawn, ATEN_CPU_CAPABILITY="default")
    assert "Verified." in gengap(*gengap.runs(), command="gengap-verify")


@pytest.mark.slow
def test_two_torchrun_agents_measure_as_one_process(gengap):
    run_on_two_nodes(gengap, "-m", *UNEVEN, "seed=0,1")
    _, run = gengap.runs()
    gengap(*UNEVEN, "seed=1", "output_dir=alone")
    (alone,) = gengap.runs("alone")
    torch.testing.assert_close(*(load_file(r / "weights.safetensors") for r in (run, alone)))
    trained = (f"weights={run / 'weights.safetensors'}", "trainer.max_epochs=0")
    gengap(*UNEVEN, *trained, "seed=1", "output_dir=measured")
    measured = record(*gengap.runs("measured"))["metrics"]["local_ed"]
    assert record(run)["metrics"]["local_ed"] == pytest.approx(measured, rel=1e-6)


@pytest.mark.slow
def test_the_tasks_of_srun_meet_across_nodes(gengap):
    """The variables are those of `srun --nodes=2`, which a one-node cluster cannot set."""
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2", "SLURM_LOCALID": "0"}
    step |= {"SLURM_STEP_NODELIST": "127.0.0.1,other", "GLOO_SOCKET_IFNAME": "lo"}
    settings = (*UNEVEN, "trainer.num_nodes=2", "trainer.accelerator=cpu")
    for task in [gengap.start(*settings, SLURM_PROCID=rank, **step) for rank in "01"]:
        assert task.wait().code == 0, task.output
    gengap(*UNEVEN, "output_dir=alone")
    two, one = (record(*gengap.runs(folder))["metrics"] for folder in ("outputs", "alone"))
    assert two["local_ed"] == pytest.approx(one["local_ed"], rel=1e-4)


def test_several_nodes_need_a_launcher(gengap):
    assert "torchrun --nnodes=M" in gengap.fails(*TINY, "trainer.num_nodes=2")


def test_a_job_can_run_in_the_calling_process(gengap, tmp_path):
    noting = OWN_NETWORK.replace("    return", "    print('pid', os.getpid())\n    return")
    (tmp_path / "mynet.py").write_text(f"import os\n{noting}")
    command = gengap.start(*OWN_RUN, "trainer.in_process=true").wait()
    assert (command.code, f"pid {command.pid}" in command.output) == (0, True), command.output
    assert "Finished earlier" in gengap(*OWN_RUN)


def test_a_job_in_the_calling_process_stops_cleanly(gengap):
    command, run = start_until_checkpoint(gengap, *RUN, "trainer.in_process=true")
    os.kill(command.pid, signal.SIGTERM)
    assert (command.wait().code, record(run)["status"]) == (143, "interrupted")
