"""Drawing means over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, NullFormatter

from gengap.runs.display import COLORS

LABELS = {
    "local_ed_normalized": "Local ED / $d$",
    "local_ed": "Local ED",
    "train_error": "Training error",
    "test_error": "Test error",
    "error_bound": "Certified error",
}


@dataclass(frozen=True)
class Curve:
    x: Sequence[Any]
    mean: np.ndarray
    std: np.ndarray
    hollow: np.ndarray | None = None


def plain(text: str) -> str:
    """Keeps Matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")


def palette(count: int) -> list[Any]:
    if count <= len(COLORS):
        return list(COLORS[:count])
    return list(mpl.colormaps["viridis"](np.linspace(0, 0.95, count)))


def draw_points(
    axes: Axes, curve: Curve, color: Any, marker: str = "o", dashed: bool = False
) -> None:
    joined = "" if isinstance(curve.x[0], str) else "--" if dashed else "-"
    axes.errorbar(
        curve.x,
        curve.mean,
        np.nan_to_num(curve.std) if np.isfinite(curve.std).any() else None,
        color=color,
        linestyle=joined,
        marker="_" if dashed else marker,
        alpha=0.6 if dashed else 1,
        capsize=2,
        elinewidth=0.8,
    )
    if curve.hollow is not None and curve.hollow.any() and not dashed:
        x = np.array(curve.x)[curve.hollow]
        axes.plot(x, curve.mean[curve.hollow], marker, color=color, mfc="white", zorder=3)


def draw_band(axes: Axes, curve: Curve, color: Any) -> None:
    axes.plot(curve.x, curve.mean, color=color)
    axes.fill_between(
        curve.x, curve.mean - curve.std, curve.mean + curve.std, color=color, alpha=0.2, lw=0
    )


def label_x(axes: Axes, label: str, x: Sequence[Any]) -> None:
    axes.set_xlabel(label)
    if isinstance(x[0], str):
        axes.margins(x=0.25)
    elif min(x) > 0 and max(x) / min(x) > 12:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    elif max(x) >= 10_000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def label_y(axes: Axes, metric: str) -> None:
    axes.set_ylabel(LABELS[metric])
    if metric == "local_ed" and axes.get_ylim()[1] - axes.get_ylim()[0] >= 5000:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    else:
        axes.ticklabel_format(axis="y", useOffset=False)


def key_entry(label: str, color: Any, **style: Any) -> Line2D:
    return Line2D([], [], label=label, color=color, **style)


def add_legend(figure: Figure, entries: Sequence[Line2D]) -> None:
    """Below the panels, in as many columns as fit; the figure grows to make room."""
    if not entries:
        return
    width, height = figure.get_size_inches()
    longest = max(len(str(entry.get_label())) for entry in entries)
    columns = max(1, min(len(entries), int(width / (0.5 + 0.062 * longest))))
    figure.set_size_inches(width, height + 0.18 * np.ceil(len(entries) / columns))
    figure.legend(handles=entries, loc="outside lower center", ncols=columns)
