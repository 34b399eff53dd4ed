"""The user's project in examples/, copied to another folder and swept there."""

import os
import shutil

import pandas as pd
import pytest

from tests.cli.cluster import PROGRAMS, one_node_cluster

pytestmark = pytest.mark.slow

SHORT = (
    "experiment=five_factors",
    "seed=0",
    "data.train_size=300",
    "trainer.max_epochs=2",
    "callbacks.before_training=false",
    "plots=false",
)
FACTORS = [
    "model.dropout",
    "optimizer.weight_decay",
    "data.batch_size",
    "scheduler.name",
    "data.augment",
]


@pytest.fixture(autouse=True)
def project(pytestconfig, tmp_path):
    litter = shutil.ignore_patterns("outputs", "__pycache__")
    shutil.copytree(
        pytestconfig.rootpath / "examples/convnet", tmp_path, ignore=litter, dirs_exist_ok=True
    )


def summary(folder):
    return pd.read_csv(folder / "outputs/five_factors/report/summary.csv")


def test_one_local_sweep_answers_for_all_five_factors(gengap, tmp_path):
    assert "32 jobs: 32 finished" in gengap(*SHORT, "hydra/launcher=local")
    means = summary(tmp_path)
    assert len(means.drop_duplicates(FACTORS)) == 32
    assert means["local_ed_mean"].nunique() == 32


def test_it_runs_on_slurm(gengap, tmp_path):
    if os.geteuid() or not all(map(shutil.which, PROGRAMS)):
        pytest.skip("needs root and Debian's slurmctld, slurmd, slurm-client and munge")
    fixed = (
        "optimizer.weight_decay=0.1",
        "data.batch_size=128",
        "scheduler=cosine",
        "data.augment=crop",
    )
    with one_node_cluster() as cluster:
        output = gengap(*SHORT, *fixed, "hydra/launcher=slurm", **cluster.environment)
    assert "2 jobs: 2 finished" in output
    assert summary(tmp_path)["model.dropout"].tolist() == [0, 0.3]
