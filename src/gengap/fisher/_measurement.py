"""One measurement in progress: the network, the examples and the running sums, on all ranks."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from gengap._batches import Batch, Shard, count_examples, regroup
from gengap._errors import GengapError
from gengap._progress import progress_bar
from gengap._seeds import derive_seed
from gengap.fisher._distributed import Ranks
from gengap.fisher._examples import Examples
from gengap.fisher._options import Options
from gengap.fisher._spectrum import Spectrum
from gengap.fisher._uncertainty import Stage
from gengap.fisher.backends import Backend, DenseBackend, DryRun
from gengap.fisher.backends.native import GradientBackend, NativeBackend, Sink, is_wide_and_linear
from gengap.fisher.kfac import FactorSums, KroneckerFactors, blas_threads
from gengap.fisher.model import (
    Network,
    measured_network,
    measuring_conditions,
    num_inputs,
    unwrap,
    working_device,
)
from gengap.fisher.outputs import DirectionChooser, Tally
from gengap.fisher.padding import without_padding
from gengap.fisher.rules import apply_registered_rules

_NO_EXAMPLES = (
    "The data holds no examples, or only padding. If it is an iterator, check that it has not "
    "been read already."
)


class Measurement:
    """Adds examples to the Kronecker factors, and reports the factors of all ranks together.

    Every rank must call the same methods in the same order. A rank without examples has no
    `dry_run`, and still takes part.

    Attributes:
        exact_directions: The most directions that the exact Fisher sends for one example.
        work: Roughly the multiplications of one direction for each example of the data.
    """

    def __init__(
        self, network: Network, data: Any, sums: FactorSums, options: Options, ranks: Ranks
    ) -> None:
        self.network, self.sums, self.options, self.ranks = network, sums, options, ranks
        self.examples = Examples(data, options, num_inputs(network.model), ranks.rank)
        self.dry_run: DryRun | None = None
        self._data, self._bar = data, ExitStack()
        self._advance: Callable[[float], None] = lambda examples: None
        self._backend: Backend | None = None

    @classmethod
    @contextmanager
    def of(
        cls, model: nn.Module, selected: Mapping[str, Tensor], data: Any, options: Options
    ) -> Iterator["Measurement"]:
        """The measurement of the `selected` parameters. The model is as it was afterwards."""
        ranks, device = Ranks(options.distributed), next(iter(selected.values())).device
        sums = FactorSums(working_device(device), options)
        # All ranks share this seed, so that they shard a shuffling sampler alike.
        seed = derive_seed(options.seed, "fisher", "data")
        with (
            measuring_conditions(working_device(device), seed),
            measured_network(unwrap(model), selected, sums.coverage, options.logits) as network,
        ):
            if options.is_native:
                apply_registered_rules(network.model)
            measurement = cls(network, data, sums, options, ranks)
            with closing(measurement.examples), measurement._bar:
                measurement._look_ahead()
                yield measurement

    def _look_ahead(self) -> None:
        """Run the first examples, and agree with the other ranks on what they show."""

        def look() -> tuple[str, int, float] | None:
            if (first := self.examples.first()) is None:
                return None
            self.dry_run = run = DryRun.of(self.network, first, self.options)
            # A stream of unknown length is taken to be long.
            count = count_examples(self._data) or (first.size if first.size < 64 else 10_000)
            sharers = self.ranks.count if isinstance(self._data, Shard) else 1
            return run.likelihood.kind, run.exact_directions, run.work * count / sharers

        self.show_progress("Fisher")
        if not (found := [seen for seen in self.ranks.gather(look) if seen]):
            raise GengapError(_NO_EXAMPLES)
        likelihoods, directions, works = zip(*found, strict=True)
        if len(set(likelihoods)) > 1:
            raise GengapError(
                f"The ranks' targets suggest different likelihoods ({sorted(set(likelihoods))}). "
                "Pass `likelihood`."
            )
        self.exact_directions, self.work = max(directions), sum(works)
        options, size = self.options, self.network.num_parameters
        seed = derive_seed(options.seed, "fisher", "directions", self.ranks.rank)
        self.choose = DirectionChooser(
            options.tolerance, likelihoods[0], size, seed, options.is_whole
        )
        if self.dry_run is not None:
            parts = self.network, self.dry_run, self.choose, self.sums, self.advance
            self._backend = _backend_type(self.options)(*parts)

    def show_progress(self, label: str, total: float | None = None) -> None:
        """Replace the progress bar with a new one, by default for a pass over all examples."""
        self._bar.close()
        if not self.ranks.rank:
            bar = progress_bar(
                label, None if total == math.inf else total or count_examples(self._data)
            )
            self._advance = self._bar.enter_context(bar)

    def advance(self, work: float) -> None:
        self._advance(work)

    def start(self, fisher: str, draws: int) -> None:
        """Begin new sums, of the Fisher of this kind."""
        self.sums.sums.clear()
        self.choose.start(fisher, draws)

    def prepared(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The examples that count, with aligned targets, in batches of the size to run at once."""
        if (run := self.dry_run) is not None:
            real = map(
                run.likelihood.without_ignored_examples, map(run.likelihood.aligned, batches)
            )
            yield from without_padding(real, run.padding, run.capacity)

    def add(self, batches: Iterable[Batch], sink: Sink | None = None) -> None:
        """Add this rank's `batches` to its sums, or hand their gradients to a `sink` instead."""
        backend = self._backend
        if sink is not None and isinstance(backend, NativeBackend):
            backend = GradientBackend.after(backend, sink)

        def add_ours() -> None:
            ours = self.prepared(batches)
            for batch in self.picked(ours, self._screen) if self.choose.threshold else ours:
                assert backend is not None
                backend.add(batch)

        take_over = self.options.is_native and not sink and is_wide_and_linear(self.network.model)
        with blas_threads(take_over):
            self.ranks.gather(add_ours)

    @cached_property
    def gradient_backend(self) -> GradientBackend:
        """What gives each example's own gradient. It needs the native backend, and examples."""
        assert isinstance(self._backend, NativeBackend)
        return GradientBackend.after(self._backend)

    def add_heavy(self, batches: Iterable[Batch], threshold: float) -> None:
        """Add `batches` to the factors G alone, and skip most examples lighter than `threshold`."""
        self.choose.threshold = threshold
        self.add(batches)
        self.choose.threshold = 0.0

    def weigh(self, batch: Batch) -> Tensor:
        """The trace of each example's output Fisher, from a plain forward pass."""
        assert self.dry_run is not None
        with torch.no_grad():
            return self.choose.weigh(self.dry_run.likelihood.read(self.network(batch), batch))

    def picked(self, batches: Iterable[Batch], pick: Callable[[Tensor], Tensor]) -> Iterator[Batch]:
        """In full batches again, the examples whose numbers `pick` returns for their weights."""
        if self.dry_run is not None:
            chosen = ((batch, pick(self.weigh(batch))) for batch in batches)
            parts = (batch[numbers] for batch, numbers in chosen if len(numbers))
            yield from regroup(parts, self.dry_run.capacity)

    def _screen(self, weights: Tensor) -> Tensor:
        kept = self.choose.screen(weights)
        self.advance(len(weights) - len(kept))
        return kept

    def stage(self) -> Stage:
        """The eigenvalues of the sums so far. Parameters that have no sums yet are left out."""
        tally = self.tally()
        sums = self.ranks.add_up(self.sums)

        def solve() -> Stage:
            blocks = KroneckerFactors.provisional_spectra(sums, self._sizes, tally.examples)
            return Stage(tally.examples, self.choose.draws, blocks)

        return self.ranks.on_first(solve)

    def is_covered_by(self, stage: Stage) -> bool:
        """Whether `stage` has met every parameter. A rare expert may show only later."""
        skipped = set().union(*self.ranks.gather(lambda: self.sums.coverage.skipped))
        return stage.size == sum(size for name, size in self._sizes.items() if name not in skipped)

    def factors(self) -> KroneckerFactors:
        """The factors of the sums so far, which must cover the parameters."""
        tally = self.tally()
        if not tally.examples:
            raise GengapError(_NO_EXAMPLES)
        about = Spectrum(
            (),
            num_examples=tally.examples,
            fisher=self.choose.fisher,
            backend="native" if self.options.backend == "auto" else self.options.backend,
            likelihood=self.choose.likelihood,
            dense=self.options.dense,
            curvature="full" if self.options.dense else "kfac",
            dropped_mass=tally.dropped_weight / (tally.weight or 1),
            directions_per_example=tally.directions / tally.examples,
            draws=self.choose.draws,
            sampled_vectors=tally.vectors if tally.sampled_batches else 0,
        )
        return KroneckerFactors.of(self.ranks.add_up(self.sums), self._sizes, about)

    def tally(self) -> Tally:
        """What all ranks have sent since the `start`."""
        return Tally.total(self.ranks.gather(lambda: self.choose.tally))

    @property
    def _sizes(self) -> dict[str, int]:
        return {name: parameter.numel() for name, parameter in self.network.parameters.items()}


def _backend_type(options: Options) -> type[Backend]:
    if options.backend == "backpack":
        # Importing BackPACK takes seconds, which the other backends need not wait for.
        from gengap.fisher.backends.backpack import BackpackBackend

        return BackpackBackend
    return DenseBackend if options.dense else NativeBackend
