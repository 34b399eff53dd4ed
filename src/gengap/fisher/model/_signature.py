"""How a batch goes into a model, and the logits come out."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from gengap._errors import GengapError
from gengap.fisher._options import LogitsPicker

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def num_inputs(model: nn.Module) -> int | None:
    """How many positional arguments `forward` takes; None if that is open."""
    signature = inspect.signature(model.forward).parameters.values()
    positional = [p for p in signature if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    if any(p.kind == p.VAR_POSITIONAL or p.default is not p.empty for p in positional):
        return None
    return len(positional)


def arguments(
    model: nn.Module, inputs: Any, labels: Tensor | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments for `forward`. A decoder that has no inputs makes them from `labels`."""
    args, kwargs = _spread(model, inputs)
    if labels is not None and not kwargs.keys() & {"decoder_input_ids", "decoder_inputs_embeds"}:
        signature = inspect.signature(model.forward).parameters.values()
        if any(p.name == "labels" or p.kind == p.VAR_KEYWORD for p in signature):
            return args, kwargs | {"labels": labels}
    return args, kwargs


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


def logits_in(output: Any, picker: LogitsPicker | None) -> Tensor:
    if picker is not None:
        output = _picked(output, picker)
    elif isinstance(output, Mapping) and "logits" in output:
        output = output["logits"]
    elif hasattr(output, "logits"):
        output = output.logits
    elif isinstance(output, tuple | list) and len(output) == 1:
        output = output[0]
    if not isinstance(output, Tensor) or not output.is_floating_point():
        raise GengapError(
            f"The model returns a {getattr(output, 'dtype', type(output).__name__)}, not a tensor "
            "of logits or an object with `.logits`. Say where they are: logits=0 for the first of "
            'a tuple, logits="name" for a key or attribute, or a function of the output.'
        )
    return output


def _picked(output: Any, picker: LogitsPicker) -> Any:
    if callable(picker):
        return picker(output)
    try:
        if isinstance(output, Tensor):
            raise TypeError("a tensor has no parts")
        if isinstance(picker, int) or isinstance(output, Mapping):
            return output[picker]
        return getattr(output, picker)
    except (LookupError, AttributeError, TypeError) as error:
        raise GengapError(
            f"logits={picker!r} names no part of the {type(output).__name__} that the model "
            "returns. Give an index, a key or an attribute of it, or leave the option out."
        ) from error
