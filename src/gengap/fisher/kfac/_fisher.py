"""From the running sums to the blocks of a model's Fisher."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from gengap._progress import progress_bar
from gengap._threads import GLOBAL_STATE
from gengap.fisher._blocks import BlockKind, BlockSpectrum
from gengap.fisher._spectrum import Spectrum
from gengap.fisher.kfac._factors import Factor, KroneckerBlock
from gengap.fisher.kfac._gram import Gram
from gengap.fisher.kfac._products import blas_threads
from gengap.fisher.kfac._sums import DENSE, EMBEDDING, FactorKey, FactorSums
from gengap.fisher.kfac._tied import TiedBlock

Block = KroneckerBlock | TiedBlock
_FactorOf = Callable[[tuple[FactorKey, ...]], Factor]


@dataclass(frozen=True, eq=False)
class KroneckerFactors:
    """A model's K-FAC Fisher. `blocks` follow the order of its measured parameters."""

    blocks: tuple[Block, ...]
    #: How the Fisher was measured: a spectrum that lacks its eigenvalues, unless they are
    #: extrapolated.
    about: Spectrum = field(repr=False)

    @classmethod
    def of(cls, sums: FactorSums, sizes: Mapping[str, int], about: Spectrum) -> "KroneckerFactors":
        """The blocks of the parameters in `sizes`: A averaged over rows, G over examples."""
        blocks = _blocks(sums, sizes, about.num_examples)
        skipped = tuple(name for name in sizes if name in sums.coverage.skipped)
        return cls(blocks, replace(about, skipped=skipped))

    @staticmethod
    def provisional_spectra(
        sums: FactorSums, sizes: Mapping[str, int], num_examples: int
    ) -> tuple[BlockSpectrum, ...]:
        """The spectra of sums that will grow. A parameter without sums so far is left out."""
        lenient = sums.empty_copy()
        lenient.sums, lenient.coverage.may_skip = sums.sums, True
        return _spectra(_blocks(lenient, sizes, num_examples), lambda size: None)

    def described(self, **changes: Any) -> "KroneckerFactors":
        """The same factors, with these attributes in their spectrum."""
        return replace(self, about=replace(self.about, **changes))

    def dense(self) -> Tensor:
        """The whole matrix, which takes 8d² bytes.

        Returns:
            A d×d tensor of float64, in the order of the flattened parameters.
        """
        return torch.block_diag(*(block.dense() for block in self.blocks))

    def spectrum(self) -> Spectrum:
        """The eigenvalues, from those of the factors.

        Returns:
            What `fisher_spectrum` returns for the same arguments. With an `accuracy`, these may be
            extrapolated from the examples that the factors hold to all.
        """
        if self.about.blocks:
            return self.about
        with progress_bar("Eigenvalues", sum(block.size for block in self.blocks)) as advance:
            return replace(self.about, _blocks=_spectra(self.blocks, advance))


def _spectra(
    blocks: Sequence[Block], advance: Callable[[float], None]
) -> tuple[BlockSpectrum, ...]:
    spectra: list[BlockSpectrum] = []
    with GLOBAL_STATE, blas_threads(take_over=True):
        for block in blocks:
            spectra += block.spectra if isinstance(block, TiedBlock) else [block.spectrum()]
            advance(block.size)
    return tuple(spectra)


def _blocks(sums: FactorSums, sizes: Mapping[str, int], num_examples: int) -> tuple[Block, ...]:
    unused = sums.coverage.settle_unreached(sizes)
    if DENSE in sums.sums:
        return (KroneckerBlock("", Factor(sums[DENSE], num_examples), kind=BlockKind.TRUE),)

    @cache  # A weight and its bias share their G, so that its eigenvalues are found once.
    def factor(keys: tuple[FactorKey, ...]) -> Factor:
        gram = sums.joined(keys)
        if keys[0].side == "outputs":
            return Factor(gram, num_examples)
        if keys[0].block == BlockKind.PARTIAL_TRACES:
            return Factor(gram, float(gram.diagonal().sum()) or 1)
        return Factor(gram, max(1, gram.num_rows))

    blocks: list[Block] = []
    for name, size in sizes.items():
        if name in unused:
            nothing = Factor(Gram((1, size), torch.device("cpu")), 1)
            blocks.append(KroneckerBlock(name, nothing, kind=BlockKind.UNUSED))
        elif name not in sums.coverage.skipped:
            own = _blocks_of(name, [key for key in sums.sums if name in key.parameters], factor)
            if (covered := sum(block.size for block in own)) == size:
                blocks += own
            else:
                cause = f"The model uses {covered} of the {size} values in {name}."
                sums.coverage.refuse([name], cause)
    return tuple(blocks)


def _blocks_of(name: str, uses: Sequence[FactorKey], factor: _FactorOf) -> list[Block]:
    def sides(keys: Sequence[FactorKey]) -> list[tuple[FactorKey, ...]]:
        return [tuple(key for key in keys if key.side == side) for side in ("inputs", "outputs")]

    lookups = [key for key in uses if key.kind == EMBEDDING]
    if lookups and (head := [key for key in uses if key.kind != EMBEDDING]):
        frequencies, embedding_outputs = map(factor, sides(lookups))
        head_inputs, head_outputs = map(factor, sides(head))
        return [TiedBlock(name, frequencies, embedding_outputs, head_outputs, head_inputs)]
    blocks: list[Block] = []
    for part in sorted({key.part for key in uses}):
        inputs, outputs = sides([key for key in uses if key.part == part])
        factors = factor(outputs), factor(inputs) if inputs else None
        kind = _kind(outputs[0], *factors)
        blocks.append(KroneckerBlock(name, *factors, outputs[0].transposed, kind, part))
    return blocks


def _kind(key: FactorKey, outputs: Factor, inputs: Factor | None) -> BlockKind:
    if inputs is None:
        whole = BlockKind.TRUE if key.block == BlockKind.TRUE else BlockKind.KFAC
        return BlockKind.DIAGONAL if outputs.is_diagonal else whole
    # An embedding's A is diagonal with no approximation.
    shortened = outputs.is_diagonal or (inputs.is_diagonal and key.kind != EMBEDDING)
    return BlockKind.DIAGONAL_FACTOR if shortened and key.block == BlockKind.KFAC else key.block
