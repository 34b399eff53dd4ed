"""The figures that a set of runs calls for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gengap._errors import GengapError
from gengap.report import _charts as charts
from gengap.report._charts import Curve
from gengap.report._summary import Group, describe, series_along, split_by, swept_settings, tied_to
from gengap.runs.store import read_history

_X_LABELS = {
    "model.width": "Parameters, $d$",
    "data.label_noise": "Fraction of labels redrawn",
    "data.train_size": "Training examples",
    "pacbayes.k": "Subspace dimension, $k$",
    "callbacks.samples": "Samples from the ε-ball",
}
_CONTROLS = {
    "local_ed_normalized": ("untrained_local_ed_normalized", "Before training"),
    "error_bound": ("stochastic_test_error", "Test error of the certified classifier"),
}
_WIDTH = 6.75  # inches; the text width of a two-column paper
_MOST_SERIES = 12  # More cannot be told apart, so they go to further figures.


@dataclass(frozen=True)
class Illustration:
    name: str
    caption: str
    figure: Figure


def illustrate(groups: Sequence[Group], folder: Path, title: str | None) -> Iterator[Illustration]:
    for experiment in split_by(groups, ["name"]):
        name = str(experiment[0].settings.get("name"))
        for illustration in (*_sweeps(experiment, name), *_trainings(experiment, name, folder)):
            if title:
                illustration.figure.suptitle(charts.plain(title), fontsize="medium")
            yield illustration


def _sweeps(experiment: list[Group], name: str) -> Iterator[Illustration]:
    # Beside subspaces, the full network (k=null) has no place on an axis; it is in the tables.
    projected = [group for group in experiment if group.settings.get("pacbayes.k")]
    experiment = projected if len(split_by(projected, ["pacbayes.k"])) > 1 else experiment
    along = {key: series_along(experiment, key) for key in swept_settings(experiment)}
    keys = [key for key in along if along[key] and tied_to(experiment, key)[0] == key]
    numeric = [key for key in keys if not isinstance(_positions(experiment, key)[0], str)]
    for key in numeric or keys:
        others = [other for other in along if other not in tied_to(experiment, key)]
        for suffix, part in _pages(along[key]):
            groups = [group for series in part for group in series]
            if figure := _sweep_figure(part, key, others):
                caption = f"{name}, against {key}. {_seeds(groups)}"
                if len(part) == 1 and others:
                    caption += f" With {describe(groups[0], others)}."
                yield Illustration(f"{name}-{key}{suffix}", caption, figure)


def _pages(items: list[Any]) -> list[tuple[str, list[Any]]]:
    pages = [items[i : i + _MOST_SERIES] for i in range(0, len(items), _MOST_SERIES)]
    return [(f"-{i}" if len(pages) > 1 else "", page) for i, page in enumerate(pages, start=1)]


def _seeds(groups: Sequence[Group]) -> str:
    least, most = (pick(len(group.runs) for group in groups) for pick in (min, max))
    if most == 1:
        return "One seed."
    return (
        f"Mean ± standard deviation over {most if least == most else f'{least} to {most}'} seeds."
    )


def _positions(groups: Sequence[Group], key: str) -> list[Any]:
    if key == "model.width":
        return [group.mean("num_parameters") for group in groups]
    values = [group.settings[key] for group in groups]
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        return values
    return [charts.plain("null" if value is None else str(value)) for value in values]


def _curve(series: list[Group], x: dict[Group, Any], metric: str) -> Curve:
    if not isinstance(x[series[0]], str):
        series = sorted(series, key=x.__getitem__)
    columns = zip(*((g.mean(metric), g.std(metric), g.unfit > 0) for g in series), strict=True)
    mean, std, unfit = map(np.array, columns)
    return Curve([x[g] for g in series], mean, std, unfit if _has(series, "local_ed") else None)


def _has(groups: Sequence[Group], metric: str) -> bool:
    return any(not np.isnan(group.mean(metric)) for group in groups)


def _sweep_figure(all_series: list[list[Group]], key: str, others: list[str]) -> Figure | None:
    groups = [group for series in all_series for group in series]
    x = dict(zip(groups, _positions(groups, key), strict=True))
    wanted = ("local_ed_normalized", "test_error", "local_ed", "error_bound")
    metrics = [metric for metric in wanted if _has(groups, metric)]
    if not metrics:
        return None
    # As in the paper, a lone series has its ED / d and test error in one panel, on two scales.
    twinned = len(all_series) == 1 and metrics[:2] == list(wanted[:2])
    count = len(metrics) - twinned
    figure = Figure(figsize=(_WIDTH if count > 1 else _WIDTH / 2, 2.4))
    panels = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in panels:
        charts.label_x(axes, _X_LABELS.get(key, charts.plain(key)), list(x.values()))
    if twinned:
        panels.insert(1, panels[0].twinx())
        panels[1].spines["right"].set_visible(True)

    colors, entries = charts.palette(max(2, len(all_series))), []
    if len(all_series) > 1:
        labels = [charts.plain(describe(series[0], others)) for series in all_series]
        entries += [
            charts.key_entry(*entry, marker="o") for entry in zip(labels, colors, strict=True)
        ]
    for axes, metric in zip(panels, metrics, strict=True):
        control, control_label = _CONTROLS.get(metric, ("", ""))
        second = twinned and metric == "test_error"
        for series, color in zip(all_series, colors[second:], strict=False):
            charts.draw_points(axes, _curve(series, x, metric), color, "s" if second else "o")
            if _has(series, control):
                charts.draw_points(axes, _curve(series, x, control), color, dashed=True)
        charts.label_y(axes, metric)
        if twinned and metric in wanted[:2]:
            axes.yaxis.label.set_color(colors[second])
            entries.append(
                charts.key_entry(charts.LABELS[metric], colors[second], marker="os"[second])
            )
        if _has(groups, control):
            color = colors[0] if len(all_series) == 1 else "0.3"
            entries.append(charts.key_entry(control_label, color, linestyle="--", alpha=0.6))
    if _has(groups, "local_ed") and any(group.unfit for group in groups):
        entries.append(
            charts.key_entry("Training error > 1%", "0.3", marker="o", mfc="white", ls="")
        )
    charts.add_legend(figure, entries)
    return figure


def _trainings(experiment: list[Group], name: str, folder: Path) -> Iterator[Illustration]:
    watched = [group for group in experiment if group.settings.get("callbacks.every_n_epochs")]
    metrics, keys = ("local_ed_normalized", "train_error", "test_error"), swept_settings(watched)
    for suffix, groups in _pages(watched):
        figure = Figure(figsize=(_WIDTH, 2.4))
        panels, colors = figure.subplots(1, len(metrics)), charts.palette(len(groups))
        for group, color in zip(groups, colors, strict=True):
            for axes, curve in zip(panels, _over_epochs(group, metrics, folder), strict=True):
                charts.draw_band(axes, curve, color)
        for axes, metric in zip(panels, metrics, strict=True):
            axes.set_xlabel("Epoch")
            charts.label_y(axes, metric)
        labels = [charts.plain(describe(group, keys)) for group in groups]
        charts.add_legend(
            figure, [charts.key_entry(*e) for e in zip(labels, colors, strict=True) if keys]
        )
        caption = (
            f"{name}, during training. {_seeds(groups)} Curves cover the epochs all seeds have."
        )
        yield Illustration(f"{name}-epochs{suffix}", caption, figure)


def _over_epochs(group: Group, metrics: Sequence[str], folder: Path) -> Iterator[Curve]:
    rows = []
    for run in group.runs:
        with suppress(GengapError):  # Without one seed's history, the group gets no curve.
            rows += [row for row in read_history(folder / run["run"]) if row["stage"] == "train"]
    for metric in metrics:
        by_epoch = defaultdict(list)
        for row in rows:
            if metric in row:
                by_epoch[row["epoch"]].append(row[metric])
        epochs = sorted(epoch for epoch in by_epoch if len(by_epoch[epoch]) == len(group.runs))
        values = np.array([by_epoch[epoch] for epoch in epochs]).reshape(-1, len(group.runs))
        yield Curve(epochs, values.mean(axis=1), values.std(axis=1, ddof=len(group.runs) > 1))
