"""Each example's own gradient for each direction, from the native backend's taps."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gengap._batches import Batch
from gengap.fisher.backends.native._backend import NativeBackend
from gengap.fisher.backends.native._forward_pass import ForwardPass
from gengap.fisher.backends.native._packing import Packing
from gengap.fisher.outputs import Directions
from gengap.fisher.rules import Call, ExampleBlock, ExampleCall, KroneckerCall

_VALUES_PER_SLICE = 2**22
# Example i's vector is scaled by exp(i · step). Rounding errors are far smaller than this step.
_STEP = 2e-3

#: A parameter's name, and the part of it: see `FactorKey`.
BlockKey = tuple[str, int]


@dataclass(frozen=True)
class Gradients:
    """The gradients of one block, each a matrix for each group: `left`ᵀ `right`.

    `left` is (gradients, groups, terms, rows) and `right` is (gradients, groups, terms, columns).
    A term is one token or pixel. The matrices are laid out as the parameter is stored.
    """

    left: Tensor
    right: Tensor

    def __getitem__(self, index: slice | Tensor) -> "Gradients":
        return Gradients(self.left[index], self.right[index])

    @property
    def size(self) -> int:
        """The number of values in one gradient."""
        return self.left.shape[1] * self.left.shape[3] * self.right.shape[3]

    @property
    def has_one_term(self) -> bool:
        return self.left.shape[2] == 1

    def matrices(self) -> Tensor:
        return self.left.mT @ self.right

    def slices(self) -> Iterator["Gradients"]:
        """A few gradients at a time, so that their matrices take little memory."""
        step = max(1, _VALUES_PER_SLICE // self.size)
        return (self[start : start + step] for start in range(0, len(self.left), step))


#: The gradients of one backward pass. Blocks that it does not reach are missing.
BlockGradients = dict[BlockKey, Gradients]
#: Takes those, and the factor by which their squares count.
Sink = Callable[[BlockGradients, float], None]


class GradientBackend(NativeBackend):
    """Sends the same directions as the native backend, and hands their gradients to a sink."""

    _adds_inputs = False
    _sink: Sink | None

    @classmethod
    def after(cls, backend: NativeBackend, sink: Sink | None = None) -> "GradientBackend":
        """A backend that treats each parameter as `backend` has found that it must be treated."""
        own = cls.__new__(cls)
        vars(own).update(vars(backend), _sink=sink)
        return own

    def along(self, batch: Batch, vectors: Tensor) -> Iterator[tuple[int, BlockGradients]]:
        """The gradient of each example's logits along its own one of the `vectors`.

        Yields:
            For one part of `batch` after the other, its size and its gradients.
        """
        if (forward := self._separating_pass(batch)) is not None:
            yield batch.size, self._sender(forward)(vectors.to(forward.outputs.logits))
            return
        for example in range(batch.size):
            yield from self.along(batch[example : example + 1], vectors[example : example + 1])

    def _add_gradients(
        self, forward: ForwardPass, directions: Directions, packing: Packing
    ) -> None:
        if not packing.passes:
            return
        assert self._sink is not None
        send = self._sender(forward)
        examples_per_direction = len(directions.counts) / max(1, int(directions.counts.sum()))
        for step in range(packing.passes):
            numbers = packing.first_directions + step
            found = send(directions.vectors(packing.examples, numbers, forward.outputs.logits))
            busy = (numbers < directions.counts[packing.examples]).nonzero()[:, 0]
            if found and len(busy):
                wanted = slice(None) if len(busy) == forward.size else busy
                self._sink({key: some[wanted] for key, some in found.items()}, directions.scale)
            self._advance(len(busy) * examples_per_direction)

    def _sender(self, forward: ForwardPass) -> Callable[[Tensor], BlockGradients]:
        """A function that sends one vector for each example backwards."""
        axes = self._layout.axes if self._layout is not None and forward.size > 1 else {}
        layers = {call: _Layer(call, rows) for call, rows in _rows_of_examples(forward).items()}

        def send(vectors: Tensor) -> BlockGradients:
            terms: dict[BlockKey, list[Gradients]] = defaultdict(list)

            def collect(gradients: dict[ExampleBlock, Tensor]) -> None:
                for block, rows in gradients.items():
                    left = rows.reshape(-1, 1, block.rows, block.columns).mT
                    right = torch.eye(block.columns).to(left).expand(len(left), 1, -1, -1)
                    terms[block.parameter, 0].append(Gradients(left, right))

            def receive(call: Call, gradient: Tensor) -> None:
                if isinstance(call, ExampleCall):
                    collect(call.example_gradients(gradient, axes.get(call.site)))
                elif isinstance(call, KroneckerCall):
                    for key, gradients in layers[call].gradients(gradient):
                        terms[key].append(gradients)

            collect(forward.send(vectors, receive, skips_zero_rows=False))
            return {key: _sum(some) for key, some in terms.items()}

        return send


class _Layer:
    """One call of a layer, with its rows sorted by example. See `_rows_of_examples` for `rows`."""

    def __init__(self, call: KroneckerCall, rows: Tensor) -> None:
        self._call, self._rows = call, rows
        self._inputs = self._by_example(call.input_rows()) if call.site.weight else None

    def gradients(self, gradient: Tensor) -> Iterator[tuple[BlockKey, Gradients]]:
        site, outputs = self._call.site, self._by_example(self._call.gradient_rows(gradient))
        if site.weight is not None and self._inputs is not None:
            sides = (self._inputs, outputs) if site.transposed else (outputs, self._inputs)
            yield (site.weight, site.part), Gradients(*sides)
        if site.bias is not None:
            total = outputs.sum(2, keepdim=True)
            yield (site.bias, site.part), Gradients(total, torch.ones_like(total[..., :1]))

    def _by_example(self, values: Tensor) -> Tensor:
        """From (groups, rows, k) to (examples, groups, terms, k), with zeros for missing terms."""
        picked = values[:, self._rows].masked_fill_(self._rows[..., None] < 0, 0)
        return picked.transpose(0, 1)


def _rows_of_examples(forward: ForwardPass) -> dict[KroneckerCall, Tensor]:
    """For each layer call, the numbers of each example's rows, filled up with −1.

    Models fold, transpose and gather their examples freely. So one vector is sent backwards twice,
    the second time with another scale for each example, and a row's growth tells whose it is.
    """
    logits = forward.outputs.logits
    vectors = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)).to(logits)
    vectors *= forward.outputs.measured[..., None]
    step = min(_STEP, 20 / forward.size)
    scales = (step * torch.arange(forward.size)).exp().to(logits)[:, None, None]
    sizes: dict[KroneckerCall, list[Tensor]] = defaultdict(list)

    def receive(call: Call, gradient: Tensor) -> None:
        if isinstance(call, KroneckerCall):
            sizes[call].append(call.gradient_rows(gradient).abs().sum((0, 2)))

    for probe in (vectors, vectors * scales)[: forward.size]:
        forward.send(probe, receive, skips_zero_rows=False)
    found = {}
    for call, both in sizes.items():
        live = both[0].nonzero()[:, 0]
        owners = (both[-1][live] / both[0][live]).log().div(step).round()
        owners, order = owners.clamp(0, forward.size - 1).long().sort(stable=True)
        counts = torch.bincount(owners, minlength=forward.size)
        places = torch.arange(len(live), device=live.device) - (counts.cumsum(0) - counts)[owners]
        rows = live.new_full((forward.size, max(1, int(counts.max()))), -1)
        found[call] = rows.index_put_((owners, places), live[order])
    return found


def _sum(parts: Sequence[Gradients]) -> Gradients:
    """A parameter that serves in several calls has the terms of them all."""
    if len(parts) == 1:
        return parts[0]
    return Gradients(torch.cat([p.left for p in parts], 2), torch.cat([p.right for p in parts], 2))
