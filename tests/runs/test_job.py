import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import gengap as library
from gengap.data import DataModule, load_data
from gengap.models import MLP
from tests.commands import TINY, record
from tests.data.files import idx_files, pixels, write_idx
from tests.runs.watching import history


def stored_model(run_dir):
    model = MLP(64, [8, 8], 10)
    model.load_state_dict(load_file(run_dir / "weights.safetensors"))
    return model


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_demo(gengap):
    output = gengap()
    (run,) = gengap.runs()
    result = record(run)
    assert (result["format"], result["status"]) == (1, "finished")
    assert result["metrics"]["test_error"] < 0.1
    assert not result["certificate"]["vacuous"]
    for shown in ("Test error", f"{result['metrics']['local_ed']:,.1f}", "With probability"):
        assert shown in output
    assert "Warning" not in output
    for plot in ("history.png", "spectrum.png"):
        assert (run / plot).read_bytes().startswith(b"\x89PNG")


def test_the_record_describes_the_stored_network(gengap):
    settings = ("data.label_noise=0.4", "callbacks.n=[500,5e4]", "callbacks.gamma=[1,0.5]")
    gengap(*TINY, *settings, "callbacks.every_n_epochs=1", "trainer.max_epochs=9", "seed=3")
    (run,) = gengap.runs()
    result, model = record(run), stored_model(run)
    data = DataModule(load_data("digits"), label_noise=0.4, seed=3)
    train, test = (
        (model(split.inputs).argmax(dim=1) != split.targets).double().mean().item()
        for split in (data.train, data.test)
    )
    spectrum = library.fisher_spectrum(model, (data.train.inputs, data.train.targets))
    expected = {
        "train_error": train,
        "test_error": test,
        "generalization_gap": 0.6 * test + 0.4 * 0.9 - train,
        "num_parameters": 64 * 8 + 8 * 8 + 8 * 10,
        "local_ed": spectrum.effective_dimension(500),
    }
    assert {key: result["metrics"][key] for key in expected} == pytest.approx(expected)
    assert [row["local_ed"] for row in result["effective_dimension"]["midpoint"]] == pytest.approx(
        [spectrum.effective_dimension(n, gamma) for n in (500, 50_000) for gamma in (1, 0.5)]
    )
    stored = library.Spectrum.load(run / "spectrum.safetensors")
    assert stored.effective_dimension(500) == result["metrics"]["local_ed"]
    curve = [float(row["local_ed"]) for row in history(run)]
    assert len(curve) == 10
    assert [curve[0], curve[-1]] == [
        result["metrics"][k] for k in ("untrained_local_ed", "local_ed")
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        ("sgd", lambda weights: torch.optim.SGD(weights, lr=0.01, momentum=0.9)),
        ("adam", lambda weights: torch.optim.Adam(weights, lr=0.001)),
    ],
)
def test_training_equals_a_bare_loop(gengap, name, optimizer):
    settings = (*TINY, "callbacks=none", f"optimizer={name}")
    gengap(*settings, "trainer.max_epochs=0", "output_dir=start")
    gengap(*settings)
    model = stored_model(*gengap.runs("start"))
    optimizer, batches = (
        optimizer(model.parameters()),
        DataModule(load_data("digits")).train_dataloader(),
    )
    for epoch in range(2):
        batches.set_epoch(epoch)
        for inputs, targets in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()
    torch.testing.assert_close(stored_model(*gengap.runs()).state_dict(), model.state_dict())


def test_a_run_says_what_it_read(gengap, tmp_path):
    labels = np.array(["cat", "dog", "dog"] * 100)
    np.savez(tmp_path / "own.npz", x=np.linspace(-2, 3, 1200).reshape(300, 4), y=labels)
    output = gengap(*TINY[1:], "data=npz", "data.root=own.npz")
    read = record(*gengap.runs())["data"]
    assert (read["classes"], read["input_shape"]) == (["cat", "dog"], [4])
    assert np.add(read["train_counts"], read["test_counts"]).tolist() == [100, 200]
    assert read["range"] == pytest.approx([-2, 3], abs=0.1)
    assert read["test_origin"] in output
    assert "dog" in output


def test_stopping_at_a_training_loss(gengap):
    gengap(
        *TINY, "trainer.max_epochs=99", "trainer.stop_loss=2.0", "callbacks.before_training=false"
    )
    (run,) = gengap.runs()
    *earlier, last = (float(row["train_loss"]) for row in history(run))
    assert last < 2 <= min(earlier)
    assert record(run)["metrics"]["epochs"] == len(earlier) + 1


def test_repeating_skips_a_change_runs_anew_and_fresh_loses_nothing(gengap, tmp_path):
    gengap(*TINY)
    (run,) = gengap.runs()
    before = snapshot(run)
    assert not list(run.glob("*.png"))
    incidental = ("data.label_noise=0", "trainer.checkpoint_every=7", "plots=true")
    assert "skipped" in gengap(*TINY, *incidental)
    assert snapshot(run) == before
    gengap(*TINY, "fresh=true")
    (replaced,) = (tmp_path / "outputs/.replaced").iterdir()
    assert (replaced / "result.json").read_bytes() == before[run / "result.json"]
    assert snapshot(run)[run / "weights.safetensors"] == before[run / "weights.safetensors"]
    gengap(*TINY, "optimizer.momentum=0.8")
    assert len(gengap.runs()) == 2


@pytest.mark.slow
def test_data_may_move_but_not_change(gengap, tmp_path):
    for name, seed in [("here", 0), ("moved", 0), ("changed", 5)]:
        write_idx(tmp_path / name, idx_files(seed=seed))
    gengap(*TINY[1:], "data=mnist", "data.root=here")
    before = snapshot(*gengap.runs())
    assert "skipped" in gengap(*TINY[1:], "data=mnist", "data.root=moved")
    assert "data has changed" in gengap.fails(*TINY[1:], "data=mnist", "data.root=changed")
    assert "Found no mnist" in gengap.fails(*TINY[1:], "data=mnist", "data.root=no", "fresh=true")
    assert snapshot(*gengap.runs()) == before


@pytest.mark.slow
def test_measuring_again_equals_a_run_with_those_settings(gengap, tmp_path):
    np.savez(tmp_path / "own.npz", x=pixels(80, 5, 5), y=np.arange(80) % 3 + 1)
    settings = (*TINY[1:], "data=npz", "data.root=own.npz", "data.label_noise=0.3")
    changes = ("callbacks.fisher=empirical", "callbacks.samples=3", "callbacks.baselines=true")
    gengap(*settings, "callbacks=none")
    (source,) = gengap.runs()
    before = snapshot(source)
    assert "train: epoch" not in gengap(source, *changes, command="gengap-measure")
    (again,) = set(gengap.runs()) - {source}
    gengap(*settings, *changes, "output_dir=trained")
    assert record(again)["metrics"] == record(*gengap.runs("trained"))["metrics"]
    assert record(again)["metrics"]["local_ed_std"] > 0
    assert snapshot(source) == before
    assert "needs training" in gengap.fails(source, "model.width=9", command="gengap-measure")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.widht=3", "Did you mean model.width?"),
        ("+model.widht=3", "There is no setting model.widht"),
        ("model.width=wide", "model.width is 'wide'"),
        ("model.width=[3,4,5]", "Set model.depth=3"),
        ("data.label_noise=20", "data.label_noise is 20. It must be less than or equal to 1"),
        ("data.root=somewhere", "Say what lies there"),
        ("callbacks.gamma=0.001", "needs κ > 1"),
        ("callbacks.n=[1000,10]", "needs κ > 1"),
        ("callbacks.epsilon=0.001", "at least 1/√n"),
        ("callbacks.fisher=exakt", "exakt"),
        ("output_dir=/dev/null/runs", "Check data.root and output_dir"),
    ],
)
def test_bad_settings_stop_before_training(gengap, override, message):
    output = gengap.fails(*TINY, override)
    assert message in output
    assert "epoch 1" not in output


def test_a_diverged_run_is_failed_and_has_no_numbers(gengap):
    assert "Lower the learning rate" in gengap.fails(*TINY, "optimizer.lr=1e9")
    result = record(*gengap.runs())
    assert result["status"] == "failed"
    assert "diverged" in result["error"]
    assert not result["metrics"].keys() & {"test_error", "local_ed"}


@pytest.mark.slow
def test_damaged_or_newer_files_are_refused_and_kept(gengap):
    gengap(*TINY)
    (run,) = gengap.runs()
    result = record(run)
    (run / "result.json").write_text(json.dumps(result | {"format": 2}))
    assert "Upgrade gengap" in gengap.fails(*TINY)
    (run / "result.json").write_text(json.dumps(result | {"status": "interrupted"}))
    (run / "checkpoints/train.ckpt").write_bytes(b"cut")
    assert "fresh=true" in gengap.fails(*TINY)
    assert (run / "checkpoints/train.ckpt").read_bytes() == b"cut"


@pytest.mark.slow
def test_mnist_gives_the_papers_table_2(gengap, real_data):
    rarely = ("trainer.evaluate_every=100", "trainer.checkpoint_every=100")
    # As a stack of one, since Lightning's bookkeeping would outweigh steps this small.
    gengap("-m", "experiment=mnist_mlp", "trainer.max_epochs=100", *rarely, "trainer.stack=2")
    (run,) = gengap.runs()
    spectrum = library.Spectrum.load(run / "spectrum.safetensors")
    ours = [spectrum.effective_dimension(n, 0.003) for n in (5e5, 1e6, 2e6, 5e6, 1e7)]
    assert record(run)["metrics"]["train_error"] == 0
    assert ours == pytest.approx([23_474, 25_285, 27_594, 31_106, 33_933], rel=0.02)
