"""Signs that a run's test set has had a say in its network, so that it is not held out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gengap._errors import GengapError
from gengap.runs.store import OWN_DATA, RECORD_FILE, Record

_REMEDY = "so it is not held out and can certify nothing."


def refuse_monitoring(config: Mapping[str, Any], whose: str = "A callback") -> None:
    """Raise a `GengapError` if a callback stops, selects or schedules by a test metric."""
    callbacks = config["trainer"].get("callbacks") or ()
    for spec in callbacks.values() if isinstance(callbacks, Mapping) else callbacks:
        if "test" in str(spec.get("monitor")):
            raise GengapError(
                f"{whose} monitors {spec['monitor']}. The test set then steers the training, "
                f"{_REMEDY} Monitor train_loss, or leave the stage holdout out."
            )


def refuse_seen_origin(record: Record) -> None:
    """Follow `weights` back through gengap's runs, and refuse any that may have seen the test set.

    Raises:
        GengapError: If such a run was steered by its test set, or split the same files differently.
    """
    ours, origin, visited = record.config["data"], record, set()
    while (weights := origin.config.get("weights")) and weights not in visited:
        visited.add(weights)
        # A checkpoint lies one folder deeper than the final weights.
        folder = next((p for p in Path(weights).parents[:2] if (p / RECORD_FILE).is_file()), None)
        try:
            origin = Record.read(folder or Path(weights))
        except GengapError:  # They come from elsewhere, and the certificate lists an assumption.
            return
        theirs = origin.config["data"]
        is_same = origin.provenance.get("data_fingerprint") == record.provenance["data_fingerprint"]
        tested = ours["name"] in OWN_DATA and (ours.get("test") or ours["root"])
        if is_same or (tested and _overlap(tested, theirs.get("test"))):
            refuse_monitoring(origin.config, f"weights come from {folder}, whose callback")
        elif tested and _overlap(tested, theirs["root"]):
            raise GengapError(
                f"weights come from {folder}, which read {theirs['root']} in another way. It may "
                f"have trained on this run's test set, {_REMEDY} Use its data settings."
            )


def _overlap(ours: str, theirs: str | None) -> bool:
    """Whether two paths of data are the same, or one is the folder that holds the other."""
    first, second = Path(ours), Path(theirs or "")
    return bool(theirs) and (first in (second, second.parent) or first.parent == second)
