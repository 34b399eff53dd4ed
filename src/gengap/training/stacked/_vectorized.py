"""The step of any stacked network, by `vmap` and autograd."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.optim import Optimizer


class VectorizedStep:
    def __init__(self, model: nn.Module, weights: Sequence[Tensor], optimizer: Optimizer) -> None:
        names = (name for name, _ in model.named_parameters())
        self._weights = {name: w.requires_grad_() for name, w in zip(names, weights, strict=True)}
        self._model, self._optimizer = model, optimizer

    def train(self, inputs: Tensor, targets: Tensor) -> Tensor:
        logits = torch.vmap(self._forward)(self._weights, inputs)
        log_likelihoods = logits.log_softmax(dim=2).gather(2, targets.unsqueeze(2)).squeeze(2)
        self._optimizer.zero_grad()
        log_likelihoods.mean(dim=1).sum().neg().backward()
        self._optimizer.step()
        return log_likelihoods.detach()

    def logits(self, inputs: Tensor) -> Tensor:
        return torch.vmap(self._forward, in_dims=(0, None))(self._weights, inputs).mT

    def _forward(self, weights: dict[str, Tensor], inputs: Tensor) -> Tensor:
        return functional_call(self._model, weights, inputs)
