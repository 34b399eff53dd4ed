"""One tapped forward pass, through which any number of backward passes can be sent."""

import math
from collections.abc import Collection

import torch
from torch import Tensor

from gengap._batches import Batch
from gengap.fisher.model import Network, graph_nodes, uncovered
from gengap.fisher.outputs import Likelihood
from gengap.fisher.rules import RULES, Call, Interceptor, Receiver, Site


class ForwardPass:
    """The outputs of `batch`, and the layer calls that they depend on."""

    def __init__(
        self, network: Network, likelihood: Likelihood, batch: Batch, repeated: Collection[Site]
    ) -> None:
        with Interceptor(RULES, network, batch.size, repeated) as interceptor:
            output = network(batch)
        self.size = batch.size
        self.outputs = likelihood.read(output, batch)
        self.calls = _calls_behind(output, network)
        self._channel = interceptor.channel
        self._padding = [
            mask for mask in (*self.outputs.padding, *interceptor.padding) if mask.any()
        ]

    def send(self, vectors: Tensor, receiver: Receiver, sparse: bool = False) -> None:
        """Send `vectors` backwards; `receiver` gets each call with the gradient at its output."""
        if self.calls:
            self._channel.send(self.outputs.logits, vectors, receiver, sparse)

    def rows_reached(self, example: int | None = None) -> dict[Call, Tensor]:
        """For each call, the rows that the measured outputs (of one example, or all) depend on."""
        logits = self.outputs.logits
        vectors = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)).to(logits)
        vectors *= self.outputs.measured[..., None]
        if example is not None:
            vectors[torch.arange(self.size) != example] = 0
        reached: dict[Call, Tensor] = {}
        self.send(vectors, lambda call, gradient: reached.update({call: call.reached(gradient)}))
        return reached

    def rows_without_padding(self) -> dict[Call, Tensor]:
        """For each call that sees padding, a flat mask of its other rows.

        A row is padding if it is marked as such and no measured output depends on it. The first
        alone would drop a prompt that has no labels, the second alone a row of dead ReLUs.
        """
        masks = [[m.flatten(), m.transpose(0, min(1, m.ndim - 1)).flatten()] for m in self._padding]
        sizes = {mask.numel() for mask in self._padding}
        if not any(math.prod(call.grid) in sizes for call in self.calls):
            return {}
        kept = {}
        for call, reached in self.rows_reached().items():
            idle = ~reached.flatten()
            padding = torch.zeros_like(idle)
            for layouts in masks:
                if len(layouts[0]) == len(idle):
                    # The rows are batch-first or sequence-first, whichever agrees better.
                    padding |= max((idle & mask for mask in layouts), key=lambda m: int(m.sum()))
            if padding.any():
                kept[call] = ~padding
        return kept


def _calls_behind(output: Tensor, network: Network) -> list[Call]:
    """Walk the graph of `output` for its taps, and refuse parameters that bypass them."""
    if stray := network.parameters_behind(output):
        raise uncovered(
            stray,
            f"K-FAC has no rule for the way the model uses {', '.join(sorted(stray))}: not only "
            "as the weight or bias of a linear, convolution, embedding, normalisation or "
            "attention layer.",
            "For a small model, dense=True covers every parameter.",
        )
    calls = (getattr(node, "call", None) for node in graph_nodes(output))
    return [call for call in calls if isinstance(call, Call)]
