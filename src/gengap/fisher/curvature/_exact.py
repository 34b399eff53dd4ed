"""The whole Fisher's eigenvalues from all its gradients, where a matrix of them is small enough.

With the gradients as the rows of J, the Fisher JᵀJ has the same eigenvalues as the Gram matrix JJᵀ,
apart from zeros. So it is enough that either the parameters or the gradients are few.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gengap.fisher._blocks import BlockKind, BlockSpectrum
from gengap.fisher._measurement import Measurement
from gengap.fisher._spectrum import Spectrum
from gengap.fisher._uncertainty import Stage
from gengap.fisher.backends.native import BlockGradients, BlockKey, Gradients
from gengap.fisher.kfac import Gram, KroneckerFactors, gram_eigenvalues

# The eigenvalues of a matrix with this side, and these multiplications, each take a minute or two.
_LARGEST_SIDE = 8192
_MOST_WORK = 1e13
# The matrix, one term of it, and the eigensolver's copy, all in float64.
_BYTES_PER_ENTRY = 24
_VALUES_PER_SLICE = 2**24


def exact_spectrum(measurement: Measurement, factors: KroneckerFactors) -> Spectrum | None:
    """The whole Fisher's spectrum after the pass that gave `factors`; None if it is too large."""
    about, room = factors.about, measurement.options.memory_limit_gb * 1e9
    sizes = {(block.parameter, block.part): block.size for block in factors.blocks}
    size, rows = sum(sizes.values()), round(about.directions_per_example * about.num_examples)
    if about.sampled_vectors and measurement.options.fisher == "mc":
        return None
    if about.sampled_vectors:
        rows = measurement.exact_directions * about.num_examples
    side = min(size, rows)
    if side > _LARGEST_SIDE or side**2 * _BYTES_PER_ENTRY > room:
        return None
    if size <= rows and rows * size**2 / 2 > _MOST_WORK:
        return None
    sums = (_Matrix if size <= rows else _GramMatrix)(measurement, sizes)
    fisher = "exact" if about.sampled_vectors else about.fisher
    measurement.choose.start("empirical" if fisher == "empirical" else "exact", 1)
    measurement.show_progress("Whole Fisher")
    stages = []
    for portion in measurement.examples.in_portions(2):
        measurement.add(portion, sums.add)
        if (values := sums.eigenvalues()) is None:
            return None
        if examples := measurement.tally().examples:
            values = np.pad(np.sort(values).clip(min=0)[-size:], (0, max(0, size - len(values))))
            block = BlockSpectrum("", values[None] / examples, np.ones((1, 1)), BlockKind.TRUE)
            stages.append(Stage(examples, about.draws, (block,)))
    *earlier, last = stages
    about = replace(about, fisher=fisher, sampled_vectors=0)
    return replace(about, _blocks=last.blocks, _stages=tuple(earlier))


class _Matrix:
    """JᵀJ."""

    def __init__(self, measurement: Measurement, sizes: Mapping[BlockKey, int]) -> None:
        self._ranks, self._sizes, size = measurement.ranks, sizes, sum(sizes.values())
        self._sum = Gram((1, size, size), measurement.network.device)

    def add(self, gradients: BlockGradients, scale: float) -> None:
        like = next(iter(gradients.values())).left
        columns = [
            gradients[key].matrices().flatten(1)
            if key in gradients
            else like.new_zeros(len(like), n)
            for key, n in self._sizes.items()
        ]
        self._sum.add_rows(torch.cat(columns, 1)[None], scale)

    def eigenvalues(self) -> np.ndarray | None:
        total = self._ranks.sum_in_place(self._sum.total().clone())
        return self._ranks.on_first(lambda: gram_eigenvalues(total)[0])


class _GramMatrix:
    """JJᵀ, from gradients that are kept in factored form."""

    def __init__(self, measurement: Measurement, sizes: Mapping[BlockKey, int]) -> None:
        self._ranks, self._sizes = measurement.ranks, sizes
        self._room = measurement.options.memory_limit_gb * 1e9 / 2 / self._ranks.count
        self._passes: list[tuple[BlockGradients, int, float]] = []

    def add(self, gradients: BlockGradients, scale: float) -> None:
        if self._room >= 0:
            kept = {key: _compact(some) for key, some in gradients.items()}
            self._room -= sum(some.left.nbytes + some.right.nbytes for some in kept.values())
            self._passes.append((kept, len(next(iter(kept.values())).left), scale))

    def eigenvalues(self) -> np.ndarray | None:
        if any(self._ranks.gather(lambda: self._room < 0)):
            return None
        passes = [one for ours in self._ranks.gather(lambda: self._passes) for one in ours]
        return self._ranks.on_first(lambda: self._solve(passes))

    def _solve(self, passes: Sequence[tuple[BlockGradients, int, float]]) -> np.ndarray | None:
        if not passes:
            return np.zeros(0)
        scales = torch.cat([torch.full((n,), x, dtype=torch.float64) for _, n, x in passes]).sqrt()
        places = torch.arange(len(scales)).split([count for _, count, _ in passes])
        blocks = [
            [
                (some[key], at)
                for (some, _, _), at in zip(passes, places, strict=True)
                if key in some
            ]
            for key in self._sizes
        ]
        costly = [parts[0][0].size for parts in blocks if any(not g.has_one_term for g, _ in parts)]
        if len(scales) ** 2 * sum(costly) > _MOST_WORK:
            return None
        total = scales.new_zeros(len(scales), len(scales))
        for parts in filter(None, blocks):
            gradients, at = zip(*parts, strict=True)
            products, at = _inner_products(gradients), torch.cat(at)
            if len(at) == len(total):
                total += products
            else:
                total[at[:, None], at] += products
        return gram_eigenvalues((total.mul_(scales).mul_(scales[:, None]))[None])[0]


def _compact(gradients: Gradients) -> Gradients:
    """A copy on the CPU. With many terms, the matrix itself is the smaller form."""
    left, right = gradients.left, gradients.right
    if left.shape[2] > right.shape[3]:
        left = gradients.matrices().mT
        right = torch.eye(right.shape[3], dtype=left.dtype).expand(*left.shape[:2], -1, -1)
        return Gradients(left.to("cpu", copy=True), right)
    return Gradients(left.to("cpu", copy=True), right.to("cpu", copy=True))


def _inner_products(parts: Sequence[Gradients]) -> Tensor:
    """Those of every pair of gradients, in float64."""
    _, groups, _, rows = parts[0].left.shape
    if groups == 1 and all(part.has_one_term for part in parts):
        # ⟨g aᵀ, g′ a′ᵀ⟩ = ⟨g, g′⟩ ⟨a, a′⟩, so no gradient has to be formed.
        left = torch.cat([part.left.flatten(1) for part in parts]).double()
        right = torch.cat([part.right.flatten(1) for part in parts]).double()
        return (left @ left.T).mul_(right @ right.T)
    count = sum(len(part.left) for part in parts)
    total = torch.zeros(count, count, dtype=torch.float64)
    step = max(1, _VALUES_PER_SLICE * rows // (count * parts[0].size))
    for start in range(0, rows, step):
        pieces = [(p.left[..., start : start + step].mT @ p.right).flatten(1) for p in parts]
        columns = torch.cat(pieces).double()
        total.addmm_(columns, columns.T)
    return total
