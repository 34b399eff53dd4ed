"""The Fisher spectrum of a model on a data set."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any

from torch import nn

from gengap._errors import GengapError
from gengap._seeds import derive_seed
from gengap.fisher._batches import Batch, regroup
from gengap.fisher._dense import DenseBackend
from gengap.fisher._directions import DirectionChooser
from gengap.fisher._distributed import Ranks
from gengap.fisher._factors import Factors
from gengap.fisher._isolation import measuring_conditions
from gengap.fisher._native import NativeBackend, is_wide_and_linear
from gengap.fisher._network import Network, borrow
from gengap.fisher._options import Options
from gengap.fisher._options import check_options as check_options
from gengap.fisher._products import blas_threads
from gengap.fisher._selection import select_parameters, unwrap
from gengap.fisher._sources import read_batches
from gengap.fisher._spectrum import Spectrum
from gengap.fisher._survey import Survey

# The likelihood is inferred from this many targets, however small the user's batches are.
_SURVEYED_EXAMPLES = 64


def fisher_spectrum(
    model: nn.Module,
    data: Any,
    fisher: str = "exact",
    backend: str = "auto",
    *,
    layers: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    likelihood: str = "auto",
    class_dim: int | None = None,
    ignore_index: int = -100,
    dense: bool = False,
    tolerance: float | None = None,
    draws: int = 1,
    seed: int = 0,
    batch_size: int | None = None,
    memory_limit_gb: float = 8.0,
    distributed: bool = False,
) -> Spectrum:
    """The eigenvalues of the K-FAC Fisher of `model`, in eval mode, averaged over `data`.

    Each weight has the block G ⊗ A, with A the mean of aaᵀ over the layer's input rows and G the
    mean over examples of Σ ggᵀ over the gradients at its output rows (K-FAC-expand). A bias is a
    block of its own. The model, its gradients and the global random streams are left as they were.

    Args:
        model: Returns logits, or an object with `.logits`, with the examples along dimension 0.
        data: A DataLoader, a Dataset, an iterable of batches, or one batch. A batch is
            `(inputs, targets)` or a dict with the targets under `labels`. It is read once.
        fisher: `exact` takes the expectation over the model's own labels, `mc` samples it without
            bias, and `empirical` uses the observed targets.
        backend: `native`, `backpack` (plain stacks only) or `auto`. They give the same numbers;
            `auto` takes `native`, which is faster and covers all that `backpack` does.
        layers: Names of the modules or parameters to measure, with wildcards. Default: all that
            are trainable.
        exclude: Names of those to leave out.
        likelihood: `categorical`, `bernoulli`, `gaussian` (unit variance), or `auto` to tell from
            the first targets.
        class_dim: The outputs' dimension of classes, where the targets' shape does not tell.
        ignore_index: The class target that marks padding.
        dense: Compute the true Fisher instead of K-FAC. For small models.
        tolerance: The fraction of the output Hessians' trace that `exact` may leave out, lightest
            directions first. With 0 it leaves out nothing. Default: 1e-6 from 20√d examples on,
            and less in proportion to the square of their number below that.
        draws: The directions that `mc` samples for each output position, on average.
        seed: Decides the sample of `mc`, and any randomness in the data.
        batch_size: The examples that run at once. Default: chosen from the model's size.
        memory_limit_gb: Factors that need more are refused before they are computed.
        distributed: Every rank of the default process group calls this with its own shard, which
            may be empty, and gets the spectrum of all shards together.

    Raises:
        GengapError: For bad input, and for a parameter that the backend cannot cover.
    """
    options = Options(
        fisher=fisher,
        backend=backend,
        seed=seed,
        distributed=distributed,
        likelihood=likelihood,
        class_dim=class_dim,
        ignore_index=ignore_index,
        tolerance=tolerance,
        draws=draws,
        dense=dense,
        batch_size=batch_size,
        memory_limit_gb=memory_limit_gb,
    )
    ranks = Ranks(distributed)
    selected = select_parameters(model, layers, exclude)
    device = next(iter(selected.values())).device
    factors = Factors(device, memory_limit_gb)

    def read_shard() -> _Tally | None:
        batches = read_batches(data, distributed)
        with borrow(unwrap(model), selected) as network, closing(batches):
            return _accumulate(network, batches, factors, options, ranks.rank)

    # All ranks share this seed, so that they shard a shuffling sampler alike.
    conditions = measuring_conditions(device, derive_seed(seed, "fisher", "data"))
    is_native = backend != "backpack" and not dense
    with conditions, blas_threads(take_over=is_native and is_wide_and_linear(model)):
        tally = _Tally.total(ranks.gather(read_shard))
        ranks.add_up(factors)
        sizes = {name: parameter.numel() for name, parameter in selected.items()}
        # One rank solves for all, which makes the result the same to the last bit.
        blocks = ranks.gather(lambda: () if ranks.rank else factors.blocks(sizes, tally.examples))[
            0
        ]
    if not sum(block.trace for block in blocks) > 0:
        raise GengapError(
            "The Fisher is zero: no measured parameter changes the model's predictions on this "
            "data, so it cannot be normalised. Look for weights or inputs that are all zero, dead "
            "ReLUs, or logits so large that every prediction is certain."
        )
    return Spectrum(
        blocks,
        num_examples=tally.examples,
        fisher=fisher,
        backend="native" if backend == "auto" else backend,
        likelihood=tally.likelihood,
        dense=dense,
        dropped_mass=tally.dropped_weight / tally.weight,
        directions_per_example=tally.directions / tally.examples,
    )


@dataclass(frozen=True)
class _Tally:
    likelihood: str
    examples: int
    directions: int
    weight: float
    dropped_weight: float

    @classmethod
    def total(cls, shards: Sequence["_Tally | None"]) -> "_Tally":
        tallies = [shard for shard in shards if shard is not None and shard.examples]
        if not tallies:
            raise GengapError(
                "The data holds no examples, or only padding. If it is an iterator, check that it "
                "has not been read already."
            )
        if len(likelihoods := {tally.likelihood for tally in tallies}) > 1:
            raise GengapError(
                f"The ranks' targets suggest different likelihoods ({sorted(likelihoods)}). Pass "
                "`likelihood`."
            )
        return cls(
            tallies[0].likelihood,
            sum(tally.examples for tally in tallies),
            sum(tally.directions for tally in tallies),
            math.fsum(tally.weight for tally in tallies),
            math.fsum(tally.dropped_weight for tally in tallies),
        )


def _accumulate(
    network: Network, batches: Iterator[Batch], factors: Factors, options: Options, rank: int
) -> _Tally | None:
    head: list[Batch] = []
    for batch in batches:
        head.append(batch if batch.size >= _SURVEYED_EXAMPLES else batch.copy())
        if sum(held.size for held in head) >= _SURVEYED_EXAMPLES:
            break
    if not head:
        return None
    survey = Survey.of(network, next(regroup(head, lambda _: _SURVEYED_EXAMPLES)), options)
    kind, seed = survey.likelihood.kind, derive_seed(options.seed, "fisher", "directions", rank)
    choose = DirectionChooser(options, kind, network.num_parameters, seed)
    backend = _backend_type(options)(network, survey, choose, factors)
    real = map(survey.likelihood.without_ignored_examples, chain(head, batches))
    examples = 0
    for batch in regroup((batch for batch in real if batch.size), survey.capacity):
        backend.add(batch)
        examples += batch.size
    return _Tally(kind, examples, choose.num_directions, choose.total_weight, choose.dropped_weight)


def _backend_type(options: Options) -> Any:
    if options.backend == "backpack":
        # Importing BackPACK takes seconds, which the other backends need not wait for.
        from gengap.fisher._backpack import BackpackBackend

        return BackpackBackend
    return DenseBackend if options.dense else NativeBackend
