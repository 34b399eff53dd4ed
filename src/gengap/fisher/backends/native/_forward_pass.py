"""One tapped forward pass, through which any number of backward passes can be sent."""

import math
from collections.abc import Collection, Set

import torch
from torch import Tensor

from gengap._batches import Batch
from gengap.fisher.backends.native._padding import padded_rows
from gengap.fisher.kfac import FactorKey
from gengap.fisher.model import Network, graph_nodes
from gengap.fisher.outputs import Likelihood
from gengap.fisher.rules import (
    RULES,
    Call,
    ExampleBlock,
    Interceptor,
    KroneckerCall,
    Receiver,
    Site,
    other_sources,
)


class ForwardPass:
    """The outputs of `batch`, and the layer calls that they depend on. See `Interceptor`."""

    def __init__(
        self,
        network: Network,
        likelihood: Likelihood,
        batch: Batch,
        repeated: Collection[Site],
        general: Set[str],
    ) -> None:
        with Interceptor(RULES, network, batch.size, repeated, general) as interceptor:
            output = network(batch)
        self.size = batch.size
        self.outputs = likelihood.read(output, batch)
        nodes = list(graph_nodes(output))
        self.calls = [node.call for node in nodes if isinstance(getattr(node, "call", None), Call)]
        names = network.parameters_behind(output, stop=lambda node: bool(other_sources(node)))
        names = names.union(*map(other_sources, nodes)) - network.coverage.skipped
        #: The parameters that bypass the taps. Autograd sums their gradients over the examples.
        self.untapped = {
            ExampleBlock.general(name, parameter.shape): parameter
            for name, parameter in network.parameters.items()
            if name in names
        }
        self._channel = interceptor.channel
        masks = [*self.outputs.padding, *interceptor.padding]
        if batch.size == 1:
            # An example's texts may share a position's row, which is padding if it is so in all.
            masks += [mask.flatten(0, -2).all(0) for mask in masks if mask.ndim > 1]
        self._padding = [mask for mask in masks if mask.any()]

    def factor_shapes(self) -> dict[FactorKey, tuple[int, ...]]:
        """The sums that this pass adds to."""
        shapes = [part.factor_shapes() for part in (*self.calls, *self.untapped)]
        return {key: shape for some in shapes for key, shape in some.items()}

    def send(self, vectors: Tensor, receiver: Receiver) -> dict[ExampleBlock, Tensor]:
        """Send `vectors` backwards, and return the gradients of the `untapped` parameters.

        `receiver` gets each call with the gradient at its output.
        """
        if not (self.calls or self.untapped):
            return {}
        self._channel.skips_zero_rows = True
        found = self._channel.send(
            self.outputs.logits, vectors, receiver, [*self.untapped.values()]
        )
        pairs = zip(self.untapped, found, strict=True)
        return {block: x.to_dense().reshape(1, -1) for block, x in pairs if x is not None}

    def rows_reached(self, example: int | None = None) -> dict[Call, Tensor]:
        """For each call, the rows that the measured outputs (of one example, or all) depend on."""
        logits = self.outputs.logits
        vectors = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)).to(logits)
        vectors *= self.outputs.measured[..., None]
        if example is not None:
            vectors[torch.arange(self.size) != example] = 0
        reached: dict[Call, Tensor] = {}

        def receive(call: Call, gradient: Tensor) -> None:
            reached[call] = call.reached(gradient)

        if self.calls:
            self._channel.skips_zero_rows = False
            self._channel.send(logits, vectors, receive, ())
        return reached

    def rows_without_padding(self) -> dict[Call, Tensor] | None:
        """For each call that sees padding, a flat mask of its other rows.

        A row is padding if it is marked as such and no measured output depends on it. The first
        alone would drop a prompt that has no labels, the second alone a row of dead ReLUs.
        None if that depends on the order of several examples' rows, and nothing tells the order.
        """
        sizes = {mask.numel() for mask in self._padding}
        if not any(math.prod(call.grid) in sizes for call in self.calls):
            return {}
        kept: dict[Call, Tensor] = {}
        for call, reached in self.rows_reached().items():
            if not isinstance(call, KroneckerCall):
                continue
            padding = torch.zeros_like(reached.flatten())
            for mask in self._padding:
                if mask.numel() == len(padding):
                    answers = padded_rows(mask, ~reached)
                    if len(answers) > 1 and self.size > 1:
                        return None
                    padding |= max(answers, key=lambda rows: int(rows.sum()))
            if padding.any():
                kept[call] = ~padding
        return kept
