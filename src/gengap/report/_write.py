"""Writing the report's files."""

import base64
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from gengap._files import write_atomically
from gengap.report import _tables
from gengap.report._comparison import compare_measures
from gengap.report._figures import illustrate
from gengap.report._runs import load_runs
from gengap.report._summary import group_runs, summarize
from gengap.runs.display import paper_style, render


@paper_style()
def write_report(folder: Path, output: Path, title: str | None) -> list[str]:
    """Returns the lines that the terminal should show."""
    runs = load_runs(folder)
    groups = group_runs(runs)
    comparison, grid = compare_measures(runs), _tables.dimension_grid(groups, folder)
    sheets = {"runs": runs, "summary": summarize(runs), "comparison": comparison, "n_gamma": grid}
    written = {f"{name}.csv": _csv(sheet) for name, sheet in sheets.items() if len(sheet)}

    figures = []
    for illustration in illustrate(groups, folder, title):
        stem = "figures/" + re.sub(r"[^\w.-]", "_", illustration.name)
        written |= {f"{stem}.{kind}": render(illustration.figure, kind) for kind in ("png", "pdf")}
        illustration.figure.clear()
        image = base64.b64encode(written[f"{stem}.png"]).decode()
        width = round(illustration.figure.get_figwidth() * 130)
        figures.append({"caption": illustration.caption, "image": image, "width": width})

    problems, intrinsic = _tables.problems_table(runs), _tables.intrinsic_dimensions(groups)
    tables = [
        _tables.best_certificates(groups, folder),
        intrinsic,
        *_tables.means_tables(groups),
        _tables.dimension_table(grid),
        *_tables.comparison_tables(comparison),
    ]
    counts = ", ".join(f"{n} {status}" for status, n in runs["status"].value_counts().items())
    template = files("gengap.report").joinpath("page.html.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        title=title or folder.resolve().name,
        counts=counts,
        problems=problems,
        figures=figures,
        tables=tables,
    )
    _replace_files(output, written | {"index.html": page.encode(errors="replace")})
    return [
        f"Runs: {counts}",
        *(f"  {s}: {run} {error}".rstrip() for run, s, error in problems.rows),
        *(f"Intrinsic dimension of {label}: {k}" for label, _, k, _ in intrinsic.rows),
    ]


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
