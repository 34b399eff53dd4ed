"""Noticing that training gives the network other inputs than gengap does when it measures.

A `training_step` may call the module, its `forward` or one of its parts. So the inputs are compared
at whichever of the modules on the way to the first layer the step enters first.
"""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from gengap._batches import Batch
from gengap._compat import tree_leaves

# Mixed precision moves values by less, and preprocessing by more.
_TOLERANCE = 0.01


class _ReachedFirstLayerError(Exception):
    pass


def watch_inputs(network: nn.Module, batch: Any) -> list[RemovableHandle]:
    """Hooks that warn if the next training step changes `batch` on its way into the network."""
    expected = _inputs_when_measuring(network, batch)

    @torch.compiler.disable
    def compare(module: nn.Module, args: Any, kwargs: Any) -> None:
        for hook in hooks:
            hook.remove()
        seen = _tensors((args, kwargs))[:1]
        if seen and not any(_agree(seen[0], tensor) for tensor in expected[module]):
            warnings.warn(
                "training_step changes the inputs before the network sees them, but gengap "
                "measures the network on the batches as they are loaded. Move preprocessing into "
                "forward or on_after_batch_transfer, or give the callback the inputs to measure "
                "on as `data=`.",
                stacklevel=1,
            )

    hooks = [module.register_forward_pre_hook(compare, with_kwargs=True) for module in expected]
    return hooks


def _inputs_when_measuring(network: nn.Module, batch: Any) -> dict[nn.Module, list[Tensor]]:
    """What each module with parameters gets, up to the first layer, which does not run."""
    inputs = {network: _tensors(batch)}

    @torch.compiler.disable
    def note(module: nn.Module, args: Any, kwargs: Any) -> None:
        inputs.setdefault(module, _tensors((args, kwargs)))
        if not any(_has_parameters(child) for child in module.children()):
            raise _ReachedFirstLayerError

    # Whatever else stops this call, measuring reports it in its own words.
    with ExitStack() as hooks, suppress(Exception), torch.no_grad():
        for module in filter(_has_parameters, network.modules()):
            hooks.enter_context(module.register_forward_pre_hook(note, with_kwargs=True))
        given = Batch.of(batch).copy().inputs
        if isinstance(given, dict):
            network(**given)
        else:
            network(*([given] if isinstance(given, Tensor) else given))
    return inputs


def _has_parameters(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _tensors(tree: Any) -> list[Tensor]:
    tree = dict(tree) if isinstance(tree, Mapping) else tree
    return [x.detach().flatten().clone() for x in tree_leaves(tree) if isinstance(x, Tensor)]


def _agree(seen: Tensor, expected: Tensor) -> bool:
    if seen.shape != expected.shape:
        return False
    if not seen.is_floating_point():
        return torch.equal(seen, expected.to(seen))
    expected = expected.to(seen.device, torch.float32)
    return bool((seen - expected).norm() <= _TOLERANCE * expected.norm())
