"""Each task goes through a whole run, and its numbers are those of the network that it stored."""

import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn import metrics
from sklearn.datasets import load_diabetes, make_multilabel_classification

from gengap import GengapError, load_run, local_effective_dimension
from gengap.data import load_table, load_text
from gengap.tasks import Classification, MultiLabel
from tests.commands import record
from tests.hub import WORDS, save_language_model, serving
from tests.runs.watching import (
    assert_same_result,
    assert_went_on_from,
    checkpointed,
    start_until_checkpoint,
)
from tests.test_manual import ROOT, blocks

QUICK = ("plots=false", "trainer.max_epochs=3", "callbacks.before_training=false")
DIABETES = ("task=regression", "data=csv", "data.root=diabetes.csv", "data.target=target")
TEXTS = ("task=language", "data=text", "data.root=texts.csv", "data.text=text", "model.width=16")


@pytest.fixture(autouse=True)
def tables(tmp_path):
    load_diabetes(as_frame=True).frame.to_csv(tmp_path / "diabetes.csv", index=False)
    random = np.random.default_rng(0)
    words = ["a", "cat", "naïve", "sees", "the", "dog", "runs"]
    texts = {" ".join(random.choice(words, random.integers(3, 8))) for _ in range(120)}
    pd.DataFrame({"text": sorted(texts)}).to_csv(tmp_path / "texts.csv", index=False)


def test_regression_reports_in_the_targets_units(gengap, tmp_path):
    output = gengap(*DIABETES, *QUICK)
    (folder,) = gengap.runs()
    run, data = (
        load_run(folder),
        load_table(tmp_path / "diabetes.csv", "target", target_kind="numbers"),
    )
    expected = {}
    for split in ("train", "test"):
        examples = getattr(data, split)
        pair = examples.targets, run.model(examples.inputs).detach()
        expected[f"{split}_mae"] = metrics.mean_absolute_error(*pair)
        expected[f"{split}_mse"] = metrics.mean_squared_error(*pair)
    expected["generalization_gap"] = expected["test_mae"] - expected["train_mae"]
    assert {name: run.metrics[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert 30 < run.metrics["test_mae"] < 70
    assert "Test mean absolute error" in output
    direct = local_effective_dimension(run.model.network, (data.train.inputs, data.train.targets))
    assert run.metrics["local_ed"] == pytest.approx(direct.value, rel=1e-3)


@pytest.mark.slow
def test_a_killed_regression_run_resumes_exactly(gengap):
    settings = (*DIABETES, "plots=false", "trainer.max_epochs=40")
    command, run = start_until_checkpoint(gengap, *settings)
    command.signal_group()
    command.wait()
    checkpoint = checkpointed(run)
    assert not checkpoint["done"]
    gengap(*settings)
    gengap(*settings, "output_dir=whole")
    assert_went_on_from(run, checkpoint, attempt=2)
    assert_same_result(run, *gengap.runs("whole"))


def test_the_manuals_own_task_is_one_file(gengap, tmp_path):
    (code,) = [x for x in blocks(ROOT / "docs/extending.md", "python") if "class Counts" in x]
    (tmp_path / "counts.py").write_text(code)
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 2))
    table = pd.DataFrame(x, columns=["a", "b"]).assign(visits=random.poisson(np.exp(x[:, 0])))
    table.to_csv(tmp_path / "visits.csv", index=False)
    data = ("data=csv", "data.root=visits.csv", "data.target=visits", "model.depth=0")
    gengap("model.bias=false", "task=custom", "task._target_=counts.Counts", *data, *QUICK)
    (folder,) = gengap.runs()
    with pytest.raises(GengapError, match="trust"):
        _ = load_run(folder).model
    train = load_table(tmp_path / "visits.csv", "visits", target_kind="numbers").train
    rates = (train.inputs @ load_file(folder / "weights.safetensors")["output.weight"].T).exp()
    found = record(folder)["metrics"]
    assert found["train_mae"] == pytest.approx((rates - train.targets).abs().mean().item())
    # K-FAC of a Poisson regression is the mean rate times the inputs' second moment.
    trace = rates.mean() * train.inputs.square().sum(1).mean()
    assert found["fisher_trace"] == pytest.approx(trace.item(), rel=1e-4)


@pytest.mark.parametrize(("task", "outputs"), [(Classification(), 1), (MultiLabel(), 3)])
def test_a_final_sigmoid_is_refused_where_the_sign_decides(task, outputs):
    inputs, network = torch.ones(2, 4), torch.nn.Linear(4, outputs)
    torch.nn.init.constant_(network.weight, 0.1)
    torch.nn.init.zeros_(network.bias)
    task.check_network(network, inputs)  # Its logits lie between 0 and 1 by chance.
    with pytest.raises(GengapError, match="final sigmoid"):
        task.check_network(torch.nn.Sequential(network, torch.nn.Sigmoid()), inputs)


def test_weights_from_elsewhere_must_say_what_they_predict(gengap, tmp_path):
    torch.save({"output.weight": torch.zeros(1, 10)}, tmp_path / "zeros.pt")
    command = (
        *DIABETES,
        "model.depth=0",
        "model.bias=false",
        "weights=zeros.pt",
        "trainer.max_epochs=0",
        "callbacks=none",
    )
    assert "task.scale=false" in gengap.fails(*command)
    gengap(*command, "task.scale=false", "plots=false")
    test = load_table(tmp_path / "diabetes.csv", "target", target_kind="numbers").test
    assert record(*gengap.runs())["metrics"]["test_mae"] == pytest.approx(test.targets.mean())


@pytest.mark.slow
@pytest.mark.parametrize("placement", ["trainer.stack=2", "trainer.devices=2"])
def test_regression_trains_alike_in_a_stack_and_on_two_devices(gengap, placement):
    command = ("-m", *DIABETES, *QUICK[:2], "callbacks=none", "seed=0,1")
    gengap(*command)
    gengap(*command, placement, "output_dir=placed")
    for alone, placed in zip(gengap.runs(), gengap.runs("placed"), strict=True):
        assert record(placed)["metrics"] == pytest.approx(record(alone)["metrics"], rel=1e-3)


def test_the_default_network_can_fit_a_bump_and_each_target_has_its_error(gengap, tmp_path):
    """Without biases, an MLP is linear on either side of the mean."""
    dose = np.linspace(-3, 3, 400)
    table = pd.DataFrame({"dose": dose, "response": np.exp(-(dose**2)), "cost": 1000 * dose})
    table.to_csv(tmp_path / "doses.csv", index=False)
    data = ("data=csv", "data.root=doses.csv", "data.target=[response,cost]")
    gengap("task=regression", *data, "plots=false", "callbacks=none")
    test = load_table(tmp_path / "doses.csv", ["response", "cost"], target_kind="numbers").test
    errors = (load_run(*gengap.runs()).model(test.inputs) - test.targets).abs().mean(0).tolist()
    assert record(*gengap.runs())["class_errors"]["test"] == pytest.approx(errors, rel=1e-3)
    assert errors[0] < 0.1


def test_multilabel(gengap, tmp_path):
    x, y = make_multilabel_classification(200, n_classes=3, random_state=0)
    tags = [";".join(np.array(["a", "b", "c"])[row > 0]) for row in y]
    pd.DataFrame(x).add_prefix("x").assign(tags=tags).to_csv(tmp_path / "tags.csv", index=False)
    gengap("task=multilabel", "data=csv", "data.root=tags.csv", "data.target=tags", *QUICK)
    (folder,) = gengap.runs()
    run, test = (
        load_run(folder),
        load_table(tmp_path / "tags.csv", "tags", target_kind="labels").test,
    )
    predicted = run.model(test.inputs) > 0
    assert run.metrics["test_label_error"] == pytest.approx(
        metrics.hamming_loss(test.targets, predicted)
    )
    wrong = (predicted != test.targets).double().mean(0)
    assert record(folder)["class_errors"]["test"] == pytest.approx(wrong.tolist())
    assert run.spectrum.likelihood == "bernoulli"


def test_a_classifier_with_one_logit(gengap, tmp_path):
    table = pd.read_csv(tmp_path / "diabetes.csv")
    table.assign(target=table.target > 140).to_csv(tmp_path / "binary.csv", index=False)
    linear = ("model=custom", "model._target_=torch.nn.Linear", "+model._args_=[10,1]")
    gengap("data=csv", "data.root=binary.csv", "data.target=target", *linear, *QUICK)
    run, test = (
        load_run(*gengap.runs(), trust_code=True),
        load_table(tmp_path / "binary.csv", "target").test,
    )
    wrong = (run.model(test.inputs)[:, 0] > 0) != test.targets
    assert run.metrics["test_error"] == pytest.approx(wrong.double().mean())
    assert run.metrics["test_error"] < 0.4
    assert run.spectrum.likelihood == "bernoulli"


def bits_for_each_token(model, rows):
    """One text at a time, without any padding."""
    nats = tokens = 0
    for row in map(torch.tensor, rows):
        log_chances = model(row[None, :-1])[0].log_softmax(1)
        nats, tokens = (
            nats - log_chances.gather(1, row[1:, None]).sum().item(),
            tokens + len(row) - 1,
        )
    return nats / tokens / math.log(2)


def held_out_texts(folder):
    rows = load_text(folder / "texts.csv", None, "text", target_kind="text").test.inputs
    return [bytes(row.tolist()).rstrip(b"\0") for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_a_language_model_on_bytes(gengap, tmp_path, devices):
    gengap(*TEXTS, *QUICK, f"trainer.devices={devices}", "callbacks.examples=4")
    run = load_run(*gengap.runs())
    rows = [[0, *text, 0] for text in held_out_texts(tmp_path)]
    assert run.metrics["test_bits"] == pytest.approx(bits_for_each_token(run.model, rows), rel=1e-5)
    assert run.metrics["test_bits"] < 8
    assert 0 < run.metrics["local_ed"] < run.metrics["num_parameters"]


def test_a_long_text_is_cut_into_pieces_that_lose_no_token(tmp_path):
    from gengap.data import tokenized
    from gengap.models import BYTES

    texts = load_text(tmp_path / "texts.csv", None, "text", target_kind="text")
    test = tokenized(texts, BYTES, context=7).test
    real = test.targets >= 0
    assert test.input_shape == (7,)
    assert bytes(test.targets[real].tolist()) == b"".join(
        text + b"\0" for text in held_out_texts(tmp_path)
    )
    assert torch.equal(test.inputs[real][1:], test.targets[real][:-1])


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 2])
def test_a_pretrained_language_model_is_fine_tuned_with_its_own_tokenizer(gengap, tmp_path, rank):
    save_language_model(tmp_path / "lm")
    gengap(*TEXTS[:-1], "model=causal_lm", "model.backbone=lm", f"model.lora_rank={rank}", *QUICK)
    (folder,) = gengap.runs()
    run = load_run(folder, trust_code=True)
    rows = [[0, *map(WORDS.index, text.decode().split()), 0] for text in held_out_texts(tmp_path)]
    assert run.metrics["test_bits"] == pytest.approx(bits_for_each_token(run.model, rows), rel=1e-5)
    adapters = rank * ((8 + 24) + (8 + 8) + (8 + 32) + (32 + 8))
    assert run.spectrum.num_parameters == (adapters or run.metrics["num_parameters"])
    assert run.metrics["laplace_complexity"] > 0
    assert record(folder)["warnings"] == []


@pytest.mark.slow
def test_the_verifier_fetches_the_language_model_that_it_is_told_to(gengap, tmp_path):
    save_language_model(tmp_path / "lm")
    model = ("model=causal_lm", "model.backbone=lm", "callbacks=none")
    gengap(*TEXTS[:-1], *model, *QUICK[:2], "stages=[train,holdout]")
    verify = [
        Path(sys.executable).with_name("gengap-verify"),
        *gengap.runs(),
        "--backbone",
        "me/lm",
    ]
    with serving(tmp_path / "lm") as (hub, _):
        # A new process, since the hub's library reads these variables when it is imported.
        environment = os.environ | hub | {"HF_HOME": str(tmp_path / "empty")}
        assert b"Verified." in subprocess.check_output(verify, env=environment)


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (DIABETES[1:], "task=regression"),
        ((*DIABETES, "data.label_noise=0.1"), "data.label_noise=0"),
        ((*TEXTS, "model=mlp"), "transformer and causal_lm"),
        (("task=language", "data=digits"), "data=text"),
    ],
)
def test_settings_that_do_not_suit_the_task_are_refused(gengap, words, remedy):
    assert remedy in " ".join(gengap.fails(*words).split())


def test_the_test_set_has_no_say_in_the_length_that_a_language_model_reads():
    from gengap.data import DataSplits, Examples, tokenized
    from gengap.models import BYTES

    def texts(*lengths):
        inputs = (torch.arange(20) < torch.tensor(lengths)[:, None]).to(torch.uint8) * ord("a")
        return Examples(inputs, torch.zeros(len(lengths), dtype=torch.long))

    splits = tokenized(DataSplits(texts(3, 5), texts(2, 15), classes=()), BYTES, context=512)
    assert splits.train.inputs.shape == (2, 6)
    assert splits.train.groups is None
    assert splits.test.groups.tolist() == [0, 1, 1, 1]
    assert (splits.test.targets >= 0).sum() == 3 + 16
