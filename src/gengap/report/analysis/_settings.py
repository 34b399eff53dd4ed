"""One spelling for each value of a setting, so that equivalent runs are averaged."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, get_args

import pandas as pd
import pydantic
from pydantic_core import to_jsonable_python

from gengap.runs.config import Role, RunConfig, roles_of, sections_of

_ONE_OR_SEVERAL = (
    *("callbacks.n", "callbacks.gamma", "callbacks.layers", "callbacks.exclude", "data.augment"),
)
_NO_AUGMENTATION = ("data.augment", "none")
#: Hashes of the data, and of the user's code and weights files.
FINGERPRINTS = ("data_fingerprint", "inputs")
#: In a run's `inputs`, `file:KEY` is the hash of the file that the setting KEY names.
FILE = "file:"


def is_setting(column: Any) -> bool:
    """Whether this column of `load_runs` is a setting other than the seed."""
    is_plain = column in RunConfig.model_fields and column != "seed"
    return is_plain or column in FINGERPRINTS or "." in str(column)


def decisive_keys(columns: Iterable[Any]) -> list[str]:
    """The settings among `columns` in which runs must agree to be averaged."""
    return [key for key in columns if is_setting(key) and Role.NOT_COMPARED not in roles_of(key)]


def as_cell(value: Any) -> Any:
    """Lists and mappings become JSON, and a missing value None."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, separators=(",", ":"), sort_keys=True, ensure_ascii=False)
    return None if pd.isna(value) else value


def with_defaults(
    config: Mapping[str, Any], section: type[pydantic.BaseModel] = RunConfig
) -> dict[str, Any]:
    """A stored config, with the settings that were added after it was written."""
    filled = dict(config)
    for key, (defaults, sections) in _fields(section).items():
        if key not in config:
            filled |= defaults
        elif isinstance(part := config[key], Mapping):
            named = [s for s in sections if part.get("name") in _names(s)]
            named += [s for s in sections if not _names(s)]
            filled[key] = with_defaults(part, named[0]) if named else part
    return filled


@cache
def _fields(section: type[pydantic.BaseModel]) -> dict[str, tuple[dict[str, Any], list[Any]]]:
    """For each field its default, if it has one, and the sections that it may hold."""
    return {
        key: (
            {}
            if field.is_required()
            else {key: to_jsonable_python(field.get_default(call_default_factory=True))},
            list(sections_of(field.annotation)),
        )
        for key, field in section.model_fields.items()
    }


@cache
def _names(section: type[pydantic.BaseModel]) -> tuple[Any, ...]:
    name = section.model_fields.get("name")
    return get_args(name.annotation) if name else ()


def canonical_settings(
    runs: Sequence[Mapping[str, Any]], keys: Sequence[str]
) -> list[dict[str, Any]]:
    """Each run's values of `keys`, in one spelling. Copies of a file get the same path."""
    spelt = [_canonicalize({key: as_cell(run.get(key)) for key in keys}, run) for run in runs]
    contents = [_contents(settings, run) for settings, run in zip(spelt, runs, strict=True)]
    paths = defaultdict(set)
    for settings, content in zip(spelt, contents, strict=True):
        for key, digest in content.items():
            paths[key, digest].add(settings[key])
    return [
        settings | {key: min(paths[key, digest]) for key, digest in content.items()}
        for settings, content in zip(spelt, contents, strict=True)
    ]


def listed(cell: Any) -> list[Any] | None:
    """The list that `as_cell` turned into this cell, or None if the cell holds no list."""
    try:
        return json.loads(cell) if isinstance(cell, str) and cell.startswith("[") else None
    except ValueError:
        return None


def inputs_of(run: Mapping[str, Any]) -> dict[str, str]:
    """The hashes of the user's code and files that a run rests on."""
    cell = run.get("inputs")
    return json.loads(cell) if isinstance(cell, str) and cell.startswith("{") else {}


def _canonicalize(settings: dict[str, Any], run: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in settings.items():
        items = listed(value)
        if key == "callbacks.measures" and items:
            # A measure given by name only adds a column. One given by `_target_` has arguments,
            # which change its value.
            items = [item for item in items if isinstance(item, dict)]
            settings[key] = as_cell(items)
        if (items == [] and not key.startswith("model.")) or (key, value) == _NO_AUGMENTATION:
            settings[key] = None
        elif (
            key in _ONE_OR_SEVERAL and items and len(items) == 1 and not isinstance(items[0], dict)
        ):
            settings[key] = as_cell(items[0])
        elif key == "model.width" and run.get("model.name", "mlp") == "mlp":
            if run.get("model.depth") == 0:
                settings[key] = None
            elif items and all(item == items[0] for item in items):
                settings[key] = as_cell(items[0])
        elif key == "inputs" and (inputs := inputs_of(run)):
            settings[key] = hashlib.sha256("".join(sorted(inputs.values())).encode()).hexdigest()
        elif key == "trainer.evaluate_every" and not _has_own_callbacks(run):
            settings[key] = None  # Only a user's callback, to stop early say, can act on it.
    return settings


def _has_own_callbacks(run: Mapping[str, Any]) -> bool:
    return any(run[key] is not None for key in run if str(key).startswith("trainer.callbacks."))


def _contents(settings: Mapping[str, Any], run: Mapping[str, Any]) -> dict[str, str]:
    """The hash of what each path among the settings leads to."""
    inputs, data = inputs_of(run), as_cell(run.get("data_fingerprint"))
    found = {}
    for key, value in settings.items():
        if not isinstance(value, str):
            continue
        if f"{FILE}{key}" in inputs:
            found[key] = inputs[f"{FILE}{key}"]
        elif data and (key == "data.root" or (key.startswith("data.") and value.startswith("/"))):
            found[key] = data
    return found
