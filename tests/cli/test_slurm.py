import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.cli.cluster import PROGRAMS, one_node_cluster
from tests.commands import TINY, record, wait_until
from tests.runs.watching import assert_same_result, assert_went_on_from, checkpointed, history

pytestmark = pytest.mark.slow

LONG = ("data=digits", "model.width=8", "trainer.max_epochs=100")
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
    settings = (*LONG, "data.train_size=701", "trainer.devices=2", "trainer.accelerator=cpu")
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
