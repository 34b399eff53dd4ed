"""A network whose weights are θ = θ₀ + Bv (Li et al. 2018, arXiv:1804.08838)."""

import copy
from collections.abc import Callable, Collection
from contextlib import nullcontext
from itertools import takewhile
from typing import NamedTuple, TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call, vmap

from gengap._batches import allocate
from gengap._compat import FORWARD_HOOKS, ModuleWithHiddenParts, has_hooks
from gengap._onednn import fast_linear_layers
from gengap._progress import progress_bar
from gengap.losses import ERROR, Loss
from gengap.pacbayes.coding import Projector
from gengap.pacbayes.proof._arithmetic import cudnn
from gengap.pacbayes.proof._batch_norm import batch_norms, taking_statistics
from gengap.pacbayes.proof._pretrained import pretrained_parts
from gengap.pacbayes.proof._projectors import ContrastProjector, make_projector
from gengap.pacbayes.proof._start import ModelFactory, build_start

_ANY_LAYOUT = (nn.Conv2d, nn.MaxPool2d, nn.ReLU, nn.Flatten, nn.Linear)
_FRONT_END_BATCH = 64
_FEWEST_FOR_STATISTICS = 32


class _Parts(NamedTuple):
    network: nn.Module
    basis: nn.Module
    front_end: nn.Sequential
    body: nn.Module


class Subspace(ModuleWithHiddenParts):
    """Any network, trained in a random subspace: `Subspace(lambda: Net(), k=1000)`.

    The only parameter, and the whole state, is v, called `coordinates`. θ₀ and B are rebuilt from
    the seed. The network runs in float32 and in eval mode.

    Args:
        model_factory: Builds the network; it runs under `seed`.
        k: The subspace's dimension; None for all weights, with no projection.
        projector: `dense` is exactly orthonormal and takes D·k numbers; `kronecker` takes O(D + k).
        contrasts: Whether a linear map to C classes moves only in their C − 1 contrasts.
        loss: Says how the network's outputs are read. By default they are class scores.
        data_free_buffers: The buffers that keep their values. If given, all other BatchNorm
            layers take their statistics on `reserved`, which must be set before the network runs.

    Attributes:
        is_linear: Whether the class scores are a bare linear map of the features, with matrix v.
        rows: That matrix's number of rows, and otherwise 1.
        pins: Of the pretrained weights in the network.
        fine_tunes: Whether v changes pretrained weights, or the inputs that they get.
        batch_norms: The layers that take statistics.
        reserved: The features of the examples for that.
    """

    def __init__(
        self,
        model_factory: ModelFactory,
        k: int | None,
        *,
        projector: Projector = "kronecker",
        seed: int = 0,
        contrasts: bool = False,
        loss: Loss = ERROR,
        data_free_buffers: Collection[str] | None = None,
    ) -> None:
        super().__init__()
        self.loss = loss
        network = build_start(model_factory, seed).float().eval().requires_grad_(False)
        found = {} if data_free_buffers is None else batch_norms(network, data_free_buffers)
        self.batch_norms, self.reserved = list(found.values()), torch.empty(0)
        front_end, body = split_front_end(network, self.batch_norms)
        self.num_weights = sum(weight.numel() for weight in body.parameters())
        layers = list(body) if _is_plain_stack(body) else [body]
        self._channels_last = all(type(layer) in _ANY_LAYOUT for layer in layers)
        last = layers[-1]
        self.is_linear = (
            k is None and len(layers) == 1 and type(last) is nn.Linear and last.bias is None
        ) and (loss == ERROR and not has_hooks(last, FORWARD_HOOKS))
        self.rows = len(next(body.parameters())) if self.is_linear else 1
        if contrasts and self.rows > 1:
            basis: nn.Module = ContrastProjector(self.rows)
            k = self.num_weights - self.num_weights // self.rows
            self.rows -= 1
        else:
            basis = make_projector(projector, self.num_weights, k, seed)
        self.hidden_parts = self._parts = _Parts(network, basis, front_end, body)
        self.coordinates = nn.Parameter(torch.zeros(k or self.num_weights, dtype=torch.float32))
        self.pins = tuple(part.pin for part in pretrained_parts(network))
        self.fine_tunes = bool(pretrained_parts(body))
        self._places = _places(body)
        self._can_vmap = True
        inner = nn.ModuleList([body, *(part.fixed for part in pretrained_parts(body))])
        self._is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in inner.modules())
        self.to(self.start()[0].device)

    @property
    def device(self) -> torch.device:
        return self.coordinates.device

    def forward(self, inputs: Tensor) -> Tensor:
        return self.scores(self._parts.front_end(inputs), self.coordinates)

    @torch.no_grad()
    def features(self, inputs: Tensor) -> Tensor:
        """The output of the leading layers that have no parameters, which need run only once."""
        front_end = self._parts.front_end
        if not len(front_end):
            return inputs
        features = None
        with progress_bar("Features", len(inputs)) as advance, fast_linear_layers():
            for start in range(0, len(inputs), _FRONT_END_BATCH):
                batch = slice(start, start + _FRONT_END_BATCH)
                part = front_end(inputs[batch].to(self.device, copy=True))
                if features is None:
                    features = allocate((len(inputs), *part.shape[1:]), part.dtype, inputs.device)
                features[batch] = part
                advance(len(part))
        return inputs if features is None else features

    def start(self) -> list[Tensor]:
        """θ₀, one tensor for each parameter."""
        return list(self._parts.body.parameters())

    def project(self, coordinates: Tensor) -> Tensor:
        """Bv."""
        return self._parts.basis(coordinates)

    def weights(self, coordinates: Tensor, scales: Tensor | None = None) -> dict[str, Tensor]:
        """θ by parameter name, with Bv times one of the `scales` in each."""
        start = dict(self._parts.body.named_parameters())
        changes = self.project(coordinates).split([w.numel() for w in start.values()], dim=-1)
        factors = coordinates.new_ones(len(start)) if scales is None else scales
        return {
            name: torch.addcmul(weight, change.view(weight.shape), factor)
            for (name, weight), change, factor in zip(start.items(), changes, factors, strict=True)
        }

    @torch.no_grad()
    def network(self, coordinates: Tensor, scales: Tensor | None = None) -> nn.Module:
        """An ordinary copy of the network, at one v."""
        weights = self.weights(coordinates, scales)
        self._take_statistics(weights)
        network = copy.deepcopy(self._parts.network)
        for parameter, weight in zip(network.parameters(), weights.values(), strict=True):
            parameter.copy_(weight)
        return network.requires_grad_()

    def scores(self, features: Tensor, coordinates: Tensor, scales: Tensor | None = None) -> Tensor:
        """The class scores of a batch under one v."""
        if self._channels_last and features.ndim == 4:
            # Pooling is several times faster so, but a user's own `view` could not take it.
            features = features.to(memory_format=torch.channels_last, copy=True)
        weights = self.weights(coordinates, scales)
        self._take_statistics(weights)
        return self._run(features, weights)

    def training_scores(self, features: Tensor, v: Tensor, scales: Tensor | None = None) -> Tensor:
        """Like `scores`, but BatchNorm takes the batch's own statistics, which have a gradient."""
        if not self.batch_norms:
            return self.scores(features, v, scales)
        batch = features
        if (missing := _FEWEST_FOR_STATISTICS - len(features)) > 0:
            # The batch may have been cut to its longest text.
            filling = self.reserved[(slice(missing), *map(slice, features.shape[1:]))]
            batch = torch.cat([features, filling.to(self.device)])
        with taking_statistics(self.batch_norms):
            return self._run(batch, self.weights(v, scales))[: len(features)]

    def rows_to_scores(self, products: Tensor) -> Tensor:
        """For a linear map: what each row of v times an example adds to the class scores."""
        if isinstance(self._parts.basis, ContrastProjector):
            return products @ self._parts.basis.contrasts
        return F.pad(products, (1, 0)) if self.rows == 1 else products

    def example_scores(self, example: Tensor, weights: dict[str, Tensor]) -> Tensor:
        """The scores of one example. BatchNorm keeps the statistics of the last `scores`."""
        return self._run(example[None], weights)[0]

    def scores_for_each(self, features: Tensor, coordinates: Tensor, scales: Tensor) -> Tensor:
        """The class scores of each example under a v of its own."""
        return self.map_examples(
            lambda example, v: self.example_scores(example, self.weights(v, scales)),
            features,
            coordinates,
        )

    def map_examples(self, function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
        """Apply `function` to each example, all at once where the network allows it."""
        if self._can_vmap:
            try:
                return vmap(function)(*batches)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError:  # Recurrent layers and branches on values cannot be vectorised.
                self._can_vmap = False
        return torch.stack([function(*example) for example in zip(*batches, strict=True)])

    def bypasses_weights(self, features: Tensor) -> bool:
        """Whether the network reads θ₀ through a reference that `weights` cannot replace."""
        weights = {name: w.detach() for name, w in self.weights(self.coordinates).items()}
        self._parts.body.requires_grad_()
        try:
            with torch.enable_grad():
                return self._run(features, weights).requires_grad
        finally:
            self._parts.body.requires_grad_(False)

    def _take_statistics(self, weights: dict[str, Tensor]) -> None:
        if self.batch_norms:
            with torch.no_grad(), taking_statistics(self.batch_norms):
                self._run(self.reserved.to(self.device, copy=True), weights)

    def _run(self, features: Tensor, weights: dict[str, Tensor]) -> Tensor:
        placed = {place: weights[name] for place, name in self._places.items()}
        # cuDNN cannot run a recurrent layer backwards in eval mode.
        with cudnn("enabled", False) if self._is_recurrent else nullcontext():
            output = functional_call(self._parts.body, placed, features, tie_weights=False)
        return self.loss.logits(output, len(features))


def split_front_end(
    network: nn.Module, changing: Collection[nn.Module] = ()
) -> tuple[nn.Sequential, nn.Module]:
    """The leading layers that have no parameters and hold none of `changing`, and the rest."""

    def is_fixed(layer: nn.Module) -> bool:
        return not list(layer.parameters()) and set(layer.modules()).isdisjoint(changing)

    if not _is_plain_stack(network):
        return nn.Sequential(), network
    layers = list(network)
    count = len(list(takewhile(is_fixed, layers)))
    return nn.Sequential(*layers[:count]), nn.Sequential(*layers[count:])


def _places(network: nn.Module) -> dict[str, str]:
    """Each place that holds a parameter, with that parameter's first name.

    torch's own tying fails to restore a layer that appears twice.
    """
    names = {id(weight): name for name, weight in network.named_parameters()}
    return {
        place: names[id(weight)]
        for path, module in network.named_modules()
        for place, weight in module.named_parameters(path, recurse=False, remove_duplicate=False)
    }


def _is_plain_stack(network: nn.Module) -> TypeGuard[nn.Sequential]:
    return (
        getattr(network.forward, "__func__", None) is nn.Sequential.forward
        and not list(network.parameters(recurse=False))
        and not has_hooks(network, FORWARD_HOOKS)
    )
