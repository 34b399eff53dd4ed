"""Examples from a table of features, a column of texts, or a plain text file."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from gengap._errors import GengapError
from gengap.data._examples import DataSplits, Examples
from gengap.data.readers._texts import padded_bytes, read_passages
from gengap.data.readers.tables._cells import SUFFIXES, read_text
from gengap.data.readers.tables._features import encode_features
from gengap.data.readers.tables._sheet import Name, require_header
from gengap.data.readers.tables._table import Table, find_files
from gengap.data.readers.tables._targets import read_targets
from gengap.tasks import TargetKind


def load_table(
    root: str | Path,
    target: Name | Sequence[Name] | None,
    *,
    test: str | Path | None = None,
    header: bool = True,
    ignore: Sequence[Name] = (),
    categories: Sequence[Name] = (),
    keep: Sequence[Name] = (),
    group: Name | None = None,
    scale: bool = True,
    decimal: Literal["point", "comma"] | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    reserve: bool = False,
    target_kind: TargetKind = "class",
    reader_version: Literal[1, 2] = 2,
    new: str | Path | None = None,
) -> DataSplits:
    """Read a CSV, Excel or Parquet file whose columns are numbers, dates or categories.

    Args:
        root: The file, or a folder with train.csv and test.csv.
        target: The column or columns to predict, by name or by place, counting from 0.
        test: A file with the test set. Without one, a fifth of the rows is held out.
        header: Whether a row names the columns.
        ignore: Columns to leave out.
        categories: Columns in which each value is a category exactly as it is written.
        keep: Columns to use although they look like identifiers or free text.
        group: A column, such as the patient, whose rows are never split between two sets.
        scale: Give each column of numbers mean 0 and variance 1 on the training rows.
        decimal: The decimal mark, for a file whose cells do not show it.
        day_first: Whether 01/02/2024 is in February, for a column whose cells do not show it.
        encoding: That of a CSV file which is neither Unicode nor Windows-1252.
        reserve: Fit the encoding on a tenth of the training rows, and leave those out, so that it
            owes nothing to the examples. Certificates need this.
        target_kind: Whether to predict a `class`, `numbers` or a set of `labels`.
        reader_version: 1 gives the examples that gengap 0.2 did, for the runs that it stored.
        new: A file of rows to predict, which needs no targets. They become `new_inputs`, encoded as
            the examples are. Loading them as `test` instead would fit another encoding.

    Returns:
        The training and the test examples, with notes on what was filled in or left out.

    Raises:
        GengapError: If the file is unreadable or ambiguous, or its targets suit another task.
    """
    if target_kind == "text":
        raise GengapError("A language run reads a text file or a column of texts. Set data=text.")
    table = Table(is_literal=reader_version == 1)
    table.read(
        root,
        test,
        target if isinstance(target, str | int) else [*(target or ()), -1][0],
        header,
        encoding,
    )
    targets, groups = table.columns(target, "data.target"), table.columns(group, "data.group")
    forced, kept = table.columns(categories, "data.categories"), table.columns(keep, "data.keep")
    others = {*targets, *groups, *table.columns(ignore, "data.ignore")}
    names = [name for name in table.sheets[0] if name not in others]
    if header and targets:
        require_header(table.sheets[0], targets[0])
    table.select(list(dict.fromkeys([*names, *targets, *groups])))
    if len(names) > 1 and not table.is_literal:
        table.leave_out((table.cells[names] == "").all(axis=1).to_numpy(bool), "any feature")
    unforced = [name for name in names if name not in forced]
    y, classes = read_targets(
        table, targets, target_kind, bool({*targets} & {*forced}), decimal, unforced
    )
    train, held_out = table.split(groups)
    train, fitted = table.reserve(train) if reserve else (train, train)
    x = encode_features(table, names, fitted, forced, kept, scale, day_first)
    splits = table.splits(Examples.from_arrays(x, y), (train, held_out), classes, not reserve)
    if new is None:
        return splits
    # The new file is read beside the training file, so that their units and notations must agree.
    both = Table(table.is_literal)
    both.read(root, new, names[0], header, encoding)
    both.select(names)
    both.find_notation(unforced, decimal)
    places = both.cells.index.get_indexer(table.cells.index[fitted])
    encoded = encode_features(both, names, places, forced, kept, scale, day_first)
    if not np.array_equal(encoded[places], x[fitted]):
        raise GengapError(
            f"Beside {new}, the training file's columns are read in another way. Write its numbers "
            "and dates as that file does."
        )
    _warn_about(new, [note for note in both.notes if note not in table.notes])
    return replace(splits, new_inputs=torch.from_numpy(encoded[both.count :]))


def load_text(
    root: str | Path,
    target: Name | Sequence[Name] | None = None,
    text: Name | None = None,
    *,
    test: str | Path | None = None,
    header: bool = True,
    text_bytes: int | None = None,
    categories: Sequence[Name] = (),
    group: Name | None = None,
    decimal: Literal["point", "comma"] | None = None,
    encoding: str | None = None,
    target_kind: TargetKind = "class",
    reader_version: Literal[1, 2] = 2,
    new: str | Path | None = None,
) -> DataSplits:
    """Read texts as UTF-8 bytes, padded with zeros. The other arguments are `load_table`'s.

    Args:
        text: The column of texts. Without it, `root` is a plain text file, to be cut into passages.
        text_bytes: The length to which texts are padded or cut. By default they stay whole.
        target_kind: With `text`, each text is its own target, and the targets are zeros.

    Returns:
        The training and the test examples.

    Raises:
        GengapError: If the file is unreadable or ambiguous, or its targets suit another task.
    """
    table = Table(is_literal=reader_version == 1)
    if text is None:
        paths = find_files(root, test, table.notes)
        if target_kind != "text" or group is not None or paths[0].suffix.lower() in SUFFIXES:
            raise GengapError(
                "Say which column holds the texts: data.text=COLUMN. To model a plain text "
                "file, set task=language."
            )
        files = {path: read_text(path, encoding, table.notes) for path in paths}
        return read_passages(files, text_bytes, table.notes)
    table.read(
        root,
        test,
        target if isinstance(target, str) and isinstance(text, int) else text,
        header,
        encoding,
    )
    (name,), groups = table.columns(text, "data.text"), table.columns(group, "data.group")
    targets = table.columns(None if target_kind == "text" else target, "data.target")
    as_written = bool({*targets} & {*table.columns(categories, "data.categories")})
    if name in targets:
        raise GengapError(f"data.text and data.target are both {name!r}. Name two columns.")
    if header and targets:
        require_header(table.sheets[0], targets[0])
    table.select(list(dict.fromkeys([name, *targets, *groups])))
    table.leave_out((table.cells[name] == "").to_numpy(bool), "a text")
    classes: tuple[str, ...] = ()
    if target_kind == "text":
        y = np.zeros(len(table.cells), np.int64)
    else:
        y, classes = read_targets(table, targets, target_kind, as_written, decimal)
    # Models for labelled texts may rely on 512 bytes, which has always been their width.
    x = padded_bytes(table.cells[name], text_bytes, 1 if target_kind == "text" else 512)
    splits = table.splits(Examples.from_bytes(x, y, pixels=False), table.split(groups), classes)
    if new is None:
        return splits
    unseen = Table(table.is_literal)
    unseen.read(new, None, name, header, encoding)
    unseen.select([name])
    _warn_about(new, unseen.notes)
    rows = padded_bytes(unseen.cells[name], text_bytes, x.shape[1])
    return replace(splits, new_inputs=torch.from_numpy(rows))


def _warn_about(new: str | Path, notes: Sequence[str]) -> None:
    """Say what was changed in a file of new rows. Its unused columns change no prediction."""
    for note in notes:
        if not note.startswith("Not used"):
            warnings.warn(f"With {new}: {note}", stacklevel=3)
