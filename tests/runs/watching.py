"""Looking into a run while it works."""

import csv

import torch

from tests.commands import record


def checkpointed(run_dir, stage="train"):
    """The epoch and step of the stage's checkpoint, and whether it is the last; or None."""
    path = run_dir / "checkpoints" / f"{stage}.ckpt"
    if not path.exists():
        return None
    checkpoint = torch.load(path, weights_only=True)
    return checkpoint["gengap"] | {"step": checkpoint["global_step"]}


def history(run_dir, stage="train"):
    rows = csv.DictReader((run_dir / "history.csv").read_text().splitlines())
    return [row for row in rows if row["stage"] == stage]


def assert_went_on_from(run_dir, checkpoint, attempt, stage="train"):
    """Attempt number `attempt`, from 1, took up at the checkpoint and trained no earlier epoch."""
    resumed = record(run_dir)["provenance"]["attempts"][attempt - 1]["resumed"][stage]
    assert resumed == {"epoch": checkpoint["epoch"], "step": checkpoint["step"]}
    for row in history(run_dir, stage):
        assert (int(row["attempt"]) < attempt) == (int(row["epoch"]) <= checkpoint["epoch"])


def assert_same_result(run_dir, reference):
    ours, theirs = record(run_dir), record(reference)
    assert ours["status"] == "finished"
    for key in ("metrics", "effective_dimension", "certificate"):
        assert ours[key] == theirs[key]
    for path in reference.glob("checkpoints/*.ckpt"):
        weights = [
            torch.load(f / "checkpoints" / path.name)["state_dict"] for f in (run_dir, reference)
        ]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
        curves = [
            [row | {"attempt": 0} for row in history(f, path.stem)] for f in (run_dir, reference)
        ]
        assert curves[0] == curves[1]
