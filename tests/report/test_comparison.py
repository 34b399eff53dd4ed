import itertools

import numpy as np
import pytest
from scipy.stats import kendalltau

from gengap.report import compare_measures, load_runs
from tests.report.folders import write_run


def compared(folder):
    return compare_measures(load_runs(folder)).set_index(["varied", "measure", "target"])


def test_tau_overall_and_for_one_setting_at_a_time(tmp_path):
    values = np.random.default_rng(0).random((2, 5, 3, 2))  # metric, width, noise, seed
    for width, noise, seed in itertools.product(range(5), range(3), range(2)):
        ed, gap = values[:, width, noise, seed]
        metrics = {"local_ed": ed, "generalization_gap": gap, "num_parameters": width}
        metrics |= {"train_error": 0.3 * (noise == 2), "inverse_margin": None if noise == 2 else ed}
        write_run(tmp_path, {"model.width": width, "data.label_noise": noise}, metrics, seed=seed)
    table, (ed, gap) = compared(tmp_path), values.mean(axis=3)

    def row(varied, measure):
        return table.loc[varied, measure, "generalization_gap"]

    def tau(first, second):
        return kendalltau(np.ravel(first), np.ravel(second)).statistic

    assert row("all", "local_ed").tau == pytest.approx(tau(ed, gap))
    assert row("all", "num_parameters").tau == pytest.approx(tau(np.repeat(range(5), 3), gap))
    assert row("all", "inverse_margin").tau == pytest.approx(tau(ed[:, :2], gap[:, :2]))
    assert row("model.width", "local_ed").tau == pytest.approx(np.mean([*map(tau, ed.T, gap.T)]))
    assert row("data.label_noise", "local_ed").tau == pytest.approx(np.mean([*map(tau, ed, gap)]))
    assert np.isnan(row("data.label_noise", "num_parameters").tau)
    assert list(row("all", "local_ed")[["settings", "unfit"]]) == [15, 5]
    assert list(row("all", "inverse_margin")[["settings", "unfit"]]) == [10, 0]


@pytest.mark.parametrize(
    ("errors", "interval"),
    [
        ([(0.1, 0.2), (0.3, 0.4)], [1, 1]),
        ([(0.1, 0.5), (0.3, 0.4)], [-1, 1]),
        ([(0.1,), (0.3, 0.4)], [np.nan, np.nan]),
    ],
)
def test_the_interval_shows_whether_the_seeds_agree(tmp_path, errors, interval):
    for width, by_seed in enumerate(errors):
        for seed, error in enumerate(by_seed):
            metrics = {"local_ed": width, "test_error": error}
            write_run(tmp_path, {"model.width": width}, metrics, seed=seed)
    row = compared(tmp_path).loc["all", "local_ed", "test_error"]
    assert [row.tau, row.low, row.high] == pytest.approx([1, *interval], nan_ok=True)


def test_other_ways_of_measuring_are_not_ranked_together(tmp_path):
    for gamma in (1, 0.5):
        write_run(tmp_path, {"callbacks.gamma": gamma}, {"local_ed": gamma, "test_error": gamma})
    assert compared(tmp_path).empty


def test_an_undefined_tau_has_no_interval(tmp_path):
    for noise, seed in itertools.product(range(2), range(2)):
        metrics = {"local_ed": seed, "generalization_gap": noise}
        write_run(tmp_path, {"data.label_noise": noise}, metrics, seed=seed)
    row = compared(tmp_path).loc["all", "local_ed", "generalization_gap"]
    assert row[["tau", "low", "high"]].isna().all()
