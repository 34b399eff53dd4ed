"""Cards and file systems that this machine lacks, stood in for at the call that fails on them."""

import errno
import fcntl
import multiprocessing
import os
import socket
import time
from unittest import mock

import pytest
import torch

from gengap.cli import main
from gengap.runs.store import sole_writer
from tests.commands import TINY, record

_processes = multiprocessing.get_context("forkserver")


def _run_with_cards(folder, count, arguments, environment):
    os.chdir(folder)
    os.environ.update(environment)
    os.dup2(os.open("errors", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    unusable = RuntimeError("CUDA error: no kernel image is available")
    with (
        mock.patch.object(torch.cuda, "device_count", return_value=count),
        mock.patch.object(torch.cuda, "set_device", side_effect=unusable),
        mock.patch("sys.argv", ["gengap", *TINY, "callbacks=none", *arguments]),
    ):
        main()


def run_with_cards(folder, count, *arguments, **environment):
    process = _processes.Process(
        target=_run_with_cards, args=(folder, count, arguments, environment)
    )
    process.start()
    process.join()
    return process.exitcode, (folder / "errors").read_text()


def test_a_card_that_torch_cannot_use_is_passed_over_or_named(gengap, tmp_path):
    code, errors = run_with_cards(tmp_path, 1)
    assert (code, "The run uses the CPU" in errors) == (0, True), errors
    assert record(*gengap.runs())["provenance"]["device"].startswith("cpu")
    code, errors = run_with_cards(tmp_path, 1, "trainer.accelerator=gpu")
    assert (code, "Install a torch built for this card" in errors) == (1, True)
    assert "Traceback" not in errors


@pytest.mark.parametrize(
    ("binding", "message"), [({}, "sees 1"), ({"SLURM_GPUS_PER_TASK": "1"}, "no kernel image")]
)
def test_a_task_may_see_only_its_own_gpu(tmp_path, binding, message):
    task = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1"} | binding
    assert message in run_with_cards(tmp_path, 1, "trainer.devices=2", **task)[1]


def _write_without_flock(run_dir, host, seconds, holding):
    with (
        mock.patch.object(fcntl, "flock", side_effect=OSError(errno.ENOSYS, "not implemented")),
        mock.patch.object(socket, "gethostname", return_value=host),
        mock.patch("gengap.runs.store._folder._LEASE_SECONDS", 2),
        sole_writer(run_dir),
    ):
        holding.set()
        time.sleep(seconds)


@pytest.mark.slow
def test_without_flock_a_run_passes_to_another_host_only_when_its_writer_is_dead(tmp_path):
    def start(host, seconds):
        holding = _processes.Event()
        arguments = (tmp_path / "run", host, seconds, holding)
        process = _processes.Process(target=_write_without_flock, args=arguments, daemon=True)
        process.start()
        return process, holding

    first, holding = start("one", 600)
    assert holding.wait(60)
    _, taken_over = start("other", 0)
    assert not taken_over.wait(6)
    first.kill()
    assert taken_over.wait(60)
