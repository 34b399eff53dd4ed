"""The start network θ₀, and the checks that keep data out of it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gengap._errors import GengapError
from gengap._seeds import borrowed_streams, derive_seed
from gengap.pacbayes.proof._arithmetic import in_float32
from gengap.pacbayes.proof._batch_norm import STATISTICS, batch_norms
from gengap.pacbayes.proof._origins import Origin, OriginTracer
from gengap.pacbayes.proof._ownership import fixed_arrays, reads_stored_numbers

ModelFactory = Callable[[], nn.Module]

_CHECKED_EXAMPLES = 16
_FEW = 8  # So many constants make a formula. More may be fitted numbers, written one by one.
_TRAINED = (
    "For a trained model, use gengap.certify_holdout(model, unseen_examples). Weights that were "
    "trained on other data can join the prior through gengap.pacbayes.Pretrained."
)


@contextmanager
def seeded(seed: int, *purpose: str | int) -> Iterator[None]:
    """Seed the global random streams inside the block, and give the caller's back afterwards."""
    with in_float32(), borrowed_streams(derive_seed(seed, *purpose)):
        yield


def build_start(factory: ModelFactory, seed: int, purpose: str = "start") -> nn.Module:
    """Run the factory under a seed that is derived from `seed` and `purpose`.

    Raises:
        GengapError: If the factory is a finished model, trains, or returns no network whose
            parameters can all learn.
    """
    if isinstance(factory, nn.Module) or not callable(factory):
        raise GengapError(
            f"Got a {type(factory).__name__} in place of a model factory. A finished model may "
            "have seen the data. Pass a function that builds a new one, such as `lambda: Net()`. "
            + _TRAINED
        )

    def refuse_training(*_: object) -> None:
        raise GengapError(
            f"The model factory trains. Let it return an untrained network. {_TRAINED}"
        )

    had_cuda = torch.cuda.is_initialized()
    with seeded(seed, purpose), register_optimizer_step_pre_hook(refuse_training):
        network = factory()
    if torch.cuda.is_initialized() and not had_cuda:  # Only now can its streams be seeded.
        return build_start(factory, seed, purpose)
    if not isinstance(network, nn.Module):
        raise GengapError(f"The model factory returned {network!r}. Return an nn.Module.")
    if not list(network.parameters()):
        raise GengapError("The network has no parameters. Add a layer that can learn.")
    for name, weight in network.named_parameters():
        if nn.parameter.is_lazy(weight):
            raise GengapError(f"The parameter {name} is lazy. Give its layer an explicit size.")
        if weight.grad is not None:
            raise GengapError(
                f"The parameter {name} has a gradient, so it was trained. Let the factory build an "
                f"untrained network. {_TRAINED}"
            )
        if not weight.requires_grad:
            raise GengapError(
                f"The parameter {name} is frozen, as trained weights often are. Let it train, or, "
                "if it owes nothing to the data, make it a buffer named in data_free_buffers. "
                + _TRAINED
            )
    return network


def check_data_free(factory: ModelFactory, seed: int, data_free_buffers: Collection[str]) -> None:
    """Refuse a factory whose start weights hold numbers that may have been fitted.

    The factory runs under two seeds, while each weight is traced back to what it was computed
    from. It may come from torch's random stream and from formulas. An array from outside may enter
    only if it is a plain pattern, such as an identity matrix, or if the factory computed it without
    reading any stored numbers. That it changes with the seed shows nothing, since a fit may too.

    Args:
        factory: Builds the network.
        seed: The certificate's seed.
        data_free_buffers: The buffers that the user vouches for.

    Raises:
        GengapError: If a weight or a buffer may come from the data, or cannot be rebuilt.
    """
    repeated = build_start(factory, seed)
    check_buffers(repeated, data_free_buffers)
    starts = _traced_start(factory, seed, "start"), _traced_start(factory, seed, "another start")
    reads = cache(lambda: reads_stored_numbers(lambda: build_start(factory, seed)))
    for (name, again), (weight, origin), (reseeded, _) in zip(
        repeated.named_parameters(), *starts, strict=True
    ):
        if not torch.equal(weight, again):
            raise GengapError(
                f"The parameter {name} differs between two calls of the factory with one seed, so "
                "nobody could rebuild it. Draw the start weights from torch's default generator."
            )
        if not _is_formula(origin) and _ignores_seed(weight, reseeded):
            raise GengapError(
                f"The parameter {name} ignores the seed, so it may have been trained. Let the "
                "factory build a new network, load no weights, and set no seed of its own. "
                + _TRAINED
            )
        for array in origin.imports:
            if not _is_pattern(array.values) and (not array.is_converted or reads()):
                raise GengapError(
                    f"The parameter {name} is computed from an array of shape "
                    f"{tuple(array.values.shape)} that torch did not make, so it may have been "
                    "fitted. Load no weights, and draw or compute the start with torch inside the "
                    f"factory. {_TRAINED}"
                )


def _traced_start(factory: ModelFactory, seed: int, purpose: str) -> list[tuple[Tensor, Origin]]:
    with OriginTracer() as tracer:
        network = build_start(factory, seed, purpose)
    return [(weight.detach(), tracer.origin(weight)) for weight in network.parameters()]


def _is_formula(origin: Origin) -> bool:
    """Whether torch computed the values from a few constants, as for a sinusoidal table."""
    return not (origin.imports or origin.is_random) and len(origin.constants) <= _FEW


def _ignores_seed(weight: Tensor, reseeded: Tensor) -> bool:
    unmoved = weight[weight == reseeded]
    # Zeros, ones and a constant are usual starts. Among millions, a few agree by chance.
    return len(unmoved[(unmoved != 0) & (unmoved != 1)].unique()) > 1 + weight.numel() // 10_000


def _is_pattern(array: Tensor) -> bool:
    """Whether the array consists of 0, 1 and one other value, in runs of a few lengths."""
    values, lengths = array.detach().flatten().unique_consecutive(return_counts=True)
    others = values[(values != 0) & (values != 1)]
    return len(others.unique()) <= 1 and len(lengths.unique()) <= _FEW // 2


def check_buffers(network: nn.Module, data_free_buffers: Collection[str]) -> None:
    """Refuse buffers and array attributes that are not named in `data_free_buffers`.

    BatchNorm's statistics pass, since they are taken anew.
    """
    paths = batch_norms(network, data_free_buffers)
    replaced = {f"{path}.{name}".lstrip(".") for path in paths for name in STATISTICS}
    undeclared = sorted(fixed_arrays(network).keys() - set(data_free_buffers) - replaced)
    if undeclared:
        raise GengapError(
            f"The network holds buffers that may come from the data: {', '.join(undeclared)}. "
            "Remove them, or, if they owe nothing to the data, name them in data_free_buffers."
        )


def some_of(inputs: Tensor, count: int = _CHECKED_EXAMPLES) -> Tensor:
    """A few inputs from all parts of the data, for checking a network."""
    return inputs[:: max(1, len(inputs) // count)]


def rounding_limits(scores: Tensor) -> Tensor:
    """How far rounding may move each score in a matrix of them, with a row for each example."""
    scores = scores.nan_to_num(0, 0, 0)
    # A masked class may have a score such as −1e9, which must not set the others' tolerance.
    near = scores.where(scores >= scores.amax(dim=1, keepdim=True) - 100, 0)
    return 1e-3 * near.std(dim=0, correction=0).max() + 1e-5 * (near.abs().max() + scores.abs())


def check_independent_outputs(classify: Callable[[Tensor], Tensor], inputs: Tensor) -> int:
    """Refuse a network whose scores for an example depend on anything but that example.

    Returns the number of classes.
    """
    scores = classify(inputs)
    if not isinstance(scores, Tensor) or scores.ndim != 2 or scores.shape[1] < 2:
        found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        raise GengapError(
            f"The network returns {found}. Return scores as (batch, classes ≥ 2), or one logit."
        )
    # An odd row without an answer gets the largest loss, so it needs no check.
    is_lost = ~scores.isfinite().all(dim=1, keepdim=True)
    if is_lost.sum() > len(scores) // 50:
        raise GengapError("The network returns NaN or infinity. Check it and its inputs.")
    limits = rounding_limits(scores)

    def differs(batch: Tensor) -> bool:
        found, expected = classify(inputs[batch]), scores[batch]
        if found.shape != expected.shape:
            return True
        return not ((abs(found - expected) <= limits[batch]) | is_lost[batch]).all()

    everything = torch.arange(len(inputs))
    if differs(everything):
        raise GengapError(
            "The network's output changes from call to call in eval mode. Remove its own "
            "randomness or state, such as F.dropout without training=self.training."
        )
    if any(map(differs, (*everything.flip(0).chunk(2), *everything.split(1)))):
        raise GengapError(
            "The network's output for an example depends on other examples in the batch. Remove "
            "batch statistics and bare squeeze(), and let BatchNorm track its running statistics."
        )
    return scores.shape[1]
