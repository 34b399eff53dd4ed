"""Reading a forward pass as a plain stack of layers, which is all that BackPACK can follow."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gengap._batches import Batch
from gengap._compat import all_children, own_parameters
from gengap._errors import GengapError
from gengap.fisher.model import Network, plain_name

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_OTHER_LAYERS = (nn.MaxPool2d, nn.ZeroPad2d, nn.LeakyReLU, nn.ReLU, nn.Sigmoid, nn.Tanh)
_FLATTEN = nn.Flatten()


@dataclass(frozen=True)
class Stack:
    """The layers from the first measured one to the output, and what goes in and comes out."""

    layers: tuple[nn.Module, ...]
    inputs: Tensor
    output: Tensor


def read_stack(network: Network, batch: Batch) -> Stack:
    """Run `batch`, and check in the autograd graph that each layer feeds the next and no more."""
    reader = _Reader(network)
    with ExitStack() as hooks:
        for module in reader.names:
            hooks.enter_context(module.register_forward_pre_hook(reader.before))
            hooks.enter_context(module.register_forward_hook(reader.after, prepend=True))
        output = network(batch)
    if reader.inputs is None or not reader.follows(output) or output.ndim != 2:
        raise _refusal("the step that makes the model's output, which must be (examples, logits)")
    return Stack(tuple(reader.layers), reader.inputs, output.detach())


class _Reader:
    def __init__(self, network: Network) -> None:
        self.names = {
            module: plain_name(name) or "the model"
            for name, module in network.model.named_modules()
            if own_parameters(module) or not all_children(module)
        }
        self.layers: list[nn.Module] = []
        self.inputs: Tensor | None = None
        self._parameter_names = network.names
        self._used: set[int] = set()
        self._running: nn.Module | None = None
        self._node: Any = None
        self._shape: tuple[int, ...] = ()

    def before(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        measured = {id(p) for p in own_parameters(module).values()} & self._parameter_names.keys()
        if not measured and not self.layers:
            return
        layer = f"{self.names[module]} ({type(module).__name__})"
        if len(args) != 1 or not _supported(module, args[0]) or "forward" in vars(module):
            raise _refusal(f"the layer {layer}")
        if measured & self._used:
            raise _refusal(f"the second use of the parameters of {layer}")
        self._used |= measured
        self._running = module
        if not self.layers and not args[0].requires_grad:
            self.inputs = args[0].clone()
        elif not self.follows(args[0]):
            raise _refusal(f"the function or branch before {layer}")
        if not isinstance(module, nn.Dropout | nn.Identity) and not (
            isinstance(module, nn.Flatten) and args[0].ndim == 2
        ):
            self.layers.append(module)

    def after(self, module: nn.Module, args: tuple[Any, ...], output: Tensor) -> None:
        if module is self._running:
            self._node, self._shape = output.grad_fn, tuple(output.shape)

    def follows(self, tensor: Tensor) -> bool:
        """Whether `tensor` is the last layer's output, perhaps flattened by a function."""
        node = tensor.grad_fn
        if node is None or node is self._node:
            return node is not None
        is_view = node.name() == "ViewBackward0" and node.next_functions[0][0] is self._node
        if not is_view or tensor.shape[:-1] != self._shape[:1]:
            return False
        if len(self._shape) > 2:
            self.layers.append(_FLATTEN)
        return True


def _supported(module: nn.Module, inputs: Tensor) -> bool:
    if type(module) is nn.Linear:
        return inputs.ndim == 2 and "weight" in own_parameters(module)
    if type(module) in CONVOLUTIONS and isinstance(module, CONVOLUTIONS):
        plain = module.groups == 1 and module.padding_mode == "zeros"
        explicit = not isinstance(module.padding, str) and "weight" in own_parameters(module)
        return plain and explicit and inputs.ndim == module.weight.ndim
    if type(module) is nn.AvgPool2d:
        plain = module.count_include_pad and not module.ceil_mode and not module.divisor_override
        return plain and inputs.dtype == torch.float32
    if type(module) is nn.Flatten:
        return (module.start_dim, module.end_dim) == (1, -1)
    return type(module) in (*_OTHER_LAYERS, nn.Dropout, nn.Identity)


def _refusal(what: str) -> GengapError:
    return GengapError(
        f"The BackPACK backend cannot follow {what}. It takes plain stacks of linear, "
        'convolution, pooling and activation modules. Pass backend="native" or "auto".'
    )
