"""The effective dimension and the errors over the epochs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from gengap._errors import GengapError
from gengap.report.analysis import Group, Wording, swept_settings
from gengap.report.figures import _charts as charts
from gengap.report.figures._charts import Illustration
from gengap.runs.store import read_history

_METRICS = ("local_ed_normalized", "train_error", "test_error")


def illustrate_trainings(
    experiment: list[Group], name: str, folder: Path
) -> Iterator[Illustration]:
    watched = [g for g in experiment if all(r.get("callbacks.every_n_epochs") for r in g.runs)]
    keys, wording = swept_settings(watched), Wording(watched)
    for suffix, groups in charts.pages(watched):
        figure, panels = charts.grid(len(_METRICS), len(_METRICS), height=2.2)
        entries = []
        for group, color in zip(groups, charts.palette(len(groups)), strict=True):
            entries.append(charts.key_entry(wording.describe(group, keys), color))
            for axes, (epochs, mean, std) in zip(panels, _curves(group, folder), strict=True):
                axes.plot(epochs, mean, color=color)
                axes.fill_between(epochs, mean - std, mean + std, color=color, alpha=0.2, lw=0)
        for axes, metric in zip(panels, _METRICS, strict=True):
            axes.set_xlabel("Epoch")
            charts.label_y(axes, metric)
        charts.add_legend(figure, entries if keys else [])
        caption = f"{name}, during training. {charts.seeds_note(groups)}"
        caption += " Curves cover the epochs all seeds have."
        yield Illustration(f"{name}-epochs{suffix}", caption, figure)


def _curves(group: Group, folder: Path) -> Iterator[tuple[Sequence[int], np.ndarray, np.ndarray]]:
    rows = []
    for run in group.runs:
        with suppress(GengapError):  # Without one seed's history, the group gets no curve.
            rows += [row for row in read_history(folder / run["run"]) if row["stage"] == "train"]
    for metric in _METRICS:
        by_epoch = defaultdict(list)
        for row in rows:
            if metric in row:
                by_epoch[row["epoch"]].append(row[metric])
        epochs = sorted(epoch for epoch in by_epoch if len(by_epoch[epoch]) == len(group.runs))
        values = np.array([by_epoch[epoch] for epoch in epochs]).reshape(-1, len(group.runs))
        yield epochs, values.mean(axis=1), values.std(axis=1, ddof=len(group.runs) > 1)
