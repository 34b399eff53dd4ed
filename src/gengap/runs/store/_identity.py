"""Which settings decide a run's result."""

from collections.abc import Mapping
from typing import Any

OWN_DATA = ("folder", "idx", "npz", "csv", "text", "custom")
_INCIDENTAL = (
    "output_dir",
    "plots",
    "fresh",
    "logger",
    "data.download",
    "data.workers",
    "data.stream",
    "trainer.checkpoint_every",
    "trainer.jobs_per_gpu",
    "trainer.stack",
    "trainer.in_process",
    "trainer.loggers",
)


def flatten(nested: Mapping[str, Any], separator: str = ".", prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, separator, f"{prefix}{key}{separator}")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def decisive_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config by dotted key, without what only says where and how the run is kept."""
    flat = flatten(config)
    # A standard data set may move, to each node's own disk say; its fingerprint is checked instead.
    if flat.get("data.name") not in OWN_DATA:
        flat.pop("data.root", None)
    return {
        key: value
        for key, value in flat.items()
        if not f"{key}.".startswith(tuple(f"{name}." for name in _INCIDENTAL))
    }
