"""Noticing that training gives the network other inputs than its batches hold."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from gengap._compat import tree_leaves


def watch_inputs(network: nn.Module, batch: Any) -> RemovableHandle:
    """Warn if the first tensor of the network's next call is none of those in `batch`."""
    offered = [leaf.flatten().clone() for leaf in tree_leaves(batch) if isinstance(leaf, Tensor)]

    @torch.compiler.disable
    def compare(module: nn.Module, args: tuple[Any, ...]) -> None:
        handle.remove()
        if not (offered and args and isinstance(args[0], Tensor)):
            return
        seen = args[0].flatten()
        if not any(torch.equal(seen, tensor.to(seen)) for tensor in offered):
            warnings.warn(
                "training_step changes the inputs before the network sees them, but gengap "
                "measures the network on the batches as they are loaded. Move preprocessing into "
                "forward or on_after_batch_transfer, or give the callback the inputs to measure "
                "on as `data=`.",
                stacklevel=1,
            )

    handle = network.register_forward_pre_hook(compare)
    return handle
