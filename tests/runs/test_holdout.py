"""The stage `holdout`, and the certificates of runs whose loss is not the plain error."""

import json
import math
import shlex

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from gengap import GengapError, load_run
from gengap.data import load_data, load_table
from gengap.data._examples import hold_out
from gengap.runs.certificates import verify_run
from tests.commands import TINY, record
from tests.models.test_backbone import save_bert
from tests.pacbayes.builders import holdout_oracle
from tests.test_manual import ROOT, blocks

HOLDOUT = ("stages=[train,holdout]", "callbacks=none", "plots=false", "trainer.max_epochs=2")
DRAWN = (
    *("stages=[certify]", "pacbayes=follow_trainer", "pacbayes.k=20", "pacbayes.rank=2"),
    *("pacbayes.posterior.epochs=2", "pacbayes.candidates=1", "trainer.max_epochs=2"),
    *("optimizer=adam", "optimizer.lr=0.3", "plots=false"),
)
PRICES = ("task=regression", "data=csv", "data.root=rows.csv", "data.target=price")
LABELS = ("task=multilabel", "data=csv", "data.root=rows.csv", "data.target=[a,b]")
TEXTS = ("task=language", "data=text", "data.root=rows.csv", "data.text=text", "model.width=8")
RESNET = ("data=digits", "model=resnet", "model.width=2", "model.depth=1")
STOPPING = "{_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:test_error}"
RANDOM_FEATURES = """
import torch


class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(128, 10)
        self.filters = torch.randn(64, 128) / 4

    def forward(self, x):
        return super().forward((x.flatten(1) @ self.filters).relu())
"""


@pytest.fixture(autouse=True)
def table(tmp_path):
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, 600))
    columns = {"x": x, "z": z, "a": (x > 0) * 1, "b": (z > 1) * 1, "shop": np.arange(600) // 3}
    columns["price"] = 1e6 + 5e4 * (x + 0.1 * random.normal(size=600))
    columns["text"] = [f"{n} sheep" + " and more" * (n % 3) for n in range(600)]
    pd.DataFrame(columns).to_csv(tmp_path / "rows.csv", index=False)


def test_the_trained_network_is_certified_and_any_change_is_caught(gengap):
    output = gengap(*TINY, *HOLDOUT, "holdout.per_class=true")
    (folder,) = gengap.runs()
    stored, test = record(folder), load_data("digits").test
    errors = int((load_run(folder).model(test.inputs).argmax(1) != test.targets).sum())
    expected = stats.beta.isf(0.05, errors + 1, len(test) - errors)
    assert stored["metrics"]["error_bound"] == pytest.approx(expected)
    assert "second network" not in output
    assert f"errs on {errors} of {len(test)}" in str(verify_run(folder))

    def changed(value):
        return not value if isinstance(value, bool) else "x" if isinstance(value, str) else 0.0123

    terms = stored["certificate"]
    places = [(terms, key) for key, value in terms.items() if not isinstance(value, dict | list)]
    places += [(terms["class_bounds"], 3), (terms["class_counts"][3], "n")]
    places += [(terms["class_names"], 0), (terms["assumptions"], 1), (terms["counts"], "errors")]
    places += [(stored["metrics"], "error_bound"), (stored["config"]["holdout"], "delta")]
    for owner, key in places:
        before, owner[key] = owner[key], changed(owner[key])
        (folder / "result.json").write_text(json.dumps(stored))
        with pytest.raises(GengapError):
            verify_run(folder)
        owner[key] = before


def test_new_rows_get_the_encoding_of_the_certified_ones(gengap, tmp_path):
    gengap(*HOLDOUT, *PRICES, "data.ignore=[a,b,shop,text]", "data.std=2")
    (folder,) = gengap.runs()
    (tmp_path / "new.csv").write_text("z;x\n0;1,5\n-2,5;NA\n")
    # The run held out a fifth, and fitted its encoding on the other rows.
    fitted = pd.read_csv(tmp_path / "rows.csv")[["x", "z"]].iloc[hold_out(600)[0]]
    new = np.array([[1.5, 0], [fitted["x"].median(), -2.5]])
    expected = (new - fitted.mean().to_numpy()) / fitted.std(ddof=0).to_numpy() / 2
    run = load_run(folder)
    with pytest.warns(UserWarning, match="filled with the median"):
        found = run.encode(tmp_path / "new.csv", tmp_path / "rows.csv")
    assert found.numpy() == pytest.approx(expected)
    (tmp_path / "new.csv").write_text("z,x\n0,1.5\n")
    pd.read_csv(tmp_path / "rows.csv")[1:].to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(GengapError, match="has changed since the run"):
        run.encode(tmp_path / "new.csv", tmp_path / "rows.csv")


@pytest.mark.slow
def test_new_texts_become_the_bytes_that_the_network_takes(gengap, tmp_path):
    save_bert(tmp_path / "bert")
    model = ("model=pretrained", "model.backbone=bert")
    gengap(*HOLDOUT, *model, "data=text", "data.root=rows.csv", "data.text=text", "data.target=a")
    texts = ["7 sheep", "naïve, and more"]
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "new.csv", index=False)
    run = load_run(*gengap.runs())
    rows = run.encode(tmp_path / "new.csv", tmp_path / "rows.csv")
    assert [bytes(row) for row in rows.tolist()] == [x.encode().ljust(512, b"\0") for x in texts]
    assert rows.dtype == torch.uint8


def test_corrected_groups_do_not_get_the_old_certificate(gengap, tmp_path):
    rows = pd.read_csv(tmp_path / "rows.csv")
    rows[:300].to_csv(tmp_path / "rows.csv", index=False)
    rows[300:].to_csv(tmp_path / "held.csv", index=False)
    command = (*HOLDOUT, *PRICES, "data.test=held.csv", "data.group=shop")
    gengap(*command)
    rows[300:].assign(shop=rows["shop"] // 10 * 10).to_csv(tmp_path / "held.csv", index=False)
    assert "The data has changed" in gengap.fails(*command)


def test_a_regression_with_groups_is_bounded_in_the_targets_units(gengap, tmp_path):
    gengap(*HOLDOUT, *PRICES, "data.group=shop", "bound.cap=40000")
    (folder,) = gengap.runs()
    test = load_table(tmp_path / "rows.csv", "price", group="shop", target_kind="numbers").test
    with torch.no_grad():
        errors = (load_run(folder).model(test.inputs) - test.targets).abs().clamp(max=4e4)
    means = pd.Series(errors[:, 0]).groupby(test.groups).mean()
    certified = verify_run(folder, str(tmp_path / "rows.csv")).certified
    certificate = certified.certificate
    assert certificate.n == 40
    assert torch.equal(certified.network()(test.inputs), load_run(folder).model(test.inputs))
    expected = 4e4 * holdout_oracle(means / 4e4)
    assert certificate.error_bound == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            (*HOLDOUT, *RESNET, "data.augment=crop_flip"),
            "errs on",
        ),
        ((*HOLDOUT, *LABELS), "share of wrong labels"),
        (
            (*HOLDOUT, *TEXTS, "task.context=16", "data.independent_repeats=true"),
            "over 120 held-out groups",
        ),
        ((*DRAWN, *PRICES, "bound.loss=squared", "model.bias=true"), "mean squared error"),
        ((*DRAWN, *LABELS, "data.group=shop"), "n = 144 groups"),
        ((*DRAWN, *TEXTS, "bound.smoothing=0.1"), "smoothed by 0.1 over 256 tokens"),
    ],
)
def test_every_task_is_certified_and_verified(gengap, options, words):
    gengap(*options)
    (folder,) = gengap.runs()
    assert words in gengap(folder, command="gengap-verify")
    assert "generalization_gap" in record(folder)["metrics"]


@pytest.mark.slow
@pytest.mark.parametrize("context", [16, 512])
def test_a_drawn_network_pays_for_where_texts_are_cut(gengap, context):
    gengap(*DRAWN, *TEXTS, f"task.context={context}", "data.independent_repeats=true")
    (folder,) = gengap.runs()
    certificate = verify_run(folder).certified.certificate
    assert certificate.n == 480
    # The longest text has 28 tokens, and Elias's words for 16 + 1 and 28 + 1 have 9 bits.
    assert certificate.charges["context"] == pytest.approx(9 * math.log(2))


@pytest.mark.slow
def test_unstored_random_arrays_are_drawn_again_or_refused(gengap, tmp_path, monkeypatch):
    (tmp_path / "features.py").write_text(RANDOM_FEATURES)
    own = (*HOLDOUT, "data=digits", "model=custom", "model._target_=features.Net", "optimizer=adam")
    assert "register_buffer" in gengap.fails(*own, "output_dir=refused")
    gengap(*own, "stages=[train]", "optimizer.lr=0.03")
    (folder,) = gengap.runs()
    test = load_data("digits").test
    monkeypatch.chdir(tmp_path)
    wrong = load_run(folder, trust_code=True).model(test.inputs).argmax(1) != test.targets
    assert record(folder)["metrics"]["test_error"] == pytest.approx(float(wrong.double().mean()))
    assert wrong.double().mean() < 0.5


@pytest.mark.slow
def test_a_test_set_that_had_a_say_is_refused(gengap, tmp_path):
    steered = f"trainer.callbacks=[{STOPPING}]"
    assert "monitors test_error" in gengap.fails(*TINY, *HOLDOUT, steered, "output_dir=failed")
    search = ("hydra/sweeper=optuna", "optimizer.lr=interval(0.01,0.1)")
    assert "no longer held out" in gengap.fails(*search, *TINY, *HOLDOUT)

    def origin(name, *options):
        gengap(*HOLDOUT[1:], *options, f"output_dir={name}")
        return f"weights={gengap.runs(name)[0] / 'weights.safetensors'}"

    assert "monitors test_error" in gengap.fails(*TINY, *HOLDOUT, origin("steered", *TINY, steered))
    prices = (*PRICES, "task.scale=true", "data.ignore=[shop]")
    weights = origin("by_rows", *prices)
    assert "may have trained on" in gengap.fails(*HOLDOUT, *prices, "data.group=shop", weights)
    assert "The start weights owe nothing" in gengap(*HOLDOUT, *prices, weights)
    (tmp_path / "both").mkdir()
    header, *rows = (tmp_path / "rows.csv").read_text().splitlines(keepends=True)
    for name, part in (("train", rows[100:]), ("test", rows[:100])):
        (tmp_path / f"both/{name}.csv").write_text("".join([header, *part]))
    weights = origin("by_folder", *prices, "data.root=both")
    assert "have trained on" in gengap.fails(*HOLDOUT, *prices, "data.root=both/train.csv", weights)

    (tmp_path / "peek.py").write_text(
        "import pytorch_lightning as pl\n"
        "class Peek(pl.Callback):\n"
        "    def on_train_epoch_end(self, trainer, module):\n"
        "        print('sees', sorted(trainer.callback_metrics))\n"
    )
    output = gengap(*TINY, *HOLDOUT, "trainer.callbacks=[{_target_:peek.Peek}]")
    seen = [line for line in output.splitlines() if "sees" in line]
    assert "train_error" in seen[0]
    assert not any("test" in line for line in seen)


@pytest.mark.slow
def test_the_tutorial_ends_in_a_true_bound_on_the_sensitivity(gengap, tmp_path, monkeypatch):
    page = ROOT / "docs/tutorials/sensitivity.md"
    monkeypatch.chdir(tmp_path)
    exec(*blocks(page, "python"), {})
    for block in blocks(page, "sh"):
        command, *words = shlex.split(block.replace("\\\n", " "))
        words = [next(tmp_path.glob(word)) if "*" in word else word for word in words]
        output = gengap(*words, command=command)
    assert output.startswith("Verified.")

    run, table = load_run(*gengap.runs()), pd.read_csv("visits.csv")
    train = load_table("visits.csv", "diagnosis", group="patient", scale=False).train.inputs
    new = 1.8 + math.hypot(1, 0.25) * torch.randn(
        10**5, 3, generator=torch.Generator().manual_seed(0)
    )
    sensitivity = run.model((new - train.mean(0)) / train.std(0)).argmax(1).float().mean()
    assert 0.7 < 1 - run.certificate["class_bounds"][1] < sensitivity
    assert run.certificate["n"] == table["patient"].nunique() / 5
