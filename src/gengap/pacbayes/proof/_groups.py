"""Rows that are not independent, such as one patient's. Their group counts as one example.

`groups` holds each row's group as a number, or is None if every row stands alone.
"""

from collections.abc import Hashable, Iterable, Mapping, Set
from datetime import date

import numpy as np
import torch
from torch import Tensor

from gengap._errors import GengapError

GroupNames = Iterable[Hashable]


def read_groups(names: GroupNames | None, rows: int) -> Tensor | None:
    """Number the groups in the order of their first rows, so that their names play no part."""
    if names is None:
        return None
    if isinstance(names, Mapping | Set):
        raise GengapError(f"groups is a {type(names).__name__}. Give a list, in the rows' order.")
    listed = names.tolist() if hasattr(names, "tolist") else list(names)
    if len(listed) != rows or not all(map(_is_name, listed)):
        raise GengapError(
            f"groups has {len(listed):,} entries for {rows:,} examples. Give every example one "
            "number, string or date that names its group, or a tuple of those, and leave none "
            "missing. Turn tensors into numbers with tolist()."
        )
    numbers: dict[Hashable, int] = {}
    return torch.tensor([numbers.setdefault(name, len(numbers)) for name in listed])


def count_groups(groups: Tensor | None, rows: int) -> int:
    """The number of independent examples among so many rows."""
    return rows if groups is None else len(groups.unique())


def whole_groups(is_marked: Tensor, groups: Tensor | None) -> Tensor:
    """Whether each row shares its group with a marked row."""
    return is_marked if groups is None else torch.isin(groups, groups[is_marked])


def group_means(values: Tensor, groups: Tensor | None, sizes: Tensor) -> Tensor:
    """The mean of each group's values, weighted by the loss's `sizes`, in float64."""
    if groups is None:
        return values.double()
    members = groups.unique(return_inverse=True)[1]
    return torch.bincount(members, values * sizes) / torch.bincount(members, sizes)


def row_weights(groups: Tensor | None, sizes: Tensor) -> Tensor:
    """Each row's weight in the mean over the groups' means."""
    if groups is None:
        return torch.full_like(sizes, 1 / len(sizes))
    members = groups.unique(return_inverse=True)[1]
    totals = torch.bincount(members, sizes)
    return sizes / (len(totals) * totals[members])


def split_rows(
    groups: Tensor | None, rows: int, size: int, generator: np.random.RandomState
) -> tuple[Tensor, Tensor]:
    """The rows of `size` random examples, and all other rows. No group is in both."""
    order = torch.from_numpy(generator.permutation(count_groups(groups, rows)))
    if groups is None:
        return order[:size], order[size:]
    is_first = torch.isin(groups, groups.unique()[order[:size]])
    return torch.where(is_first)[0], torch.where(~is_first)[0]


def _is_name(name: object) -> bool:
    if isinstance(name, tuple):
        return all(map(_is_name, name))
    # Equal tensors have different hashes, and NaN differs from itself. Either would split a group.
    return isinstance(name, str | bytes | int | float | date | np.generic) and name == name
