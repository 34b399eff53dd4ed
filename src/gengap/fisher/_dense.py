"""The whole Fisher of a small model, from one gradient for each example and direction."""

import torch

from gengap.fisher._batches import Batch
from gengap.fisher._directions import DirectionChooser
from gengap.fisher._factors import Factors
from gengap.fisher._network import Network
from gengap.fisher._survey import Survey


class DenseBackend:
    """Adds batches to one block over all parameters. Any differentiable model will do."""

    def __init__(
        self, network: Network, survey: Survey, choose: DirectionChooser, factors: Factors
    ) -> None:
        self._network, self._likelihood, self._choose = network, survey.likelihood, choose
        self._factors = factors
        self._parameters = list(network.parameters.values())

    def add(self, batch: Batch) -> None:
        with torch.no_grad():
            directions = self._choose(self._likelihood.read(self._network(batch), batch))
        gram = self._factors.reserve_dense(
            self._network.num_parameters, self._choose.num_directions
        )
        for example, count in enumerate(directions.counts.tolist()):
            single = batch[example : example + 1]
            logits = self._likelihood.read(self._network(single), single).logits
            self._factors.reached |= self._network.parameters_behind(logits)
            for turn in range(count if logits.requires_grad else 0):
                slot = directions.counts.new_tensor([example, turn])
                vector = directions.vectors(slot[:1], slot[1:], logits)
                gradients = torch.autograd.grad(
                    logits, self._parameters, vector, retain_graph=True, materialize_grads=True
                )
                row = torch.cat([gradient.to_dense().flatten() for gradient in gradients])
                gram.add_rows(row[None, None], directions.scale)
