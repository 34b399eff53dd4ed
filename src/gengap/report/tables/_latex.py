"""Tables as LaTeX, for the package booktabs."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from pylatexenc.latexencode import unicode_to_latex

from gengap._errors import printable
from gengap.report.tables._table import Table

_WIDTH = 100  # characters of \footnotesize in 5.5 inches, the narrowest usual text width
_ROWS = 40  # A float cannot break over pages.


def latex(tables: Iterable[Table]) -> str:
    floats = [text for table in tables for text in _floats(table)]
    return (
        "\n\n".join([r"% Needs \usepackage{booktabs} and \usepackage[T1]{fontenc}.", *floats])
        + "\n"
    )


def _floats(table: Table) -> Iterator[str]:
    caption = f"{table.title.rstrip('?')}{'?' if '?' in table.title[-1:] else '.'} {table.note}"
    for part in table.parts(_WIDTH):
        columns = "l" * part.text_columns + "r" * (len(part.header) - part.text_columns)
        widths = part.widths()
        for first in range(0, len(part.rows), _ROWS):
            lines = [
                r"\begin{table}",
                r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
                rf"\caption{{{_escaped(caption)}}}",
                rf"\begin{{tabular}}{{{columns}}}",
                r"\toprule",
                _row(part.header, widths, columns),
                r"\midrule",
                *(_row(row, widths, columns) for row in part.rows[first : first + _ROWS]),
                r"\bottomrule",
                r"\end{tabular}",
                r"\end{table}",
            ]
            yield "\n".join(lines)
            caption = f"{table.title} (continued)"


def _row(cells: Sequence[str], widths: Sequence[int], columns: str) -> str:
    texts = []
    for cell, width, side in zip(cells, widths, columns, strict=True):
        lines = [_escaped(line) for line in textwrap.wrap(cell, width)]
        stacked = r"\\{}".join(lines)
        texts.append(rf"\shortstack[{side}]{{{stacked}}}" if lines[1:] else stacked)
    # After \\, LaTeX would take a leading [ or * for an option.
    return "{}" * texts[0].startswith(("[", "*")) + " & ".join(texts) + r" \\"


@lru_cache(maxsize=4096)  # Most cells of a table repeat.
def _escaped(text: str) -> str:
    return unicode_to_latex(
        printable(" ".join(text.split())), unknown_char_policy="unihex", unknown_char_warning=False
    )
