"""The code and the files that a config names. An edit to any of them makes another run.

Modules are found and read without being imported: a stored config must not run code, and the
process that names a run's folder goes on to fork its jobs.
"""

import ast
import functools
import hashlib
import importlib.util
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from gengap._errors import GengapError
from gengap._files import file_digest
from gengap._targets import TARGET, search_working_folder, targets_in
from gengap.runs.store._identity import flatten

# The source with which a module was imported, since later edits do not reach this process.
_imported: dict[str, bytes] = {}


def input_digests(config: Mapping[str, Any]) -> dict[str, str]:
    """SHA-256 by module for the user's code, and by key for `weights` and a model's own files."""
    search_working_folder()
    trainer = config["trainer"] | {"loggers": None}
    pending = [str(name) for _, name in targets_in({**config, "trainer": trainer})]
    digests = {}
    while pending:
        for spec in _own_modules(pending.pop()):
            if spec.name not in digests and spec.origin:
                if spec.name not in sys.modules or spec.name not in _imported:
                    _imported[spec.name] = Path(spec.origin).read_bytes()
                digests[spec.name] = hashlib.sha256(_imported[spec.name]).hexdigest()
                pending += _imported_names(_imported[spec.name], spec.parent or "")
    return dict(sorted(digests.items())) | _file_digests(config)


def _file_digests(config: Mapping[str, Any]) -> dict[str, str]:
    if (weights := config.get("weights")) and not Path(weights).is_file():
        raise GengapError(
            f"weights: there is no file {weights}. Name a safetensors file, a saved state_dict or "
            "a Lightning checkpoint."
        )
    arguments = config["model"] if TARGET in config["model"] else {}
    if config["model"]["name"] == "pretrained":  # A name that is no folder has no files.
        files = sorted(Path(config["model"]["backbone"]).glob("*"))
        arguments = {"backbone": {file.name: str(file) for file in files}}
    digests = {}
    for key, value in flatten({"weights": weights, "model": arguments}).items():
        with suppress(OSError, ValueError):  # Most texts are no paths, and some cannot be.
            if isinstance(value, str) and key != "model.name" and Path(value).is_file():
                digests[f"file:{key}"] = file_digest(Path(value))
    return digests


def _own_modules(dotted_name: str) -> Iterator[ModuleSpec]:
    """The user's modules that importing `dotted_name` runs, from the outermost package inwards."""
    top, *parts = dotted_name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return
    if spec is None or not _is_own(spec):
        return
    while spec is not None:
        yield spec
        places = spec.submodule_search_locations
        if not (parts and places):
            return
        # By its last name alone, since a namespace package would look for its imported parent.
        name = f"{spec.name}.{(part := parts.pop(0))}"
        spec = PathFinder.find_spec(part, list(places))
        if spec is not None:
            inner = spec.submodule_search_locations
            spec = ModuleSpec(name, None, origin=spec.origin)
            spec.submodule_search_locations = inner and [str(Path(p, part)) for p in places]


def _is_own(package: ModuleSpec) -> bool:
    """Whether it is the user's work: not installed, or installed from a folder or from git."""
    top = package.name.partition(".")[0]
    if top == "gengap" or top in sys.stdlib_module_names:
        return False
    place = package.origin or next(iter(package.submodule_search_locations or ()), "")
    is_installed = {"site-packages", "dist-packages"} & set(Path(place).parts)
    return not is_installed or top in _installed_from_source()


@functools.cache
def _installed_from_source() -> set[str]:
    names = set()
    for distribution in metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.keys() & {"dir_info", "vcs_info"}:
            names |= {file.parts[0].removesuffix(".py") for file in distribution.files or ()}
    return names


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    # A compiled module has no source, and importing reports one that does not parse.
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level <= bool(package) + package.count(
                "."
            ):
                module = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                yield from (f"{module}.{alias.name}" for alias in node.names)


def edited_inputs(provenance: Mapping[str, Any], digests: Mapping[str, str]) -> list[str]:
    """Those of `digests` that a stored run had too, with other content."""
    stored = provenance.get("inputs", {})
    return [name for name, digest in digests.items() if stored.get(name, digest) != digest]


def imported_digests() -> dict[str, str]:
    """SHA-256 by path, for the user's modules in this process.

    Some show only at run time, such as those behind `importlib` or a changed `sys.path`.
    """
    digests = {}
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if name != "__main__" and spec and spec.has_location and _is_own(spec):
            with suppress(OSError):
                digests[spec.origin] = file_digest(Path(spec.origin))
    return digests


def edited_imports(provenance: Mapping[str, Any]) -> list[str]:
    """The files among a run's `imported_digests` that have other content now."""
    noted = {Path(path): digest for path, digest in provenance.get("imported", {}).items()}
    return [str(path) for path in noted if path.is_file() and file_digest(path) != noted[path]]
