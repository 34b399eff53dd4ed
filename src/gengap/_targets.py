"""Code that a config names by `_target_`: building it, and asking for trust first."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from gengap._errors import GengapError

TARGET = "_target_"
T = TypeVar("T")


def instantiate(
    spec: Mapping[str, Any], key: str, *args: Any, offered: Mapping[str, Any] | None = None
) -> Any:
    """Call `spec`'s target with `args` and the rest of `spec`, as Hydra does.

    Args:
        key: Where `spec` stands in the config, for messages.
        offered: Further arguments, each passed only if the target's signature names it.
    """
    from hydra.errors import InstantiationException
    from hydra.utils import instantiate as call

    target = locate(spec.get(TARGET), key)
    try:
        named = set(inspect.signature(target).parameters)
    except ValueError:  # Built-in functions have no signature.
        named = set()
    extra = {k: v for k, v in (offered or {}).items() if k in named and k not in spec}
    try:
        # As a partial, so that `args` and `extra` reach the target without passing through YAML.
        built = call({**spec, "_partial_": True}, _convert_="all")
        return built if spec.get("_partial_") else built(*args, **extra)
    except GengapError:
        raise
    except Exception as error:
        cause = (error.__cause__ or error) if isinstance(error, InstantiationException) else error
        raise GengapError(
            f"{key}: calling {spec[TARGET]} failed with {type(cause).__name__}: {cause}. Check its "
            f"arguments; a new one is written +{key}.NAME=VALUE."
        ) from error


def instantiate_as(
    kind: type[T],
    spec: Mapping[str, Any],
    key: str,
    *args: Any,
    offered: Mapping[str, Any] | None = None,
) -> T:
    """`instantiate`, for a target that must give a `kind`."""
    built = instantiate(spec, key, *args, offered=offered)
    if not isinstance(built, kind):
        raise GengapError(
            f"{key}: {spec[TARGET]} returns a {type(built).__name__}. Name one that returns a "
            f"{kind.__module__}.{kind.__name__}."
        )
    return built


def search_working_folder() -> str:
    """Let imports find the modules in the working folder, after the installed ones."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    return folder


def locate(name: Any, key: str) -> Any:
    """The class or function with this dotted name."""
    from hydra.utils import get_object

    if not isinstance(name, str) or not name:
        raise GengapError(f"{key} names no code. Set {key}.{TARGET}=module.name.")
    folder = search_working_folder()
    try:
        target = get_object(name)
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise GengapError(
            f"{key}: cannot import {name} ({type(cause).__name__}: {cause}). Write it as "
            f"module.name, for a module that is installed or lies in {folder}."
        ) from error
    if not callable(target):
        raise GengapError(f"{key}: {name} is a {type(target).__name__}. Name a class or function.")
    return target


def targets_in(config: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each `_target_` at any depth of `config`, after the key under which it stands."""
    if isinstance(config, Mapping) and TARGET in config:
        yield key, config[TARGET]
    if isinstance(config, Mapping | list | tuple):
        for part, value in config.items() if isinstance(config, Mapping) else enumerate(config):
            yield from targets_in(value, f"{key}.{part}".lstrip("."))


def require_trust(stored: Any, trust_code: bool) -> None:
    """Call this before building anything from a stored config."""
    if not trust_code and (names := sorted({str(name) for _, name in targets_in(stored)})):
        raise GengapError(
            f"This would import and run code that the stored run names: {', '.join(names)}. If you "
            "trust it, add --trust-code, or in Python trust_code=True."
        )
