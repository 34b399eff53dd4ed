"""The means over seeds."""

import math
from collections.abc import Iterator, Mapping, Sequence

from gengap.bounds import round_up
from gengap.report.analysis import Group, Wording, split_by, swept_settings, tied_to
from gengap.report.tables._table import Table

_METRICS = {
    "num_parameters": ",.0f",
    "train_error": ".4f",
    "test_error": ".4f",
    "generalization_gap": ".4f",
    "local_ed": ",.0f",
    "local_ed_normalized": ".4f",
    "untrained_local_ed_normalized": ".4f",
    "laplace_complexity": ".4f",
    "error_bound": ".4f",
}


def means_tables(groups: Sequence[Group], labels: Mapping[str, str]) -> Iterator[Table]:
    for experiment in split_by(groups, ["name"]):
        keys, wording = _leading_settings(experiment), Wording(experiment)
        metrics = [metric for metric in _METRICS if any(group.has(metric) for group in experiment)]
        rows = [
            [
                *(wording.value(group, key) for key in keys),
                _seeds(group),
                *(_mean_and_std(group, metric) for metric in metrics),
            ]
            for group in experiment
        ]
        note = "Mean ± standard deviation over seeds. Unfit runs kept a training error above 1%."
        header = [*map(wording.label, keys), "Seeds", *(labels[metric] for metric in metrics)]
        yield Table(str(experiment[0].settings.get("name")), note, header, rows, len(keys))


def _leading_settings(experiment: Sequence[Group]) -> list[str]:
    """Without those that only some groups have, such as SGD's momentum."""
    keys = swept_settings(experiment)
    for key in keys.copy():
        others = [other for other in keys if other != key]
        is_partial = len({group.settings[key] for group in experiment} - {None}) == 1
        follows = any(key in tied_to(experiment, other) for other in others)
        keys = others if is_partial and follows else keys
    return keys


def _seeds(group: Group) -> str:
    marks = [f"{group.unfit} unfit"] * bool(group.unfit) + ["mixed code"] * (len(group.codes) > 1)
    return f"{len(group.runs)} ({', '.join(marks)})" if marks else str(len(group.runs))


def _mean_and_std(group: Group, metric: str) -> str:
    mean, std, spec = group.mean(metric), group.std(metric), _METRICS[metric]
    if math.isnan(mean):
        return "–"
    exact = math.isnan(std) or metric == "num_parameters"
    shown = round_up(mean) if metric == "error_bound" else format(mean, spec)
    return shown if exact else f"{shown} ± {std:{spec}}"
