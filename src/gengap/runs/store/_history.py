"""`history.csv`: one row for each epoch of each stage."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gengap._errors import GengapError
from gengap._files import write_atomically

HISTORY_FILE = "history.csv"

Row = dict[str, Any]


def read_history(run_dir: Path) -> list[Row]:
    path = run_dir / HISTORY_FILE
    if not path.exists():
        return []
    try:
        return [
            {"stage": row.pop("stage")}
            | {key: json.loads(text) for key, text in row.items() if text}
            for row in csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
        ]
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise GengapError(
            f"{path} cannot be read ({error!r}). Restore it, or delete it to go on without the "
            "curves of the earlier epochs."
        ) from error


def write_history(run_dir: Path, rows: Sequence[Row]) -> None:
    text = io.StringIO()
    columns = dict.fromkeys(["stage", "epoch", *(key for row in rows for key in row)])
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({k: v if k == "stage" else json.dumps(v) for k, v in row.items()})
    write_atomically(run_dir / HISTORY_FILE, text.getvalue())
