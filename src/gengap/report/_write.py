"""Assembling a report from its tables and figures."""

import sys
from importlib.resources import files
from pathlib import Path

import jinja2
import pandas as pd
from threadpoolctl import threadpool_limits

from gengap._errors import printable
from gengap.report import analysis, figures, tables
from gengap.report._files import as_csv, replace_files, require_no_link
from gengap.report._gallery import Gallery
from gengap.runs.display import paper_style

_PAGE_WIDTH = 140  # characters of a table in a window of 1300 pixels
_MANY_RUNS = 50  # From here on, further processes save more time than they cost.


# Arrow's strings cannot hold the undecodable bytes that a file's name may have.
@pd.option_context("mode.string_storage", "python")
@paper_style()
def write_report(folder: Path, output: Path | None, title: str | None) -> list[str]:
    """Write the page, the tables and the figures for all runs under a folder.

    Args:
        folder: Holds the runs, at any depth.
        output: Where the report goes; by default `report` in `folder`.
        title: A heading for the page and for every figure.

    Returns:
        The lines that the terminal should show.

    Raises:
        GengapError: If the folder holds no run, or a link would lead the report out of it.
    """
    if output is None:
        require_no_link(output := folder / "report")
    runs, details = analysis.read_runs(folder)
    groups, labels = analysis.group_runs(runs), analysis.metric_labels(runs)
    experiments = analysis.experiments(runs, groups, details)
    scores: list[tables.Table] = []
    in_parallel = sys.platform == "linux" and len(runs) >= _MANY_RUNS
    # The scores' products are small, and BLAS's waiting threads would slow the figures down.
    with threadpool_limits(1), Gallery(title, in_parallel) as gallery:
        for experiment in experiments:
            gallery.add(figures.illustrate_sweeps, experiment)
            gallery.add(figures.illustrate_trainings, experiment, folder)
        comparison = analysis.compare_groups(runs, groups)
        has_pools = comparison["pool"].nunique() > 1
        for pool in analysis.pools(groups, analysis.measure_columns(runs)):
            number, _, names = pool.name.partition(": ")
            shown = f"{names}, pool {number} in comparison.csv" if has_pools else names
            rows = comparison[comparison["pool"] == pool.name].assign(pool=shown)
            own_labels = labels | analysis.task_labels(pool.task)
            own_labels[pool.task.columns[0]] += " (baseline)"
            if len(of_gap := rows[rows["target"] == analysis.GAP]):
                gallery.add(figures.illustrate_measures, pool, of_gap, own_labels)
                gallery.add(figures.illustrate_scores, pool, of_gap, own_labels)
            scores += tables.comparison_tables(rows, own_labels)
        grid = tables.dimension_grid(groups, details)
        sheets = {
            "runs": runs,
            "summary": analysis.summarize_groups(runs, groups),
            "comparison": comparison,
            "n_gamma": grid,
            "class_errors": tables.class_errors(groups, details),
        }
        written = {f"{name}.csv": as_csv(sheet) for name, sheet in sheets.items() if len(sheet)}
        classes = (tables.class_table(experiment, details) for experiment in experiments)
        for_papers = {
            "summary": [tables.means_table(experiment) for experiment in experiments],
            "class_errors": [table for table in classes if table.rows],
            "comparison": scores,
        }
        written |= {f"{k}.tex": tables.latex(v).encode() for k, v in for_papers.items() if v}

    void, problems = tables.void_certificates(details), tables.problems_table(runs)
    intrinsic = tables.intrinsic_dimensions(groups)
    notices = [*analysis.notices(groups, known={why for _, why in void.rows}), *gallery.failures]
    counts = ", ".join(f"{n} {status}" for status, n in runs["status"].value_counts().items())
    template = files("gengap.report").joinpath("page.html.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        title=title or folder.resolve().name,
        counts=counts,
        void=void,
        notices=notices,
        problems=problems,
        figures=gallery.images,
        tables=[
            tables.best_certificates(runs, details),
            intrinsic,
            *for_papers["summary"],
            *for_papers["class_errors"],
            tables.dimension_table(grid),
            *scores,
            tables.undefined_measures(groups, labels),
        ],
        width=_PAGE_WIDTH,
    )
    replace_files(output, written | gallery.files | {"index.html": printable(page).encode()})
    lines = [
        *(f"VOID: {run}: {why}" for run, why in void.rows),
        *(f"Warning: {notice}" for notice in notices),
        f"Runs: {counts}",
        *(f"  {s}: {run} {error}".rstrip() for run, s, error in problems.rows),
        *(f"Intrinsic dimension of {label}: {k}" for label, _, k, _ in intrinsic.rows),
    ]
    return [printable(line).replace("\n", " ") for line in lines]
