"""The study's script at toy size, and its published pages."""

import io
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import somersd

ROOT = Path(__file__).parents[2]
# Fixing a setting leaves its sweep out, so only the depth and the dropout vary.
TOY = """data=digits data.train_size=170 data.batch_size=32 data.label_noise=0 model.width=12
optimizer.lr=0.04 optimizer.weight_decay=0 trainer.max_epochs=60 callbacks.examples=20
callbacks.n=1000 callbacks.baselines=false seed=0 plots=false"""


def study(*arguments, script="study.py"):
    command = [sys.executable, ROOT / "scripts" / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def published(heading):
    """The cells of the rows with intervals, in that section of the study's page."""
    section = (ROOT / "docs/study.md").read_text("utf-8").split(heading)[1].split("\n## ")[0]
    return [row.split(" | ") for row in re.findall(r"^\| (.*\].*) \|$", section, re.MULTILINE)]


@pytest.mark.slow
def test_from_the_presets_to_the_pages_tables(tmp_path):
    study("run", tmp_path / "digits", *TOY.split())
    (tmp_path / "study.csv").write_text(text := study("table", tmp_path / "digits"))
    table = pd.read_csv(io.StringIO(text))
    assert table["name"].value_counts().to_dict() == {"study_conv": 5, "study_mlp": 3}
    page = study("scores", tmp_path / "study.csv")
    assert f"{(table['train_error'] <= 0.01).sum()} of 8 networks are fitted" in page
    assert "| Laplace complexity |" in page


@pytest.mark.slow
def test_the_published_scores_follow_from_the_committed_runs():
    scores = study("scores", ROOT / "docs/results/study.csv").splitlines()
    rows = published("## Predicting the gap")
    assert len(rows) == 6
    for name, *cells, _ in rows:
        for sign_error, tau in (cells[:2], cells[2:]):
            assert any(
                x.startswith(f"| {name} |") and f"| {tau} | {sign_error} |" in x for x in scores
            )


@pytest.mark.slow
def test_a_training_of_the_checkpoints_study_runs_to_its_table(tmp_path, real_data):
    folder, script = tmp_path / "housing", "study_checkpoints.py"
    chosen = "--seeds", "8", "--measures", "leave_one_out_error"
    study("run", folder, "--root", real_data / "housing.csv", *chosen, script=script)
    table = pd.read_csv(io.StringIO(study("table", folder, script=script)))
    assert len(table) == 3
    assert (table["train_error"] < table["leave_one_out_error"]).all()
    assert table["test_error"].between(0.2, 0.6).all()  # A constant has 0.77.


@pytest.mark.slow
def test_the_checkpoints_scores_are_scipys_and_are_the_published_ones():
    path = ROOT / "docs/results/checkpoints.csv"
    printed = study("scores", path, script="study_checkpoints.py")
    for data, rows in pd.read_csv(path).groupby("data"):
        estimates, errors = rows["leave_one_out_error"], rows["test_error"]
        line = re.search(rf"`{data}`.*?`leave_one_out_error` \| (.*?)\n", printed, re.DOTALL)[1]
        distance, tau, *_ = (float(x.split()[0].replace("−", "-")) for x in line.split(" | "))
        assert distance == pytest.approx((estimates - errors).abs().mean(), abs=5.1e-4)
        assert tau == pytest.approx(somersd(errors, estimates).statistic, abs=5.1e-3)
    rows = published("## Estimating the test error")
    assert len(rows) == 7
    for _, *cells in rows:
        assert f"| {' | '.join(cells)} |".replace("  ", " ") in printed.replace("  ", " ")
