"""Finding a model's layers by what it computes.

A layer is recognised when a measured parameter reaches a function such as `F.linear`, whatever
module calls it. There the parameter is cut from the graph and a tap is put in. A parameter that
is still in the graph afterwards was used in some other way, and is refused.
"""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from gengap.fisher._layers import ConvolutionCall, EmbeddingCall, LinearCall, NormCall, Site
from gengap.fisher._network import Network
from gengap.fisher._taps import Channel, LinearTap, Tap

Function = Callable[..., Any]
Arguments = dict[str, Any]

_CONVOLUTION = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_NORMS = (F.batch_norm, F.instance_norm, F.group_norm, F.layer_norm, F.rms_norm)


class Tracer(TorchFunctionMode):
    """While active, taps every layer that holds a measured parameter.

    Args:
        repeated: Embeddings whose lookup is common to all examples, such as one of positions.
            It is repeated for each of `batch_size` examples, to keep their gradients apart.
    """

    def __init__(self, network: Network, batch_size: int, repeated: Collection[Site]) -> None:
        super().__init__()
        self.channel = Channel()
        #: Masks that are true where an embedding or an attention layer was told of padding.
        self.padding: list[Tensor] = []
        self._network, self._batch_size, self._repeated = network, batch_size, repeated

    def __torch_function__(
        self, func: Function, types: Any, args: Sequence[Any] = (), kwargs: Arguments | None = None
    ) -> Any:
        kwargs = kwargs or {}
        _switch_off_checkpointing()
        if func not in _RULES:
            return func(*args, **kwargs)
        rule, names = _RULES[func]
        output = rule(self, func, dict(zip(names, args, strict=False), **kwargs))
        return func(*args, **kwargs) if output is None else output

    # Each rule returns the layer's output, or None to let the call run as it is.

    def _linear(self, func: Function, given: Arguments) -> Tensor | None:
        inputs, weight, bias = given["input"], given["weight"], given.get("bias")
        site = self._site("linear", weight, bias)
        if not site.parameters or weight.ndim != 2:
            return None
        return self._project(site, inputs, self._cut(weight), self._cut(bias))

    def _product(self, func: Function, given: Arguments) -> Tensor | None:
        """`x @ weight` and `addmm(bias, x, weight)`, as GPT-2 writes its linear layers."""
        inputs, weight = given.get("mat1"), given.get("mat2")
        bias = given.get("bias")
        site = self._site("transposed linear", weight, bias)
        plain = given.keys() <= {"bias", "mat1", "mat2"} and (bias is None or bias.ndim == 1)
        if not plain or inputs is None or site.weight is None or given["mat2"].ndim != 2:
            return None
        return self._project(site, inputs, self._cut(weight).T, self._cut(bias))

    def _convolution(self, func: Function, given: Arguments) -> Tensor | None:
        weight, bias = given["weight"], given.get("bias")
        site = self._site(f"convolution with groups={given.get('groups', 1)}", weight, bias)
        if not site.parameters:
            return None
        inputs = given["input"].to(weight.dtype)
        output = func(**given | {"input": inputs} | self._cut_all(given, "weight", "bias"))
        geometry = given.get("stride", 1), given.get("padding", 0), given.get("dilation", 1)
        call = ConvolutionCall(site, inputs, output, weight, *geometry)
        return Tap.apply(output, self.channel.anchor, self.channel, call)

    def _embedding(self, func: Function, given: Arguments) -> Tensor:
        tokens, weight, padding = given["input"], given["weight"], None
        site = self._site("embedding", weight, None)
        if site in self._repeated:
            shape = tokens.shape[1:] if tokens.ndim > 1 and len(tokens) == 1 else tokens.shape
            tokens = tokens.expand(self._batch_size, *shape)
        if given.get("padding_idx") is not None:
            padding = tokens == given["padding_idx"] % len(weight)
            self.padding.append(padding)
        output = func(**given | {"input": tokens, "weight": self._cut(weight)})
        if not site.parameters:
            return output
        call = EmbeddingCall(site, tokens, weight, padding)
        return Tap.apply(output, self.channel.anchor, self.channel, call)

    def _norm(self, func: Function, given: Arguments) -> Tensor | None:
        site = self._site("normalisation", given.get("weight"), given.get("bias"))
        if not site.parameters:
            return None
        affine = self._cut_all(given, "weight", "bias")
        normalised = func(**given | {"input": given["input"].detach()} | dict.fromkeys(affine))
        trailing_dims = len(given["normalized_shape"]) if "normalized_shape" in given else None
        call = NormCall(site, normalised, trailing_dims)
        return Tap.apply(func(**given | affine), self.channel.anchor, self.channel, call)

    def _attention(self, func: Function, given: Arguments) -> tuple[Tensor, Tensor | None]:
        """Project here, and leave the attention itself to torch with identity projections."""
        if (mask := given.get("key_padding_mask")) is not None:
            self.padding.append(mask if mask.dtype == torch.bool else mask < 0)
        packed, biases = given["in_proj_weight"], given["in_proj_bias"]
        identity = torch.eye(
            given["embed_dim_to_check"], dtype=given["query"].dtype, device=given["query"].device
        )
        inner: Arguments = {"use_separate_proj_weight": True, "in_proj_bias": None}
        inner |= {"out_proj_weight": identity, "out_proj_bias": None}
        for part, role in enumerate(("query", "key", "value")):
            name = f"{role[0]}_proj_weight"
            separate = given.get("use_separate_proj_weight", False)
            site = self._site("attention", given[name] if separate else packed, biases, part)
            weight = self._cut(given[name]) if separate else self._cut(packed).chunk(3)[part]
            bias = None if biases is None else self._cut(biases).chunk(3)[part]
            inner |= {role: self._project(site, given[role], weight, bias), name: identity}
        attended, attention_weights = func(**given | inner)
        weight, bias = given["out_proj_weight"], given["out_proj_bias"]
        site = self._site("linear", weight, bias)
        return self._project(site, attended, self._cut(weight), self._cut(bias)), attention_weights

    def _project(self, site: Site, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        inputs = inputs.to(weight.dtype)
        if not site.parameters:
            return F.linear(inputs, weight, bias)
        tap = self.channel.anchor, self.channel, LinearCall(site, inputs, len(weight))
        if weight.requires_grad or (bias is not None and bias.requires_grad):
            # Computed from other parameters, whose gradients must pass through it.
            return Tap.apply(F.linear(inputs, weight, bias), *tap)
        return LinearTap.apply(inputs, *tap, weight, bias)

    def _site(self, kind: str, weight: Any, bias: Any, part: int = 0) -> Site:
        names = self._network.names
        return Site(kind, names.get(id(weight)), names.get(id(bias)), part)

    def _cut(self, tensor: Any) -> Any:
        name = self._network.names.get(id(tensor))
        return tensor if name is None else self._network.parameters[name].detach()

    def _cut_all(self, given: Arguments, *names: str) -> Arguments:
        return {name: self._cut(given[name]) for name in names if name in given}


def _switch_off_checkpointing() -> None:
    """Make an enclosing `torch.utils.checkpoint` keep its activations after all.

    It would replay its part of the model without the tracer, and hand the backward pass the wrong
    tensors. Its hooks are swapped for plain ones, which it removes on its way out.
    """
    current = torch._C._autograd._top_saved_tensors_default_hooks(True)
    if current is not None and current[0] is not Tensor.detach:
        plain = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
        plain.__exit__()
        plain.__enter__()


def _signature(function: Function) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


_RULES: dict[Function, tuple[Callable[[Tracer, Function, Arguments], Any], tuple[str, ...]]] = {
    F.linear: (Tracer._linear, ("input", "weight", "bias")),
    torch.addmm: (Tracer._product, ("bias", "mat1", "mat2")),
    **dict.fromkeys(
        (torch.matmul, torch.mm, Tensor.matmul, Tensor.mm), (Tracer._product, ("mat1", "mat2"))
    ),
    **dict.fromkeys((F.conv1d, F.conv2d, F.conv3d), (Tracer._convolution, _CONVOLUTION)),
    F.embedding: (Tracer._embedding, _signature(F.embedding)),
    **{norm: (Tracer._norm, _signature(norm)) for norm in _NORMS},
    F.multi_head_attention_forward: (
        Tracer._attention,
        _signature(F.multi_head_attention_forward),
    ),
}
