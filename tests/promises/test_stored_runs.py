"""The run folders of a release open whole."""

import shutil

import pytest
import safetensors.torch

from gengap.data import load_data
from gengap.models import Architecture
from tests.commands import record
from tests.promises.cases import cases
from tests.promises.compare import assert_kept
from tests.promises.release_1 import runs
from tests.promises.release_1.stored import FOLDER, copy_run, released
from tests.promises.values import of_run, read_table


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_finished_run_opens(tmp_path):
    assert_kept(of_run(copy_run("finished", tmp_path)), released("new_runs")["finished"])


def test_a_finished_run_is_skipped_and_left_as_it_was(gengap, tmp_path):
    run = copy_run("finished", tmp_path / "outputs")
    before = contents(run)
    assert "skipped" in gengap(*runs.FINISHED)
    assert gengap.runs() == [run]
    assert before.items() <= contents(run).items()


def test_a_finished_run_verifies_and_exports_its_network(gengap, tmp_path):
    run = copy_run("finished", tmp_path)
    assert "Verified." in gengap(run, "--export", "mean.safetensors", command="gengap-verify")
    network = Architecture("mlp 16").build((1, 8, 8), 10)
    network.load_state_dict(safetensors.torch.load_file(tmp_path / "mean.safetensors"))
    test = load_data("digits").test
    errors = (network(test.inputs).argmax(1) != test.targets).sum()
    assert errors == record(run)["certificate"]["counts"]["mean_test_errors"]


def test_a_finished_run_is_measured_again(gengap, tmp_path):
    run = copy_run("finished", tmp_path / "outputs")
    gengap(run, *runs.MEASURE, command="gengap-measure")
    (new,) = set(gengap.runs()) - {run}
    assert_kept({"folder": new.name, "run": of_run(new)}, released("measured"))


@pytest.mark.parametrize("name", cases(released("undisturbed"), lambda name: name == "train"))
def test_an_interrupted_run_goes_on_to_the_undisturbed_result(gengap, tmp_path, name):
    run = copy_run(name, tmp_path / "outputs")
    gengap(*runs.INTERRUPTED[name])
    assert gengap.runs() == [run]
    # Starting again would give the same result.
    stage, epoch = runs.STOPPED_AFTER[name]
    _, second = record(run)["provenance"]["attempts"]
    assert second["resumed"][stage]["epoch"] == int(epoch)
    assert_kept(of_run(run), released("undisturbed")[name])


def test_runs_are_reported(gengap, tmp_path):
    shutil.copytree(FOLDER / "outputs", tmp_path / "outputs")
    gengap("outputs", "--output", "report", "--title", "Old runs", command="gengap-report")
    report, expected = tmp_path / "report", released("report")
    assert [name for name in expected["files"] if not (report / name).exists()] == []
    assert "Old runs" in (report / "index.html").read_text()
    assert_kept(read_table(report / "n_gamma.csv"), expected["n_gamma"])
    statuses = {row["run"]: row["status"] for row in read_table(report / "runs.csv")}
    assert statuses == {run.name: record(run)["status"] for run in gengap.runs()}


@pytest.mark.slow
def test_a_finished_sweep_is_mirrored_without_training(gengap, tmp_path):
    shutil.copytree(FOLDER / "outputs", tmp_path / "outputs")
    before = contents(tmp_path / "outputs")
    gengap(*runs.SWEEP, "logger=wandb", "logger.mode=offline")
    assert len(list(tmp_path.glob("outputs/sweep-*/wandb/offline-run-*"))) == 6
    assert before.items() <= contents(tmp_path / "outputs").items()
