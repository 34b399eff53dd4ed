"""A table of text, and its division into parts that fit a page."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

_LONGEST_LINE = 28  # characters; longer text is wrapped
_PADDING = 3


@dataclass(frozen=True)
class Table:
    """The first `text_columns` columns say what a row is about, and the rest hold numbers."""

    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1

    def widths(self) -> list[int]:
        """In characters, with headers and long text wrapped."""
        return [
            min(_LONGEST_LINE, max(1, *map(len, [*title.split(), *cells])))
            for title, *cells in zip(self.header, *self.rows, strict=True)
        ]

    def parts(self, width: int) -> list[Self]:
        """Tables of at most `width` characters, which each repeat the text columns."""
        widths, text = [w + _PADDING for w in self.widths()], list(range(self.text_columns))
        parts = [text.copy()]
        for column in range(self.text_columns, len(self.header)):
            if parts[-1] != text and sum(widths[c] for c in parts[-1]) + widths[column] > width:
                parts.append(text.copy())
            parts[-1].append(column)
        return [
            replace(
                self,
                header=[self.header[c] for c in part],
                rows=[[row[c] for c in part] for row in self.rows],
            )
            for part in parts
        ]
