"""Looking into a run while it works."""

import csv

import torch

from tests.commands import record, wait_until

RUN = (
    "data=digits",
    "model.width=8",
    "data.label_noise=0.1",
    "trainer.max_epochs=20",
    "callbacks.every_n_epochs=5",
    "plots=false",
)
CERTIFY = (
    "experiment=demo_mlp",
    "stages=[certify]",
    "callbacks=none",
    "pacbayes.k=40",
    "pacbayes.rank=4",
    "pacbayes.draws=3000",
    "pacbayes.subspace.epochs=12",
    "pacbayes.posterior.epochs=12",
    "plots=false",
)


def start_until_checkpoint(gengap, *settings, stage="train", output_dir="outputs"):
    command = gengap.start(*settings, f"output_dir={output_dir}")
    pattern = f"{output_dir}/*/checkpoints/{stage}.ckpt"
    wait_until(lambda: any(gengap.folder.glob(pattern)) or command.code is not None)
    assert command.code is None, command.output
    return command, *gengap.runs(output_dir)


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
