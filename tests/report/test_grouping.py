"""Which runs are averaged, which count once, and what the reader is told."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

from gengap.report import compare_measures, load_runs, summarize
from gengap.runs.config import RunConfig, parse
from tests.promises.releases import RELEASES
from tests.report.folders import Page, occam_certificate, report, sheet, write_run

MLP = {"model.name": "mlp", "model.width": 30, "model.depth": 2, "stages": ["train"]}
EXACT = {"callbacks.fisher": "exact", "callbacks.baselines": False}


def provenance(**more):
    return {"data_fingerprint": "0123456789", **more}


def counts(folder):
    return sorted(summarize(load_runs(folder))["count"])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"model.width": 30}, {"model.width": [30, 30]}),
        ({"model.depth": 0}, {"model.depth": 0, "model.width": 60}),
        ({"trainer.accelerator": "auto"}, {"trainer.accelerator": "cpu"}),
        ({"trainer.evaluate_every": 1}, {"trainer.evaluate_every": 5}),
        ({"data.augment": "none"}, {"data.augment": []}),
        ({"data.augment": "crop"}, {"data.augment": ["crop"]}),
        ({"trainer.threads": None}, {"trainer.threads": 4}),
        ({"trainer.devices": 1}, {"trainer.devices": 1, "trainer.num_nodes": 1}),
        (
            {"data.name": "npz", "data.root": "/a/x.npz"},
            {"data.name": "npz", "data.root": "/b.npz"},
        ),
        ({"callbacks.gamma": 1}, {"callbacks.gamma": [1.0], "callbacks.dense": False}),
        (EXACT, EXACT | {"callbacks.baselines": True, "callbacks.measures": ["hessian_trace"]}),
    ],
)
def test_settings_that_mean_the_same_share_a_mean(tmp_path, first, second):
    for seed, settings in enumerate((first, second)):
        write_run(tmp_path, MLP | settings, {"test_error": seed / 10}, seed=seed)
    (row,) = summarize(load_runs(tmp_path)).to_dict("records")
    assert (row["count"], row["test_error_mean"]) == (2, 0.05)


STOPPING = {"trainer.callbacks.stop._target_": "pytorch_lightning.callbacks.EarlyStopping"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"model.width": 30}, {"model.width": [30, 31]}),
        ({"model.name": "custom"}, {"model.name": "custom", "model.width": [30, 30]}),
        ({"trainer.devices": 1}, {"trainer.devices": 1, "trainer.num_nodes": 2}),
        (STOPPING | {"trainer.evaluate_every": 1}, STOPPING | {"trainer.evaluate_every": 5}),
        (EXACT, EXACT | {"callbacks.exclude": ["*.bias"]}),
    ],
)
def test_settings_that_do_not_are_kept_apart(tmp_path, first, second):
    for seed, settings in enumerate((first, second)):
        write_run(tmp_path, MLP | settings, {"test_error": 0.1}, seed=seed)
    assert counts(tmp_path) == [1, 1]


def test_a_released_run_shares_a_mean_with_one_of_today(tmp_path):
    (released,) = (RELEASES[0].folder / "outputs").glob("finished-*")
    old = json.loads((released / "result.json").read_text())
    new = old | {"config": parse(RunConfig, old["config"] | {"seed": 1}).model_dump(mode="json")}
    assert "precision" in new["config"]["trainer"].keys() - old["config"]["trainer"].keys()
    for name, record in {"old": old, "new": new}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "result.json").write_text(json.dumps(record))
    assert counts(tmp_path) == [2]


def test_a_first_stage_is_known_by_its_content(tmp_path):
    for seed, (path, content) in enumerate([("/a", "1"), ("/copy", "1"), ("/other", "2")]):
        taken = provenance(borrowed={"pacbayes.start_from": content})
        write_run(tmp_path, {"pacbayes.start_from": path}, seed=seed, provenance=taken)
    assert counts(tmp_path) == [1, 2]


def test_a_file_is_known_by_its_content(tmp_path):
    for seed, (path, content) in enumerate([("/a.pt", "1"), ("/copy.pt", "1"), ("/a.pt", "2")]):
        inputs = provenance(inputs={"file:weights": content, "mynet": "0"})
        write_run(
            tmp_path, MLP | {"weights": path}, {"test_error": 0}, seed=seed, provenance=inputs
        )
    assert counts(tmp_path) == [1, 2]
    assert "/a.pt has changed between the runs" in report(tmp_path)


@pytest.mark.parametrize(
    ("changes", "link"),
    [
        ({"callbacks.baselines": True}, None),
        ({"name": "other"}, None),
        ({"stages": ["train", "certify"], "pacbayes.k": 5}, None),
        ({"trainer.devices": 2}, "weights_from"),
        ({"weights": "/copy.pt"}, "weights_sha256"),
    ],
)
def test_a_network_counts_once_however_often_it_is_measured(tmp_path, changes, link):
    values = np.random.default_rng(0).random((4, 3, 2))

    def write(width, seed, settings, **more):
        metrics = dict(zip(("local_ed", "generalization_gap"), values[width, seed], strict=True))
        if link == "weights_sha256":
            more[link] = f"{width} {seed}"
        settings = MLP | EXACT | {"model.width": width, "trainer.devices": 1} | settings
        return write_run(tmp_path, settings, metrics, seed=seed, provenance=provenance(**more))

    sources = {run: write(*run, {}) for run in itertools.product(range(4), range(3))}
    once = compare_measures(load_runs(tmp_path)).drop(columns="pool")
    for run, source in sources.items():
        attempt = {"started": "2027"} | ({link: str(source)} if link == "weights_from" else {})
        write(*run, changes, attempts=[attempt])
    twice = compare_measures(load_runs(tmp_path)).drop(columns="pool")
    pd.testing.assert_frame_equal(twice, once)
    assert set(counts(tmp_path)) == {3}


def test_equal_weights_under_other_model_settings_are_other_networks(tmp_path):
    for bias in (False, True):
        same = provenance(weights_sha256="equal")
        write_run(tmp_path, MLP | {"model.bias": bias}, {"test_error": 0.1}, provenance=same)
    assert load_runs(tmp_path)["network"].nunique() == 2


def test_a_later_measurement_adds_to_the_earlier_one(tmp_path):
    errors = {"train_error": 0, "test_error": 0.1}
    write_run(tmp_path, MLP | {"callbacks": None}, errors)
    for year, measure in (("2026", "path_norm"), ("2027", "hessian_trace")):
        when = provenance(attempts=[{"started": year}])
        write_run(
            tmp_path, MLP | EXACT, errors | {measure: 2, "local_ed": int(year)}, provenance=when
        )
    assert list(load_runs(tmp_path)["status"]) == ["duplicate", "duplicate", "finished"]
    (row,) = summarize(load_runs(tmp_path)).to_dict("records")
    assert [row[f"{m}_mean"] for m in ("path_norm", "hessian_trace", "local_ed")] == [2, 2, 2027]


def test_a_mean_over_different_code_is_marked(tmp_path):
    def write(seed, commit):
        code = provenance(versions={"gengap": "0.1.0"}, git_commit=commit)
        write_run(tmp_path, MLP, {"test_error": 0.1}, seed=seed, provenance=code)

    write(0, "a" * 40)
    write(1, "a" * 40)
    assert "Warning" not in report(tmp_path)
    write(2, "b" * 40)
    assert "0.1.0 at bbbbbbb (run-0002)" in report(tmp_path)
    assert "3 (mixed code)" in Page(tmp_path).texts
    assert sheet(tmp_path, "summary")[0]["code_versions"] == "2"


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"test_error": 0.5, "chance_error": 0.5, "counts": {"test_errors": 500}}, "REFUTES"),
        ({"distinct_examples": 5}, "Only 5 of the 200"),
    ],
)
def test_a_void_certificate_comes_first_and_shows_no_bound(tmp_path, fault, words):
    for seed, (errors, changes) in enumerate([(9, {}), (1, fault)]):
        certificate = occam_certificate(errors)
        certificate |= changes | {"counts": certificate["counts"] | changes.get("counts", {})}
        metrics, warned = {"error_bound": certificate["error_bound"]}, ["Look out."] * (not seed)
        write_run(tmp_path, MLP, metrics, seed=seed, certificate=certificate, warnings=warned)
    first, second, *_ = report(tmp_path).splitlines()
    assert first.startswith("VOID: run-0001")
    assert words in first
    assert second == "Warning: run-0000: Look out."
    texts = [text for text in Page(tmp_path).texts if text.strip()]
    assert texts[3] == "Void certificates"
    assert texts[texts.index("Prior's hold-out") + 1] == "run-0000"
    assert sheet(tmp_path, "summary")[0]["error_bound_mean"] == ""
    assert [bool(row["error_bound"]) for row in sheet(tmp_path, "runs")] == [True, False]
