"""The native backend: K-FAC on any model, with one forward pass and no weight gradients."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from gengap.fisher._batches import Batch
from gengap.fisher._directions import DirectionChooser, Directions
from gengap.fisher._factors import FactorKey, Factors
from gengap.fisher._layers import Call, KroneckerCall, LinearCall, NormCall, Site
from gengap.fisher._layout import Layout
from gengap.fisher._network import Network
from gengap.fisher._packing import Packing, repack
from gengap.fisher._perceptron import add_perceptron, is_perceptron
from gengap.fisher._survey import Survey, check_independent
from gengap.fisher._trace import Trace

# Linear layers skip rows of zeros, so only the activations between them work on an idle slot.
_IDLE_COST_OF_LINEAR_MODELS = 0.15
_WIDE_LAYER_SIZE = 256 * 256


def is_wide_and_linear(model: nn.Module) -> bool:
    """Whether nearly all the work will be the matrix products of linear layers on the CPU."""
    layers = [module for module in model.modules() if module._parameters]
    return all(isinstance(layer, nn.Linear) for layer in layers) and any(
        parameter.is_cpu and parameter.numel() >= _WIDE_LAYER_SIZE
        for parameter in model.parameters()
    )


class NativeBackend:
    """Adds batches to `factors`."""

    def __init__(
        self, network: Network, survey: Survey, choose: DirectionChooser, factors: Factors
    ) -> None:
        self._network, self._survey, self._choose, self._factors = network, survey, choose, factors
        self._layout: Layout | None = None

    def add(self, batch: Batch) -> None:
        if is_perceptron(self._network, batch):
            add_perceptron(self._network, batch, self._survey, self._choose, self._factors)
            return
        if (trace := self._separating_trace(batch)) is None:
            for example in range(batch.size):
                self.add(batch[example : example + 1])
            return
        directions = self._choose(trace.outputs)
        self._add_inputs(trace)
        counts, logits = directions.counts, trace.outputs.logits.detach()
        plain = all(isinstance(call, LinearCall) for call in trace.calls)
        packings = None
        if self._layout is not None and self._layout.complete and self._layout.separates(trace):
            idle_cost = _IDLE_COST_OF_LINEAR_MODELS if plain else 1.0
            packings = repack(counts, self._survey.capacity(batch), idle_cost)
        if packings is None:
            examples = torch.arange(batch.size, device=counts.device)
            as_it_is = Packing(examples, torch.zeros_like(examples), int(counts.max()))
            self._add_gradients(trace, directions, as_it_is)
            return
        del trace
        for packing in packings:
            self._add_repacked(batch, logits, directions, packing)

    def _trace(self, batch: Batch, repeated: Collection[Site]) -> Trace:
        trace = Trace(self._network, self._survey.likelihood, batch, repeated)
        shapes = [call.factor_shapes() for call in trace.calls]
        self._factors.reserve({key: shape for some in shapes for key, shape in some.items()})
        return trace

    def _separating_trace(self, batch: Batch) -> Trace | None:
        """The trace of `batch`, unless some layer would mix up the gradients of its examples."""
        if batch.size == 1:
            return self._trace(batch, ())
        self._layout = self._layout or Layout.probe(batch, self._trace)
        if not self._layout.complete:
            return None
        trace = self._trace(batch, self._layout.repeated)
        return trace if self._layout.separates(trace) else None

    def _add_inputs(self, trace: Trace) -> None:
        kept = trace.rows_without_padding()
        for call in trace.calls:
            if isinstance(call, KroneckerCall) and call.site.weight is not None:
                call.add_inputs(self._factors, kept.get(call))

    def _add_repacked(
        self, batch: Batch, logits: Tensor, directions: Directions, packing: Packing
    ) -> None:
        if (trace := self._separating_trace(batch[packing.examples])) is None:
            slots = zip(packing.examples.split(1), packing.first_turns.split(1), strict=True)
            for example, turn in slots:
                self._add_repacked(
                    batch, logits, directions, Packing(example, turn, packing.passes)
                )
            return
        check_independent(trace.outputs, logits[packing.examples])
        self._add_gradients(trace, directions, packing)

    def _add_gradients(self, trace: Trace, directions: Directions, packing: Packing) -> None:
        axes = self._layout.axes if self._layout is not None and trace.size > 1 else {}
        # A normalisation that is called twice has one gradient for each example: the sum.
        example_gradients: dict[FactorKey, Tensor] = {}

        def receive(call: Call, gradient: Tensor) -> None:
            if isinstance(call, KroneckerCall):
                call.add_gradient(self._factors, gradient, directions.scale)
            elif isinstance(call, NormCall):
                for key, rows in call.example_gradients(gradient, axes.get(call.site)).items():
                    example_gradients[key] = example_gradients.get(key, 0) + rows

        for step in range(packing.passes):
            turns = packing.first_turns + step
            vectors = directions.vectors(packing.examples, turns, trace.outputs.logits)
            busy = int((turns < directions.counts[packing.examples]).sum())
            # Several positions leave rows of zeros too: those after a token, under a causal mask.
            trace.send(vectors, receive, sparse=busy < 0.9 * trace.size or vectors.shape[1] > 1)
            while example_gradients:
                key, rows = example_gradients.popitem()
                self._factors[key].add_rows(rows[None], directions.scale)
