"""The Kronecker factors of a whole model, as running sums."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import torch

from gengap._errors import GengapError
from gengap.fisher.kfac._factors import Factor, KroneckerBlock
from gengap.fisher.kfac._gram import Gram
from gengap.fisher.model import uncovered

# A float64 total, and the float32 sum of recent batches.
_BYTES_PER_ENTRY = 12
# The gradients as they came, and twice in float64 while their products are formed.
_BYTES_PER_DENSE_ENTRY = 20


@dataclass(frozen=True, order=True)
class FactorKey:
    """Names one sum: the `inputs` factor A of a weight, or the `outputs` factor G of a layer.

    A weight's block is G ⊗ A. The block of a parameter without an A, such as a bias, is G alone.
    """

    side: str
    parameters: tuple[str, ...]
    #: The layer type. All uses of one parameter must agree in it.
    kind: str
    #: Which slice of the parameters: 0, 1 and 2 are the query, key and value of packed attention.
    part: int = 0
    #: Whether the weight is stored as (inputs, outputs), which makes its block A ⊗ G.
    transposed: bool = False


_DENSE = FactorKey("outputs", (), "dense")


class FactorSums:
    """Σ aaᵀ over a layer's input rows and Σ ggᵀ over the gradients at its output rows."""

    def __init__(self, device: torch.device, memory_limit_gb: float) -> None:
        self.sums: dict[FactorKey, Gram] = {}
        #: The parameters that the model's output was seen to depend on.
        self.reached: set[str] = set()
        self._device = device
        self._memory_limit_gb = memory_limit_gb

    def __getitem__(self, key: FactorKey) -> Gram:
        return self.sums[key]

    def reserve(self, shapes: Mapping[FactorKey, tuple[int, ...]]) -> None:
        """Start the sums that do not exist yet, unless they clash or would not fit in memory."""
        new = {key: Gram(shapes[key], self._device) for key in shapes if key not in self.sums}
        if new:
            self.sums |= new
            self.reached.update(name for key in new for name in key.parameters)
            self._check_kinds()
            self._check_memory()

    def reserve_dense(self, size: int, num_rows: int) -> Gram:
        """The one sum of a dense Fisher, unless `num_rows` gradients would not fit in memory."""
        needed = min(num_rows, size) * size * _BYTES_PER_DENSE_ENTRY / 1e9
        if needed > self._memory_limit_gb:
            raise GengapError(
                f"The dense Fisher of {size:,} parameters and {num_rows:,} or more gradients needs "
                f"{needed:.3g} GB, above memory_limit_gb={self._memory_limit_gb:g}. Use fewer "
                "examples or `layers`, raise the limit, or pass dense=False."
            )
        return self.sums.setdefault(_DENSE, Gram((1, size, size), self._device))

    def blocks(self, sizes: Mapping[str, int], num_examples: int) -> tuple[KroneckerBlock, ...]:
        """The blocks of the parameters in `sizes`: A averaged over rows, G over examples."""
        if unreached := sizes.keys() - self.reached:
            # Counting them as zero eigenvalues would inflate d unnoticed.
            raise uncovered(
                unreached,
                f"No gradient reaches {', '.join(sorted(unreached))} from the model's output: "
                "unused in eval mode on this data, detached, or run under no_grad.",
            )
        if _DENSE in self.sums:
            return (KroneckerBlock("", Factor(self.sums[_DENSE], num_examples)),)

        @cache  # A weight and its bias share their G, so that its eigenvalues are found once.
        def factor(keys: tuple[FactorKey, ...]) -> Factor:
            gram = self._joined(keys)
            return Factor(gram, max(1, gram.num_rows) if keys[0].side == "inputs" else num_examples)

        blocks = []
        for name, size in sizes.items():
            uses, covered = [key for key in self.sums if name in key.parameters], 0
            for part in sorted({key.part for key in uses}):
                outputs, inputs = (
                    tuple(key for key in uses if (key.side, key.part) == (side, part))
                    for side in ("outputs", "inputs")
                )
                sides = factor(outputs), factor(inputs) if inputs else None
                blocks.append(KroneckerBlock(name, *sides, outputs[0].transposed))
                covered += blocks[-1].size
            if covered != size:
                raise uncovered([name], f"The model uses {covered} of the {size} values in {name}.")
        return tuple(blocks)

    def _joined(self, keys: tuple[FactorKey, ...]) -> Gram:
        """One sum over all the layers that share a parameter."""
        if len(keys) == 1:
            return self.sums[keys[0]]
        joined = Gram(self.sums[keys[0]].shape, self._device)
        for key in keys:
            joined.add_sum(self.sums[key].total(), self.sums[key].num_rows)
        return joined

    def _check_kinds(self) -> None:
        kinds: dict[str, str] = {}
        for key in self.sums:
            for name in key.parameters:
                if kinds.setdefault(name, key.kind) != key.kind:
                    raise uncovered(
                        [name],
                        f"{name} is tied between layers of two kinds ({kinds[name]} and "
                        f"{key.kind}), so its block is no Kronecker product.",
                        "For a small model, dense=True covers it.",
                    )

    def _check_memory(self) -> None:
        def gigabytes(key: FactorKey) -> float:
            return math.prod(self.sums[key].shape) * _BYTES_PER_ENTRY / 1e9

        needed = sum(map(gigabytes, self.sums))
        if needed > self._memory_limit_gb:
            largest = max(self.sums, key=gigabytes)
            side = self.sums[largest].shape[1]
            names = {
                name
                for key in self.sums
                if largest.parameters[0] in key.parameters
                for name in key.parameters
            }
            raise uncovered(
                names,
                f"The Kronecker factors need {needed:.3g} GB, above memory_limit_gb="
                f"{self._memory_limit_gb:g}. The largest, for the {largest.side} of "
                f"{largest.parameters[0]}, is {side:,}×{side:,} ({gigabytes(largest):.3g} GB).",
                "Or raise memory_limit_gb.",
            )
