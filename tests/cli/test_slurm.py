import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.cluster import PROGRAMS, one_node_cluster
from tests.commands import OWN_NETWORK, OWN_RUN, PATIENCE, TINY, record, wait_until
from tests.runs.watching import assert_same_result, assert_went_on_from, checkpointed, history

pytestmark = pytest.mark.slow

LONG = ("data=digits", "model.width=8", "trainer.max_epochs=100", "plots=false")
SLURM = ("hydra/launcher=slurm", "hydra.launcher.partition=short", "hydra.launcher.timeout_min=30")


@pytest.fixture(scope="module")
def cluster():
    if os.geteuid() or not all(map(shutil.which, PROGRAMS)):
        pytest.skip("needs root and Debian's slurmctld, slurmd, slurm-client and munge")
    with one_node_cluster() as running:
        yield running


def first_run_at_work(gengap):
    def checkpoint():
        for command in gengap.started:
            assert command.code is None, command.output
        return next(gengap.folder.glob("outputs/*/checkpoints/*.ckpt"), None)

    path = wait_until(checkpoint, seconds=300)
    return path.parents[1], record(path.parents[1])["provenance"]["attempts"][0]["slurm_job"]


def assert_resumed_once(run):
    """From the last epoch that the first attempt saved, which was not the run's last."""
    last = [row for row in history(run) if row["attempt"] == "1"][-1]
    assert 0 < int(last["epoch"]) < 100
    assert_went_on_from(run, {key: int(last[key]) for key in ("epoch", "step")}, attempt=2)


def test_a_requeued_sweep_gets_the_uninterrupted_result(gengap, cluster):
    sweep = (*LONG, "seed=0,1", "fresh=true")  # Not even `fresh` makes a requeued job start over.
    command = gengap.start(*sweep, *SLURM, **cluster.environment)
    run, job = first_run_at_work(gengap)
    cluster("scontrol", "requeue", job, check=True)
    wait_until(lambda: record(run)["status"] == "interrupted")
    checkpoint = checkpointed(run)
    gengap("-m", *sweep, "output_dir=uninterrupted")
    assert command.wait().code == 0, command.output
    assert_went_on_from(run, checkpoint, attempt=2)
    assert sorted(len(record(r)["provenance"]["attempts"]) for r in gengap.runs()) == [1, 2]
    for ours, reference in zip(gengap.runs(), gengap.runs("uninterrupted"), strict=True):
        assert_same_result(ours, reference)


def test_two_tasks_share_a_run_and_requeue_at_the_time_limit(gengap, cluster):
    two_ranks = ("trainer.devices=2", "trainer.accelerator=cpu")
    settings = (*LONG, "data.train_size=201", *two_ranks)
    command = gengap.start(*settings, *SLURM, **cluster.environment)
    run, job = first_run_at_work(gengap)
    assert "NumTasks=2" in cluster("scontrol", "show", "job", job)
    cluster("scancel", "--signal=USR2", job, check=True)
    assert command.wait().code == 0, command.output
    gengap(*settings, "output_dir=uninterrupted")
    assert_resumed_once(run)
    assert_same_result(run, *gengap.runs("uninterrupted"))


def test_slurm_shows_a_failed_job_as_failed(gengap, cluster):
    sweep = (*TINY, "name=mixed", "optimizer.lr=1e9,0.01")
    command = gengap.start(*sweep, *SLURM, **cluster.environment).wait()
    assert (command.code, "2 jobs: 1 failed, 1 finished" in command.output) == (1, True)
    cluster.wait_for_jobs()
    assert cluster.states("mixed") == ["COMPLETED", "FAILED"]


def test_the_sbatch_example_requeues_itself(gengap, cluster):
    script = Path(__file__).parents[2] / "scripts/job.sbatch"
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    cluster("sbatch", "--cpus-per-task=1", script, *LONG, cwd=gengap.folder, env=path, check=True)
    run, job = first_run_at_work(gengap)
    cluster("scancel", "--signal=USR2", job, check=True)
    wait_until(lambda: record(run)["status"] == "finished", pause=0.5)
    assert_resumed_once(run)


def test_each_job_asks_for_its_own_tasks_in_arrays_that_fit(gengap, cluster):
    (gengap.folder / "mynet.py").write_text(OWN_NETWORK)
    sweep = (*OWN_RUN, "callbacks=none", "trainer.devices=1,2", "seed=0,1,2")
    command = gengap.start(*sweep, *SLURM, "name=sized", **cluster.environment)
    wait_until(lambda: command.output.count("Submitted") == 4 or command.code is not None)
    arrays = re.findall(r"Submitted (\d+), an array of (\d)", command.output)
    assert [size for _, size in arrays] == ["2", "1", "2", "1"], command.output
    # The cluster has room for one job with two tasks, so the others are cancelled as they wait.
    cluster("scancel", arrays[0][0], arrays[2][0], check=True)
    assert command.wait().code == 1, command.output
    assert "Traceback" not in command.output
    assert re.search(r"6 jobs: .*2 finished", command.output), command.output
    assert re.search(r"not started: #3 .* was cancelled", command.output)
    assert (gengap.folder / "outputs/report/index.html").exists()
    for (job, _), tasks in zip(arrays[1::2], (1, 2), strict=True):
        assert f"NumTasks={tasks}" in cluster("scontrol", "show", "job", job)


def test_a_suspended_job_is_waited_for(gengap, cluster):
    command = gengap.start(*LONG, *SLURM, **cluster.environment)
    run, job = first_run_at_work(gengap)
    cluster("scontrol", "suspend", job, check=True)
    with pytest.raises(AssertionError, match="in vain"):
        wait_until(lambda: command.code is not None, seconds=15)
    cluster("scontrol", "resume", job, check=True)
    assert (command.wait().code, record(run)["status"]) == (0, "finished")


@pytest.mark.parametrize("gpus", ["gres=gpu:a100:1", "gpus_per_task=1"])
def test_gpus_are_asked_for_in_one_way(gengap, cluster, gpus):
    """The cluster has none, so it refuses the script."""
    settings = (*TINY, *SLURM, "trainer.accelerator=gpu", f"hydra.launcher.{gpus}")
    assert "SLURM refused" in gengap.fails(*settings, **cluster.environment)
    (script,) = (path.read_text() for path in gengap.folder.glob("outputs/.sweeps/**/*.sh"))
    assert f"--{gpus.replace('_', '-')}" in script
    assert "--gpus-per-node" not in script
    assert re.search("srun .*--cpus-per-task=1", script)


def test_a_plain_run_works_in_an_interactive_shell_with_two_tasks(gengap, cluster):
    typed = f"{sys.executable} -m gengap {' '.join(TINY)} callbacks=none"
    shell = ("bash", "-c", f"[ $SLURM_PROCID = 1 ] || {typed} > log 2>&1; true")
    keyboard, terminal = pty.openpty()
    subprocess.run(
        ["srun", "--ntasks=2", "--pty", *shell],
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        cwd=gengap.folder,
        env=os.environ | cluster.environment,
        timeout=PATIENCE,
    )
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    output = (gengap.folder / "log").read_text()
    assert [record(run)["status"] for run in gengap.runs()] == ["finished"], output


def test_a_stack_is_one_job_that_requeues_at_the_time_limit(gengap, cluster):
    sweep = (*LONG, "trainer.max_epochs=300", "callbacks=none", "seed=0,1", "trainer.stack=2")
    command = gengap.start(*sweep, *SLURM, **cluster.environment)
    _, job = first_run_at_work(gengap)
    cluster("scancel", "--signal=USR2", job, check=True)
    assert (command.wait().code, "an array of 1" in command.output) == (0, True), command.output
    gengap("-m", *sweep, "output_dir=uninterrupted")
    for run, reference in zip(gengap.runs(), gengap.runs("uninterrupted"), strict=True):
        assert record(run)["provenance"]["attempts"][1]["resumed"]
        assert_same_result(run, reference)
