"""`result.json`, the record of a run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic

from gengap import _limits as limits
from gengap._errors import GengapError
from gengap._files import stored_file, write_atomically
from gengap.runs.store._task_summary import TaskSummary

RECORD_FILE = "result.json"
# The version of the whole run folder: this record, the history, and the names of its files.
FORMAT = 1

Status = Literal["running", "finished", "interrupted", "failed"]
_Number = Annotated[int, pydantic.Field(gt=-(2**63), lt=2**63)] | pydantic.FiniteFloat


class _Attempt(pydantic.BaseModel):
    started: str = ""
    versions: dict[str, str] = {}
    git_commit: str | None = None
    user_commit: str | None = None
    weights_from: str | None = None


class _Provenance(_Attempt):
    attempts: list[_Attempt] = []
    seconds: dict[str, float] = {}
    project: str = ""
    data_fingerprint: str | None = None
    groups_fingerprint: str | None = None
    weights_sha256: str | None = None
    inputs: dict[str, str] = {}
    opened: dict[str, str] = {}
    imported: dict[str, str] = {}
    borrowed: dict[str, str] = {}


class _Measure(pydantic.BaseModel):
    label: str
    reason: str = ""


def _shaped_like(model: type[pydantic.BaseModel]) -> pydantic.AfterValidator:
    """Check the keys that readers rely on, and keep the plain dictionary with any others."""

    def check(value: dict[str, Any]) -> dict[str, Any]:
        model.model_validate(value, strict=True)
        return value

    return pydantic.AfterValidator(check)


class Record(pydantic.BaseModel):
    """The content of `result.json`. docs/runs.md describes its keys."""

    model_config = pydantic.ConfigDict(extra="allow")

    format: int = FORMAT
    status: Status
    error: str | None = None
    config: dict[str, Any]
    task: TaskSummary = TaskSummary()
    metrics: dict[str, _Number | None] = {}
    #: For `train` and `test`, the error on each of the classes that `data` names.
    class_errors: dict[str, list[float | None]] = {}
    effective_dimension: dict[str, Any] | None = None
    #: For each measure its `label`, and the `reason` where its metric is null.
    measures: dict[str, Annotated[dict[str, Any], _shaped_like(_Measure)]] = {}
    certificate: dict[str, Any] | None = None
    data: dict[str, Any] | None = None
    warnings: list[str] = []
    provenance: Annotated[dict[str, Any], _shaped_like(_Provenance)] = {}

    @property
    def has_first_rules(self) -> bool:
        """Whether a pretrained network is built as in release 0.2, which noted no `project`."""
        return bool(self.provenance.get("first_rules", "project" not in self.provenance))

    @classmethod
    def read(cls, run_dir: Path) -> Self:
        """Read the record in a run's folder.

        Raises:
            GengapError: If it is missing or damaged, or has a later format.
        """
        path = stored_file(run_dir, RECORD_FILE, limits.RECORD_BYTES)
        if not path.exists():
            raise GengapError(f"{run_dir} holds no {RECORD_FILE}. Name the folder of one run.")
        with explaining_damage(run_dir, OSError):
            stored = json.loads(path.read_bytes())
            if stored["format"] == FORMAT:
                return cls.model_validate(stored)
        raise GengapError(
            f"{path} has format {stored['format']!r}, and this gengap reads format {FORMAT}. "
            "Upgrade gengap."
        )

    def write(self, run_dir: Path) -> None:
        """Replace the record in a run's folder, atomically."""
        text = json.dumps(self.model_dump(), indent=2, allow_nan=False, ensure_ascii=False)
        # A file's name may hold bytes that are not UTF-8. JSON reads their escapes back.
        write_atomically(run_dir / RECORD_FILE, f"{text}\n".encode(errors="backslashreplace"))


@contextmanager
def explaining_damage(run_dir: Path, *more: type[Exception]) -> Iterator[None]:
    """Turn the errors that a missing or ill-typed entry of a record causes into a `GengapError`.

    Args:
        run_dir: The folder whose record is used within this block.
        *more: Further kinds of error that mean damage here.
    """
    kinds = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
    try:
        yield
    except GengapError:
        raise
    except kinds + more as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise GengapError(
            f"{run_dir / RECORD_FILE} cannot be read ({cause}). Restore it, or run again with "
            "fresh=true."
        ) from error
