"""Runs a model in eval mode on copies of its parameters."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from gengap._batches import Batch
from gengap._compat import tree_map_only
from gengap._errors import GengapError
from gengap.fisher.model._isolation import substituted, working_device, working_dtype
from gengap.fisher.model._selection import uncovered


@dataclass(frozen=True)
class Network:
    """A model in eval mode in which only the measured parameters require gradients."""

    model: nn.Module
    parameters: dict[str, Tensor]
    #: Parameter names by the `id` of the stand-in, and of the original, which a model may also
    #: keep in a plain attribute.
    names: dict[int, str]

    @property
    def device(self) -> torch.device:
        return next(iter(self.parameters.values())).device

    @property
    def dtype(self) -> torch.dtype:
        return next(iter(self.parameters.values())).dtype

    @property
    def num_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters.values())

    def __call__(self, batch: Batch) -> Tensor:
        """The model's output tensor for `batch`."""

        def copy(tensor: Tensor) -> Tensor:
            # A copy, since the model may work in place on what it is given.
            dtype = self.dtype if tensor.is_floating_point() else tensor.dtype
            return tensor.detach().to(self.device, dtype, copy=True)

        args, kwargs = _arguments(self.model, tree_map_only(Tensor, copy, batch.inputs))
        return _logits(self.model(*args, **kwargs))

    def parameters_behind(self, output: Tensor) -> set[str]:
        """The measured parameters that the autograd graph of `output` leads to."""
        leaves = (getattr(node, "variable", None) for node in graph_nodes(output))
        found = [(self.names[id(leaf)], leaf) for leaf in leaves if id(leaf) in self.names]
        if hidden := {name for name, leaf in found if leaf is not self.parameters[name]}:
            raise uncovered(
                hidden,
                f"The model reaches {', '.join(sorted(hidden))} through a plain attribute, such "
                "as a list, and not through the module that owns it.",
            )
        return {name for name, _ in found}


def graph_nodes(output: Tensor) -> Iterator[Any]:
    """Every node of the autograd graph of `output`, once."""
    pending, seen = [output.grad_fn], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending.extend(source for source, _ in node.next_functions)
            yield node


@contextmanager
def measured_network(model: nn.Module, selected: Mapping[str, Tensor]) -> Iterator[Network]:
    """Give `model` copies of its tensors, so that no gradient or update reaches the originals."""
    stand_ins = {
        id(tensor): tensor.detach().to(
            working_device(tensor.device), working_dtype(tensor), copy=True
        )
        for tensor in chain(model.parameters(), model.buffers())
    }
    parameters = {name: stand_ins[id(original)] for name, original in selected.items()}
    for name, parameter in parameters.items():
        if not parameter.is_floating_point() or not torch.isfinite(parameter).all():
            raise GengapError(
                f"{name} holds NaN, infinite or complex values. If training diverged, lower the "
                "learning rate or measure an earlier checkpoint."
            )
        parameter.requires_grad_()
    names = {id(tensor): name for name, tensor in chain(selected.items(), parameters.items())}
    with substituted(model, stand_ins):
        yield Network(model, parameters, names)


def _arguments(model: nn.Module, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Spread a tuple over `forward`'s arguments and a dict over its keywords, where they fit."""
    if isinstance(inputs, Tensor):
        return (inputs,), {}
    signature = inspect.signature(model.forward).parameters.values()
    named = [p.name for p in signature if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    kinds = {p.kind for p in signature}
    if not isinstance(inputs, dict):
        takes_one = len(named) == 1 and inspect.Parameter.VAR_POSITIONAL not in kinds
        return ((inputs,) if takes_one and len(inputs) > 1 else tuple(inputs)), {}
    tensors = [value for value in inputs.values() if isinstance(value, Tensor)]
    if named and not inputs.keys() & named:
        return (tensors[0] if len(tensors) == 1 and named[0] != "batch" else inputs,), {}
    if inspect.Parameter.VAR_KEYWORD in kinds:
        return (), inputs
    spare = [key for key in inputs if key not in named and isinstance(inputs[key], Tensor)]
    if spare and (unfilled := [name for name in named if name not in inputs]):
        raise GengapError(
            f"The batch holds {spare}, which forward() does not take, and lacks {unfilled}, which "
            "it does. Rename those keys or remove them."
        )
    return (), {key: value for key, value in inputs.items() if key in named}


def _logits(output: Any) -> Tensor:
    if isinstance(output, Mapping) and "logits" in output:
        output = output["logits"]
    elif hasattr(output, "logits"):
        output = output.logits
    elif isinstance(output, tuple | list) and len(output) == 1:
        output = output[0]
    if not isinstance(output, Tensor) or not output.is_floating_point():
        raise GengapError(
            f"The model returns a {getattr(output, 'dtype', type(output).__name__)}, not a tensor "
            "of logits or an object with `.logits`. Wrap it in a module that returns the logits."
        )
    return output
