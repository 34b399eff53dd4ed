import shutil
import statistics
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from gengap import GengapError, bounds, certify_holdout, losses
from gengap.report import load_runs, summarize
from tests.report.folders import Page, figures, occam_certificate, report, sheet, write_run

ERRORS = {30: [0.05, 0.06, 0.10], 110: [0.02, 0.03, 0.04]}


@pytest.fixture
def sweep(tmp_path):
    for width, errors in ERRORS.items():
        for seed, error in enumerate(errors):
            metrics = {"num_parameters": 100 * width, "train_error": 0, "test_error": error}
            metrics |= {"local_ed": 50 * width, "local_ed_normalized": 4 * error}
            write_run(tmp_path, {"model.width": width, "optimizer.lr": 0.1}, metrics, seed=seed)
    return tmp_path


def test_means_over_seeds(sweep):
    report(sweep)
    for table in (sheet(sweep, "summary"), summarize(load_runs(sweep)).to_dict("records")):
        assert list(table[0])[:2] == ["model.width", "count"]
        for row, errors in zip(table, ERRORS.values(), strict=True):
            assert int(row["count"]) == 3
            assert float(row["test_error_mean"]) == pytest.approx(statistics.mean(errors))
            assert float(row["test_error_std"]) == pytest.approx(statistics.stdev(errors))
    page = Page(sweep)
    assert "0.0700 ± 0.0265" in page.texts
    assert [link[:5] for link in page.links] == ["data:", "data:"]
    assert (sweep / "report/figures/study-model.width.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_further_processes_draw_the_same_page(sweep, monkeypatch):
    report(sweep)
    alone = (sweep / "report/index.html").read_text()
    monkeypatch.setattr("gengap.report._write._MANY_RUNS", 0)
    report(sweep)
    assert (sweep / "report/index.html").read_text() == alone


def test_the_figure_shows_those_means(sweep):
    (figure,) = figures(sweep).values()
    curves = {axes.get_ylabel(): axes.lines[0].get_xydata() for axes in figure.axes}
    assert np.allclose(curves["Test error"], [[3000, 0.07], [11_000, 0.03]])
    assert np.allclose(curves["Local ED / d"], [[3000, 0.28], [11_000, 0.12]])


@pytest.mark.parametrize(
    ("settings", "sections"),
    [
        ({"optimizer.lr": 0.2}, {}),
        ({"callbacks.n": [5, 6]}, {}),
        ({}, {"provenance": {"data_fingerprint": "other"}}),
    ],
)
def test_runs_that_differ_otherwise_are_kept_apart(sweep, settings, sections):
    settings = {"model.width": 30, "optimizer.lr": 0.1} | settings
    write_run(sweep, settings, {"test_error": 0.9}, seed=3, **sections)
    assert sorted(summarize(load_runs(sweep))["count"]) == [1, 3, 3]


def test_no_run_is_dropped_silently_or_counted_twice(sweep):
    before = summarize(load_runs(sweep))
    settings = {"model.width": 30, "optimizer.lr": 0.1}
    for seed, status in enumerate(("failed", "running", "interrupted"), start=3):
        write_run(sweep, settings, {"test_error": 0.9}, seed=seed, status=status)
    write_run(sweep, settings, format=2)
    for damage in ('{"format": 1, "sta', "[]", ""):
        (write_run(sweep) / "result.json").write_text(damage)
    (write_run(sweep) / "result.json").rename(sweep / "run-0013/history.csv")
    shutil.copytree(sweep / "run-0000", sweep / "spare/copy")
    shown = report(sweep)
    assert summarize(load_runs(sweep)).equals(before)
    left_out = {row["run"]: row["status"] for row in sheet(sweep, "runs")[6:]}
    assert list(left_out.values()) == [
        *("failed", "running", "interrupted"),
        *["unreadable"] * 5,
        "duplicate",
    ]
    texts = Page(sweep).texts
    assert all(run in shown and run in texts for run in left_out)


def test_users_text_stays_text(tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", r"$\nosuchsymbol$"]
    for name in names:
        settings, data = {"data.root": name, "data.name": "npz"}, {"data_fingerprint": name}
        write_run(tmp_path, settings, {"test_error": 0.5}, provenance=data)
    write_run(tmp_path, status="failed", error="<b>@bad</b>")
    report(tmp_path, title=names[2])
    page = Page(tmp_path)
    assert not page.tags & {"script", "b"}
    assert {*names, "<b>@bad</b>"} <= set(page.texts)
    assert "'=1+1" in [row["data.root"] for row in sheet(tmp_path, "summary")]


def test_a_new_report_removes_its_stale_files_only(sweep):
    report(sweep)
    (sweep / "report/figures/mine.png").touch()
    for run in sorted(sweep.glob("run-*"))[3:]:
        shutil.rmtree(run)
    report(sweep)
    assert [path.name for path in (sweep / "report/figures").iterdir()] == ["mine.png"]


def test_terminal_escapes_are_written_out_everywhere(tmp_path):
    text = "a\x1b]0;b\x07\udcff"
    for width in (1, 2):
        sections = {"warnings": [text], "data": {"classes": [text]}, "class_errors": {"test": [0]}}
        write_run(tmp_path, {"name": text, "model.width": width}, {"test_error": 0}, **sections)
    write_run(tmp_path, status="failed", error=text)
    shown = report(tmp_path, title=text)
    assert r"a\x1b]0;b\x07" in shown
    files = [path for path in (tmp_path / "report").iterdir() if path.is_file()]
    assert all("\x1b" not in content for content in (shown, *map(Path.read_text, files)))


@pytest.mark.parametrize("link", ["report", "report/figures", "report/.files", "report/runs.csv"])
def test_nothing_outside_the_folder_is_changed(tmp_path, link):
    theirs, mine = tmp_path / "theirs", tmp_path / "mine"
    write_run(theirs)
    mine.mkdir()
    precious = dict.fromkeys(("thesis.pdf", "runs.csv", ".files"), "figures/thesis.pdf")
    for name, text in precious.items():
        (mine / name).write_text(text)
    if link != "report":
        (theirs / "report").mkdir()
        (theirs / "report/.files").write_text("figures/thesis.pdf\n../../mine/runs.csv")
        (theirs / link).unlink(missing_ok=True)
    is_file = Path(link).name in precious
    (theirs / link).symlink_to(mine / Path(link).name if is_file else mine)
    with nullcontext() if is_file else pytest.raises(GengapError, match="is a link"):
        report(theirs)
    assert {path.name: path.read_text() for path in mine.iterdir()} == precious


def test_nothing_outside_the_folder_is_read(tmp_path):
    theirs, mine = tmp_path / "theirs", write_run(tmp_path / "mine", {"name": "secret"})
    for target in (mine / "result.json", "/dev/zero"):
        (record := write_run(theirs) / "result.json").unlink()
        record.symlink_to(target)
    (theirs / "linked").symlink_to(mine)
    (theirs / "loop").symlink_to(theirs)
    assert report(theirs).count("leads out of") == 3
    assert "secret" not in (theirs / "report/runs.csv").read_text()


def test_a_damaged_record_spoils_only_its_own_row(tmp_path):
    whole = occam_certificate(5)
    damages = [
        {"certificate": {key.replace("counts", "cnunts"): v for key, v in whole.items()}},
        {"certificate": whole | {"kl": "much"}},
        {"effective_dimension": {"midpoint": [{"n": []}]}},
        {"data": {"classes": 3}, "class_errors": {"test": [0.5]}},
        {"metrics": {"status": 1}},
    ]
    for seed, sections in enumerate([{"certificate": whole}, *damages]):
        write_run(tmp_path, seed=seed, **{"metrics": {"test_error": 0.25}} | sections)
    assert "Runs: 5 unreadable, 1 finished" in report(tmp_path)
    assert "0.2500" in Page(tmp_path).texts


def test_a_sweep_with_nothing_finished(tmp_path):
    with pytest.raises(GengapError, match="no runs"):
        load_runs(tmp_path)
    write_run(tmp_path, status="running")
    assert "1 running" in report(tmp_path)


def test_the_intrinsic_dimension(tmp_path):
    for k, error in {None: 0.02, 100: 0.2, 200: 0.119, 300: 0.117, 400: 0.05}.items():
        write_run(tmp_path, {"stages": ["subspace"], "pacbayes.k": k}, {"test_error": error})
    assert "Intrinsic dimension of study: 300" in report(tmp_path)  # 0.9 × 0.98 = 0.882


def test_the_bounds_of_the_classes_pay_for_the_best_of_n_too(tmp_path):
    targets = torch.arange(400) % 2
    scores = torch.eye(2)[targets.where(torch.arange(400) >= 20, 0)] + torch.rand(400, 2) / 2
    terms = certify_holdout(torch.nn.Identity(), (scores, targets), per_class=True).to_record()
    write_run(tmp_path, {"stages": ["train", "holdout"]}, certificate=terms)
    write_run(tmp_path, {"stages": ["train"]}, seed=1)
    report(tmp_path)
    cells = Page(tmp_path).texts
    *_, count, own, paid = cells[cells.index("run-0000: class 1") :][:9]
    assert count == "2"
    for text, delta in ((own, 0.05 / 2), (paid, 0.05 / 4)):
        assert 0 <= float(text) - stats.beta.isf(delta, 11, 190) < 1e-4


def test_the_best_hold_out_certificate_of_each_loss_pays_for_its_rivals(tmp_path):
    inputs, noise = torch.randn(2, 200, 1, generator=torch.Generator().manual_seed(0))
    model, stages = torch.nn.Identity(), {"stages": ["train", "holdout"]}
    for seed, (size, cap) in enumerate([(0.5, 2), (0.2, 2), (0.1, 1)]):
        data, loss = (inputs, inputs + size * noise), losses.Absolute(cap=cap)
        terms = certify_holdout(model, data, loss=loss).to_record()
        write_run(tmp_path, {"bound.cap": cap, **stages}, seed=seed, certificate=terms)
    write_run(tmp_path, {"stages": ["train"]}, seed=3)  # Its test error was seen too.
    write_run(tmp_path, {"stages": ["certify"]}, seed=5)
    write_run(tmp_path, stages, seed=4, provenance={"data_fingerprint": "other data"})
    report(tmp_path)
    cells = Page(tmp_path).texts
    _, proof, loss, _, _, _, count, _, paid = cells[cells.index("run-0001") :][:9]
    assert (proof, loss, count) == ("hold-out", "mean absolute error, cap 2", "4")
    shares = (0.2 * noise.abs().flatten() / 2).numpy()
    assert 0 <= float(paid) - 2 * bounds.betting(shares, 0, 0.05 / 4 / 2) < 2e-4
    assert "run-0002" in cells


def test_the_best_certificate_pays_for_being_chosen(tmp_path):
    for seed, (prior, errors) in enumerate([("data-free", 9), ("data-free", 5), ("learnt", 1)]):
        certificate = occam_certificate(errors, prior)
        metrics = {"error_bound": certificate["error_bound"]}
        write_run(tmp_path, {"pacbayes.prior": prior}, metrics, seed=seed, certificate=certificate)
    report(tmp_path)
    cells = Page(tmp_path).texts
    _, proof, _, prior, _, _, count, _, paid = cells[cells.index("run-0001") :][:9]
    assert (proof, prior, count) == ("PAC-Bayes", "data-free", "2")
    assert 0 <= float(paid) - bounds.occam(5, 200, 10, 0.05 / 2) < 1e-4
