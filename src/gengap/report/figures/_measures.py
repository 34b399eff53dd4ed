"""Each measure against the gap, and the measures' scores for each setting."""

import textwrap
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from gengap.report.analysis import GAP, OVERALL, Pool, ranking, setting_label, split_by
from gengap.report.figures import _charts as charts
from gengap.report.figures._charts import Illustration

# Each score's name, its colours from bad to good, and its range.
_SCORES = {
    "granulated_tau": ("Granulated τ", "RdBu", (-1, 1), "+1 is best"),
    "sign_error": ("Mean sign error", "RdBu_r", (0, 1), "0 is best"),
}


def illustrate_measures(
    pool: Pool, rows: pd.DataFrame, labels: Mapping[str, str]
) -> Iterator[Illustration]:
    """Each measure against the gap. `rows` are the pool's rows of `compare_measures` for it."""
    stem, order, about = _stem(pool), ranking(rows), rows["pool"].iloc[0]
    overall = rows[rows["varied"] == OVERALL].set_index("measure").loc[order]
    caption = f"Each measure against the {labels[GAP].lower()} ({about}). A point is a run; "
    if overall["within_noise"].all():
        caption += "the gaps are within their noise, so no measure is ranked."
    else:
        caption += "τ ranks the means over seeds."
    # A measure that never changes has no τ, and gets no panel.
    if len(changing := overall.dropna(subset="tau")):
        yield Illustration(f"{stem}-scatter", caption, _scatter(pool, changing, labels))


def illustrate_scores(
    pool: Pool, rows: pd.DataFrame, labels: Mapping[str, str]
) -> Iterator[Illustration]:
    """A chart for each score. It takes what `illustrate_measures` takes."""
    stem, order, about = _stem(pool), ranking(rows), rows["pool"].iloc[0]
    rows = rows.assign(**{score: rows[score].mask(rows["within_noise"]) for score in _SCORES})
    for score, (name, _, _, best) in _SCORES.items():
        if rows[score].notna().any():
            caption = (
                f"{name} with the gap, overall and when only one setting changes ({about}). "
                f"{best}; the tables have the intervals, and say where the gaps are only noise."
            )
            yield Illustration(f"{stem}-{score}", caption, _chart(rows, score, order, labels))


def _stem(pool: Pool) -> str:
    return f"measures-{pool.name.partition(':')[0]}"


def _scatter(pool: Pool, overall: pd.DataFrame, labels: Mapping[str, str]) -> Figure:
    figure, panels = charts.grid(len(overall), 4, height=1.6, sharey=True)
    experiments = split_by(pool.groups, ["name"])
    colors = charts.palette(len(experiments))
    for axes, (measure, row) in zip(panels, overall.iterrows(), strict=True):
        for groups, color in zip(experiments, colors, strict=True):
            x, y = (np.concatenate([g.values(metric) for g in groups]) for metric in (measure, GAP))
            axes.plot(x, y, "o", color=color, alpha=0.6, ms=3, mew=0)
        low, high = axes.dataLim.intervalx
        if low > 0 and high > 100 * low:
            axes.set_xscale("log")
            axes.xaxis.set(major_locator=LogLocator(numticks=4), minor_locator=NullLocator())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(3))
            # Matplotlib would put a common factor where the label's second line stands.
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        score = "" if row.within_noise else f"\nτ = {row.tau:+z.2f}".replace("-", "−")
        axes.set_xlabel(
            charts.plain(textwrap.fill(labels[measure], 22, max_lines=3) + score), size=8
        )
        axes.tick_params(labelsize=7)
    figure.supylabel(charts.plain(labels[GAP]), size="medium")
    if len(experiments) > 1:
        names = (str(groups[0].settings.get("name")) for groups in experiments)
        entries = [charts.key_entry(*e, marker="o", ls="") for e in zip(names, colors, strict=True)]
        charts.add_legend(figure, entries)
    return figure


def _chart(rows: pd.DataFrame, score: str, order: list[str], labels: Mapping[str, str]) -> Figure:
    name, colors, (low, high), _ = _SCORES[score]
    table = rows.pivot(index="measure", columns="varied", values=score)
    table = table.loc[order, rows["varied"].unique()]
    width = min(charts.WIDTH, 3 + 0.85 * table.shape[1])
    figure = Figure(figsize=(width, 0.9 + 0.2 * max(len(table), 4)))
    axes = figure.subplots()
    image = axes.pcolormesh(table.to_numpy(float), cmap=colors, vmin=low, vmax=high, ec="w", lw=1)
    for (row, column), value in np.ndenumerate(table.to_numpy(float)):
        is_dark = abs((value - low) / (high - low) - 0.5) > 0.3
        text = "–" if np.isnan(value) else f"{value:z.2f}".replace("-", "−")
        color = "white" if is_dark else "black"
        axes.text(column + 0.5, row + 0.55, text, ha="center", va="center", size=7, color=color)
    settings = ["Overall" if key == OVERALL else setting_label(key) for key in table]
    wrapped = [charts.plain(textwrap.fill(text, 9, break_long_words=False)) for text in settings]
    axes.set_xticks(np.arange(len(settings)) + 0.5, wrapped, rotation=90 * (len(settings) > 8))
    axes.set_yticks(np.arange(len(order)) + 0.5, [charts.plain(labels[key]) for key in order])
    axes.invert_yaxis()
    axes.xaxis.tick_top()
    axes.tick_params(length=0, labelsize=7.5)
    axes.spines[:].set_visible(False)
    figure.colorbar(image, label=name, aspect=30).outline.set_visible(False)
    return figure
