"""Finding numbers that a forward pass takes from outside its network."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gengap._compat import tree_leaves
from gengap._errors import GengapError
from gengap.pacbayes.proof._pretrained import pretrained_parts

Array = Tensor | np.ndarray


def fixed_arrays(network: nn.Module) -> dict[str, Array]:
    """Buffers, and tensors or arrays kept as plain attributes."""
    return dict(network.named_buffers()) | {
        f"{path}.{name}".lstrip("."): value
        for path, module in network.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, Array)
    }


def check_ownership(network: nn.Module, inputs: Tensor) -> None:
    """Refuse a network that uses a tensor from a global, a closure or a plain list.

    Such a tensor is no parameter, buffer or result of the pass, and is still there in a second
    pass. A constant that each pass makes anew is not.
    """
    owners = [network, *(part.fixed for part in pretrained_parts(network))]
    owned = [a for owner in owners for a in (*owner.parameters(), *fixed_arrays(owner).values())]
    first, second = (_strangers(network, inputs.clone(), owned) for _ in range(2))
    if uses := [use for address, (_, use) in first.items() if address in second]:
        raise GengapError(
            f"The forward pass uses numbers that the network does not own, and that may come from "
            f"the data: {'; '.join(uses[:3])}. Build every layer inside the factory, and keep "
            "lists of layers in an nn.ModuleList. Register a constant that owes nothing to the "
            "data as a buffer, and name it in data_free_buffers."
        )


def _strangers(
    network: nn.Module, inputs: Tensor, owned: Iterable[Array]
) -> dict[int, tuple[Array, str]]:
    with _Watcher([inputs, *owned]) as watcher:
        network(inputs)
    return watcher.strangers


class _Watcher(TorchFunctionMode):
    """Keeps each argument of unknown origin alive, so that nothing else can take its address."""

    def __init__(self, known: Iterable[Array]) -> None:
        super().__init__()
        self.known = set(map(_address, known))
        self.strangers: dict[int, tuple[Array, str]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        for array in _arrays((args, kwargs)):
            if (address := _address(array)) not in self.known:
                use = f"shape {tuple(array.shape)} in {getattr(func, '__name__', func)}"
                self.strangers.setdefault(address, (array, use))
        result = func(*args, **(kwargs or {}))
        self.known.update(map(_address, _arrays(result)))
        return result


def _arrays(nested: Any) -> list[Array]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Array) and all(leaf.shape)]


def _address(array: Array) -> int:
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    return array.untyped_storage().data_ptr() if array.layout == torch.strided else id(array)
