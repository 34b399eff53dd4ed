"""How a batch goes into a model."""

import inspect
from typing import Any

from torch import Tensor, nn

from gengap._batches import Batch
from gengap._errors import GengapError

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def num_inputs(model: nn.Module) -> int | None:
    """How many positional arguments `forward` takes; None if it has optional ones."""
    signature = inspect.signature(model.forward).parameters.values()
    positional = [p for p in signature if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    if any(p.kind == p.VAR_POSITIONAL or p.default is not p.empty for p in positional):
        return None
    return len(positional)


def call_model(model: nn.Module, inputs: Any, targets: Tensor | None, decodes: bool) -> Any:
    """Call `model` on a batch's inputs, in the way that its `forward` takes them.

    Args:
        model: The user's model.
        inputs: A tensor, a tuple of arguments, or a dict.
        targets: A `forward` that takes the whole dict may look them up in it.
        decodes: Whether the model has a decoder, which may make its inputs from the targets.

    Raises:
        GengapError: If a dict's keys do not fit the arguments of `forward`.
    """
    args, kwargs = _spread(model, inputs)
    signature = inspect.signature(model.forward).parameters.values() if decodes or kwargs else ()
    if targets is not None:  # A model that computes its own loss may insist on them.
        required = (p.name for p in signature if p.default is p.empty and p.kind not in _VARIADIC)
        kwargs = {
            name: targets for name in required if kwargs and name in Batch.TARGET_KEYS
        } | kwargs
    has_own_inputs = kwargs.keys() & {"decoder_input_ids", "decoder_inputs_embeds"}
    if decodes and targets is not None and not has_own_inputs:
        if any(p.name == "labels" or p.kind == p.VAR_KEYWORD for p in signature):
            kwargs = kwargs | {"labels": targets}
    elif isinstance(inputs, dict) and len(args) + len(kwargs) == 1:
        # The signature does not tell whether a single argument is the dict or its tensor.
        ways = [lambda: model(_WholeBatch(inputs, targets)), lambda: model(*args, **kwargs)]
        first, second = ways if args else ways[::-1]
        try:
            return first()
        except (TypeError, AttributeError, LookupError):
            if args and args[0] is inputs:
                raise
            return second()
    return model(*args, **kwargs)


class _WholeBatch(dict[str, Any]):
    """A batch's dict, which still answers to the key that held its targets."""

    def __init__(self, inputs: dict[str, Any], targets: Tensor | None) -> None:
        super().__init__(inputs)
        self._targets = targets

    def __missing__(self, key: str) -> Tensor:
        if key in Batch.TARGET_KEYS and self._targets is not None:
            return self._targets
        raise KeyError(key)


def _spread(model: nn.Module, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Spread a tuple over `forward`'s arguments and a dict over its keywords, where they fit."""
    if isinstance(inputs, Tensor):
        return (inputs,), {}
    signature = inspect.signature(model.forward).parameters.values()
    named = [p.name for p in signature if p.kind not in _VARIADIC]
    kinds = {p.kind for p in signature}
    if not isinstance(inputs, dict):
        takes_one = len(named) == 1 and inspect.Parameter.VAR_POSITIONAL not in kinds
        return ((inputs,) if takes_one and len(inputs) > 1 else tuple(inputs)), {}
    tensors = [value for value in inputs.values() if isinstance(value, Tensor)]
    if named and not inputs.keys() & named:
        return (tensors[0] if len(tensors) == 1 else inputs,), {}
    if inspect.Parameter.VAR_KEYWORD in kinds:
        return (), inputs
    spare = [key for key in inputs if key not in named and isinstance(inputs[key], Tensor)]
    if spare and (unfilled := [name for name in named if name not in inputs]):
        raise GengapError(
            f"The batch holds {spare}, which forward() does not take, and lacks {unfilled}, which "
            "it does. Rename those keys or remove them."
        )
    return (), {key: value for key, value in inputs.items() if key in named}
