"""Which runs hold the same network, so that none counts twice."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

from gengap.report.analysis._settings import canonical_settings, decisive_keys, listed
from gengap.runs.store import Record

_OWN_MEASURES = "callbacks.measures"
# These settings decide which certificate a run has, and change no trained network.
_CERTIFYING = ("stages", "pacbayes", "holdout", "bound")


@dataclass(frozen=True, eq=False)
class _Run:
    row: dict[str, Any]
    record: Record
    settings: dict[str, Any]

    def part(self, *sections: str) -> frozenset[tuple[str, Any]]:
        return frozenset(item for section in sections for item in self.sections.get(section, ()))

    @cached_property
    def sections(self) -> dict[str, list[tuple[str, Any]]]:
        """The settings that have a value, by the first word of their keys."""
        found = defaultdict(list)
        for key, value in self.settings.items():
            if value is not None:
                found[key.partition(".")[0]].append((key, value))
        return found

    @property
    def last_attempt(self) -> Mapping[str, Any]:
        return (self.record.provenance.get("attempts") or [{}])[-1]


def mark_networks(finished: Sequence[tuple[dict[str, Any], Record]]) -> None:
    """Give each row its `network`. A row that adds nothing to another becomes a `duplicate`."""
    rows = [row for row, _ in finished]
    keys = decisive_keys(dict.fromkeys(key for row in rows for key in row))
    canonical = canonical_settings(rows, keys)
    runs = [_Run(*pair, settings) for pair, settings in zip(finished, canonical, strict=True)]
    known: dict[Hashable, str] = {}
    networks = defaultdict(list)
    # Trained networks come first, and then those that were measured again.
    for run in sorted(runs, key=lambda run: "weights_from" in run.last_attempt):
        marks = list(_marks(run))
        run.row["network"] = next((known[mark] for mark in marks if mark in known), run.row["run"])
        known |= dict.fromkeys([*marks, _folder_mark(run, run.row["run"])], run.row["network"])
        networks[run.row["network"], run.part("name", *_CERTIFYING)].append(run)
    for same in networks.values():
        _keep_the_fullest(same)


def _marks(run: _Run) -> Iterator[Hashable]:
    """Keys for a run's network. Runs that share a key hold one network, on the same examples."""
    sections = run.sections.keys() - {"name", "callbacks"}
    if "train" in (listed(run.settings.get("stages")) or ()):
        sections -= set(_CERTIFYING)
    yield run.row["seed"], run.part(*sections)
    if weights := run.record.provenance.get("weights_sha256"):
        # The model's settings count, since some, such as a threshold, leave the weights alone.
        yield weights, run.part("task", "data", "data_fingerprint", "model")
    if source := run.last_attempt.get("weights_from"):
        yield _folder_mark(run, source)


def _folder_mark(run: _Run, folder: str) -> Hashable:
    return PurePath(folder).name, run.row["seed"], run.part("data", "data_fingerprint", "model")


def _keep_the_fullest(same: list[_Run]) -> None:
    """Of runs that hold one network, keep the latest for each way of measuring it."""

    def rank(run: _Run) -> tuple[bool, bool, str]:
        own = run.settings.get(_OWN_MEASURES) is not None
        return own, bool(run.part("callbacks")), run.last_attempt.get("started", "")

    kept: list[_Run] = []
    for run in sorted(same, key=rank, reverse=True):
        if (fuller := next((other for other in kept if _covers(other, run)), None)) is None:
            kept.append(run)
            continue
        run.row.update(
            {"status": "duplicate", "error": f"The same network as {fuller.row['run']}."}
        )
        # Equal settings on another machine or version need not have given equal weights.
        if all(fuller.row.get(k) == run.row.get(k) for k in run.record.task.columns):
            for metric, value in run.record.metrics.items():
                fuller.row.setdefault(metric, value)
    for run in kept:  # Measuring again on other devices does not change how it was trained.
        run.row.update({k: v for k, v in same[0].row.items() if k == "trainer.devices"})


def _covers(fuller: _Run, run: _Run) -> bool:
    """Whether `fuller` was measured in every way that `run` was."""
    ours, theirs = run.part("callbacks"), fuller.part("callbacks")
    return not ours or ours in (theirs, {item for item in theirs if item[0] != _OWN_MEASURES})
