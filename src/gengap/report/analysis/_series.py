"""The series that groups of seeds form along one setting."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from gengap.report.analysis._settings import FINGERPRINTS

if TYPE_CHECKING:
    from gengap.report.analysis._groups import Group


def swept_settings(groups: Sequence[Group]) -> list[str]:
    keys = groups[0].settings if groups else ()
    swept = [key for key in keys if len({group.settings[key] for group in groups}) > 1]
    # Other content under another name says nothing new.
    for fingerprint in FINGERPRINTS:
        if len(split_by(groups, others := [k for k in swept if k != fingerprint])) == len(groups):
            swept = others
    return swept


def split_by(groups: Iterable[Group], keys: Iterable[str]) -> list[list[Group]]:
    parts, keys = defaultdict(list), list(keys)
    for group in groups:
        parts[tuple(group.settings.get(key) for key in keys)].append(group)
    return list(parts.values())


def series_along(groups: Sequence[Group], key: str) -> list[list[Group]]:
    """The sets of two or more groups in which only `key` changes, with what follows from it."""
    tied = tied_to(groups, key)
    parts = split_by(groups, [other for other in swept_settings(groups) if other not in tied])
    return [part for part in parts if len(split_by(part, [key])) > 1]


def tied_to(groups: Sequence[Group], key: str) -> list[str]:
    """`key`, its copies by interpolation, and for `optimizer.name`, say, all of `optimizer`."""
    section, _, field = key.rpartition(".")

    def is_tied(other: str) -> bool:
        if all(group.settings[other] == group.settings[key] for group in groups):
            return True
        if field not in ("name", "_target_") or not other.startswith(f"{section}."):
            return False
        return len(split_by(groups, [key, other])) == len(split_by(groups, [key]))

    return [other for other in swept_settings(groups) if is_tied(other)]
