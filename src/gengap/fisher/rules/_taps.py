"""Autograd nodes that report the gradient at a layer's output and compute none for its weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gengap.fisher.kfac import matmul
from gengap.fisher.rules._calls import Call

Receiver = Callable[[Call, Tensor], None]


class Channel:
    """Connects the taps of one forward pass to whoever runs a backward pass through them."""

    def __init__(self) -> None:
        # Every tap takes this as an input, so asking for its gradient visits exactly the taps.
        self.anchor = torch.zeros((), requires_grad=True)
        self.receiver: Receiver | None = None
        self.skips_zero_rows = False

    def send(self, output: Tensor, vectors: Tensor, receiver: Receiver, sparse: bool) -> None:
        """Send `vectors` back from `output`. If `sparse`, linear layers leave out zero rows."""
        self.receiver, self.skips_zero_rows = receiver, sparse
        try:
            torch.autograd.grad(output, self.anchor, vectors, retain_graph=True, allow_unused=True)
        finally:
            self.receiver = None


class Tap(torch.autograd.Function):
    """The identity. It sees the layer's own output even if the model changes that in place."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, anchor: Tensor, channel: Channel, call: Call) -> Tensor:
        ctx.channel, ctx.call = channel, call
        return output.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        ctx.channel.receiver(ctx.call, gradient)
        return gradient, None, None, None


class LinearTap(torch.autograd.Function):
    """A linear layer with constant weights and a tap, which spends nothing on rows of zeros."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        anchor: Tensor,
        channel: Channel,
        call: Call,
        weight: Tensor,
        bias: Tensor | None,
    ) -> Tensor:
        ctx.channel, ctx.call, ctx.weight = channel, call, weight
        output = inputs.new_empty(*inputs.shape[:-1], len(weight))
        matmul(inputs.reshape(-1, inputs.shape[-1]), weight.T, output.view(-1, len(weight)))
        return output if bias is None else output.add_(bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        num_outputs, num_inputs = ctx.weight.shape
        rows, live = gradient.reshape(-1, num_outputs), None
        if ctx.channel.skips_zero_rows:
            live = ((rows.amax(1) != 0) | (rows.amin(1) != 0)).nonzero()[:, 0]
            rows = rows.index_select(0, live)
        ctx.channel.receiver(ctx.call, rows.view(gradient.shape) if live is None else rows)
        if not ctx.needs_input_grad[0]:
            return (None,) * 6
        result = rows.new_empty(len(rows), num_inputs)
        matmul(rows, ctx.weight, result)
        if live is not None:
            all_rows = result.new_zeros(gradient.numel() // num_outputs, num_inputs)
            result = all_rows.index_copy_(0, live, result)
        return result.view(*gradient.shape[:-1], num_inputs), *(None,) * 5
