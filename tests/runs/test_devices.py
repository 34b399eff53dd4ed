"""Several devices in one run, on data that does not divide: the last batch has one example."""

import os
import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.commands import TINY, record, wait_until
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
