"""Writing the report's files."""

import base64
import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from gengap._files import write_atomically
from gengap.report import analysis, tables
from gengap.report.analysis import Group
from gengap.report.figures import Illustration, illustrate, illustrate_measures
from gengap.runs.display import paper_style, render

_PAGE_WIDTH = 140  # characters of a table in a window of 1300 pixels
_PIXELS_PER_INCH = 140


@paper_style()
def write_report(folder: Path, output: Path, title: str | None) -> list[str]:
    """Returns the lines that the terminal should show."""
    runs = analysis.load_runs(folder)
    every_group, labels = analysis.group_runs(runs), analysis.metric_labels(runs)
    doubts = tables.doubtful_certificates(every_group, folder)
    trusted = runs.copy()
    if doubts.rows:
        trusted.loc[runs["run"].isin([run for run, _ in doubts.rows]), "error_bound"] = float("nan")
    groups = analysis.group_runs(trusted) if doubts.rows else every_group
    comparison, grid = analysis.compare_measures(runs), tables.dimension_grid(groups, folder)
    summary = analysis.summarize(trusted)
    sheets = {"runs": runs, "summary": summary, "comparison": comparison, "n_gamma": grid}
    written = {f"{name}.csv": _csv(sheet) for name, sheet in sheets.items() if len(sheet)}

    figures = []
    for illustration in _illustrations(runs, groups, comparison, folder, title):
        stem = "figures/" + re.sub(r"[^\w.-]", "_", illustration.name)
        written |= {f"{stem}.{kind}": render(illustration.figure, kind) for kind in ("png", "pdf")}
        illustration.figure.clear()
        image = base64.b64encode(written[f"{stem}.png"]).decode()
        width = round(illustration.figure.get_figwidth() * _PIXELS_PER_INCH)
        figures.append({"caption": illustration.caption, "image": image, "width": width})

    for_papers = {
        "summary": list(tables.means_tables(groups, labels)),
        "comparison": list(tables.comparison_tables(comparison, labels)),
    }
    written |= {f"{k}.tex": tables.latex(v).encode() for k, v in for_papers.items() if v}
    problems, intrinsic = tables.problems_table(runs), tables.intrinsic_dimensions(groups)
    notices = analysis.notices(groups, known={why for _, why in doubts.rows})
    counts = ", ".join(f"{n} {status}" for status, n in runs["status"].value_counts().items())
    template = files("gengap.report").joinpath("page.html.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        title=title or folder.resolve().name,
        counts=counts,
        doubts=doubts,
        notices=notices,
        problems=problems,
        figures=figures,
        tables=[
            tables.best_certificates(every_group, folder),
            intrinsic,
            *for_papers["summary"],
            tables.dimension_table(grid),
            *for_papers["comparison"],
            tables.undefined_measures(groups, labels),
        ],
        width=_PAGE_WIDTH,
    )
    _replace_files(output, written | {"index.html": page.encode(errors="replace")})
    return [
        *(f"WARNING: {run}: {why}" for run, why in doubts.rows),
        *(f"Warning: {notice}" for notice in notices),
        f"Runs: {counts}",
        *(f"  {s}: {run} {error}".rstrip() for run, s, error in problems.rows),
        *(f"Intrinsic dimension of {label}: {k}" for label, _, k, _ in intrinsic.rows),
    ]


def _illustrations(
    runs: pd.DataFrame,
    groups: Sequence[Group],
    comparison: pd.DataFrame,
    folder: Path,
    title: str | None,
) -> Iterator[Illustration]:
    yield from illustrate(groups, folder, title)
    for pool in analysis.pools(groups, analysis.measure_columns(runs)):
        for made in illustrate_measures(pool, comparison, analysis.metric_labels(runs)):
            yield made.titled(title)


def _replace_files(output: Path, contents: dict[str, bytes]) -> None:
    """Also removes what only an earlier report wrote, so that no stale figure gets published."""
    manifest = output / ".files"
    earlier = set(manifest.read_text(encoding="utf-8").splitlines()) if manifest.exists() else set()
    for name, content in contents.items():
        write_atomically(output / name, content)
    for path in (*output.glob("*"), *output.glob("figures/*")):
        if path.relative_to(output).as_posix() in earlier - contents.keys():
            path.unlink(missing_ok=True)
    write_atomically(manifest, "\n".join(contents))


def _csv(sheet: pd.DataFrame) -> bytes:
    def as_text(value: Any) -> Any:
        """A leading apostrophe keeps spreadsheets from running the text as a formula."""
        formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if formula else value

    cells = [[as_text(value) for value in row] for row in sheet.itertuples(index=False)]
    safe = pd.DataFrame(cells, columns=[as_text(column) for column in sheet], dtype=object)
    return safe.to_csv(index=False, lineterminator="\n").encode(errors="replace")
