"""Finding a model's layers by what it computes.

A layer is recognised when a measured parameter reaches a function such as `F.linear`, whatever
module calls it. There the parameter is cut from the graph and a tap is put in. A parameter that
is still in the graph afterwards was used in some other way, and is refused.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor
from torch.overrides import TorchFunctionMode

from gengap._compat import switch_off_checkpointing
from gengap.fisher.model import Network
from gengap.fisher.rules._calls import Call, Site
from gengap.fisher.rules._taps import Channel, Tap

Function = Callable[..., Any]
Arguments = dict[str, Any]


class Intercept(Protocol):
    def __call__(self, layers: "Interceptor", func: Function, given: Arguments) -> Any:
        """The output of `func(**given)` with a tap on it, or None to let the call run as it is."""


class LayerRule(NamedTuple):
    intercept: Intercept
    #: The function's positional arguments, where it is built in and has no signature.
    arguments: tuple[str, ...] = ()


Rules = Mapping[Any, LayerRule]


class Interceptor(TorchFunctionMode):
    """While active, hands each call of a function in `rules` to its rule.

    Args:
        repeated: Embeddings whose lookup is common to all examples, such as one of positions.
            It is repeated for each of `batch_size` examples, to keep their gradients apart.
    """

    def __init__(
        self,
        rules: Rules,
        network: Network,
        batch_size: int,
        repeated: Collection[Site],
    ) -> None:
        super().__init__()
        self.channel = Channel()
        #: Masks that are true where an embedding or an attention layer was told of padding.
        self.padding: list[Tensor] = []
        self.batch_size, self.repeated = batch_size, repeated
        self._rules, self._network = rules, network

    def __torch_function__(
        self, func: Function, types: Any, args: Sequence[Any] = (), kwargs: Arguments | None = None
    ) -> Any:
        kwargs = kwargs or {}
        switch_off_checkpointing()
        if (rule := self._rules.get(func)) is None:
            return func(*args, **kwargs)
        names = rule.arguments or inspect.signature(func).parameters
        output = rule.intercept(self, func, dict(zip(names, args, strict=False), **kwargs))
        return func(*args, **kwargs) if output is None else output

    def site(
        self, kind: str, weight: Any, bias: Any, part: int = 0, transposed: bool = False
    ) -> Site:
        names = self._network.names
        return Site(kind, names.get(id(weight)), names.get(id(bias)), part, transposed)

    def tap(self, output: Tensor, call: Call) -> Tensor:
        """`output`, such that `call` gets the gradient there in each backward pass."""
        return Tap.apply(output, self.channel.anchor, self.channel, call)

    def detach(self, tensor: Any) -> Any:
        """A measured parameter cut from the graph, and anything else as it is."""
        name = self._network.names.get(id(tensor))
        return tensor if name is None else self._network.parameters[name].detach()

    def detach_all(self, given: Arguments, *names: str) -> Arguments:
        return {name: self.detach(given[name]) for name in names if name in given}
