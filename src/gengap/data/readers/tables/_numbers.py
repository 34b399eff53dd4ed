"""Numbers as they are written with a decimal point, or with a decimal comma."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from gengap.data.readers.tables._sheet import Sheet

_GROUPING = {".": ",' ’\xa0\u202f", ",": ".' ’\xa0\u202f"}
_NUMBER = {
    mark: re.compile(
        rf"[-+−]?(([1-9]\d{{0,2}}([{grouping}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][-+]?\d+)?"
    )
    for mark, grouping in _GROUPING.items()
}
_TO_PYTHON = {
    mark: str.maketrans(mark + "−", ".-", grouping) for mark, grouping in _GROUPING.items()
}


def parse_numbers(cells: pd.Series, mark: str) -> np.ndarray:
    """NaN stands where a cell is no number with this decimal mark."""
    codes, values = pd.factorize(cells)
    if mark == "." and re.fullmatch(r"[-+.\deE]*", "".join(values.tolist()), re.ASCII):
        with suppress(ValueError):  # The usual column, at a fraction of the cost.
            return values.to_numpy().astype(float)[codes]
    is_number, table = _NUMBER[mark].fullmatch, _TO_PYTHON[mark]
    return np.array([float(v.translate(table)) if is_number(v) else np.nan for v in values])[codes]


def decimal_mark(sheet: Sheet, columns: Sequence[str], fallback: str | None = None) -> str | None:
    """The mark that the cells prove, or else `fallback`. Cells such as 1,234 prove nothing."""
    if sheet.delimiter != ";" and not any("," in "".join(sheet.cells[c].tolist()) for c in columns):
        return "."
    proofs, unclear = {".": 0, ",": 0}, None
    for name in columns:
        cells = sheet.cells[name].drop_duplicates()
        point, comma = (parse_numbers(cells, mark) for mark in ".,")
        proofs["."] += int((~np.isnan(point) & np.isnan(comma)).sum())
        proofs[","] += int((np.isnan(point) & ~np.isnan(comma)).sum())
        either = cells[(point < comma) | (point > comma)]
        if sheet.delimiter != ";":  # Then 1.234 has its usual meaning.
            proofs["."] += sum("." in cell for cell in either)
            either = either[either.str.contains(",")]
        unclear = either.head(1) if unclear is None and len(either) else unclear
    if any(proofs.values()):
        return max(proofs, key=proofs.__getitem__)
    if unclear is not None and fallback is None:
        raise sheet.fault(
            unclear,
            "could be a fraction or thousands, and no other cell tells. "
            "Set data.decimal=point or data.decimal=comma.",
        )
    return fallback
