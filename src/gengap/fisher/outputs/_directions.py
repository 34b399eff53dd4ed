"""Choosing the vectors that are sent backwards through the model."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

import torch
from torch import Tensor

from gengap.fisher.outputs._likelihood import Outputs
from gengap.fisher.outputs._square_roots import (
    RandomSignRoot,
    ScaledRoot,
    SquareRoot,
    model_root,
    residual_root,
)

# Below this weight, products of gradients would come near float32's smallest numbers.
_RESCALE_BELOW = 1e-12
_DEFAULT_TOLERANCE = 1e-6
# In the whole Fisher every direction has an eigenvalue of its own, so lighter ones still count.
_TOLERANCE_IF_WHOLE = 1e-8
_AMPLE_EXAMPLES_PER_WIDTH = 20


@dataclass(frozen=True)
class Directions:
    """For each example of a batch, `counts` vectors s with Σ ssᵀ · `scale` ≈ its output Fisher.

    Each is a sum of terms, and a term is a multiple of one root vector at one position.
    """

    counts: Tensor
    scale: float
    _root: SquareRoot
    _terms: tuple[Tensor, ...]
    _multiples: Tensor
    #: For each term, the direction that it belongs to, numbered through the batch.
    _owners: Tensor

    def vectors(self, examples: Tensor, numbers: Tensor, like: Tensor) -> Tensor:
        """Direction number `numbers[i]` of example `examples[i]`; zero where it has no such one."""
        present = (numbers < self.counts[examples]).nonzero()[:, 0]
        first = self.counts.cumsum(0) - self.counts
        slots = self.counts.new_full((int(self.counts.sum()),), -1)
        slots[first[examples[present]] + numbers[present]] = present
        slots = slots[self._owners]
        wanted = (slots >= 0).nonzero()[:, 0]
        example, position, index = (column[wanted] for column in self._terms)
        terms = self._root.vectors(example, position, index) * self._multiples[wanted, None]
        vectors = like.new_zeros(len(examples), *like.shape[1:])
        return vectors.index_put_((slots[wanted], position), terms.to(like), accumulate=True)


@dataclass
class Tally:
    """What a `DirectionChooser` has seen and chosen. A weight is a trace of output Fishers."""

    examples: int = 0
    weight: float = 0.0
    dropped_weight: float = 0.0
    #: The sum of the squares of the examples' weights.
    squared_weight: float = 0.0
    #: The backward passes of single examples, and the root vectors that they carried.
    directions: int = 0
    vectors: int = 0
    #: The batches in which `mc` left out a vector, or sent two in one pass.
    sampled_batches: int = 0

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        return cls(*map(sum, zip(*map(astuple, tallies), strict=True)))


class DirectionChooser:
    """Chooses directions batch after batch, and keeps a `tally` of them.

    - `exact`: every root vector on its own, less the lightest ones, which together hold at most
      `tolerance` of the trace seen so far.
    - `mc`: an unbiased sample of `draws` vectors for each position on average. A vector is kept
      with probability min(1, c · weight), so the batch's budget goes to its uncertain examples.
    - `empirical`: the loss gradient of each example.

    Attributes:
        threshold: While it is above 0, the examples have passed `screen`, and each one stands for
            those like it that did not.
    """

    def __init__(
        self, tolerance: float | None, likelihood: str, num_parameters: int, seed: int, whole: bool
    ) -> None:
        self.likelihood, self.threshold = likelihood, 0.0
        self._default_tolerance = _TOLERANCE_IF_WHOLE if whole else _DEFAULT_TOLERANCE
        self._tolerance, self._num_parameters = tolerance, num_parameters
        self._generator = torch.Generator().manual_seed(seed)
        self.start("exact", 1)

    def start(self, fisher: str, draws: int) -> None:
        """Begin a new tally, for the Fisher of this kind."""
        self.fisher, self.draws, self.tally = fisher, draws, Tally()

    def __call__(self, outputs: Outputs, for_diagonal: bool = False) -> Directions:
        """With `for_diagonal`, `mc` draws vectors that get each class's diagonal entry right."""
        if for_diagonal and self.fisher == "mc":
            root = model_root(outputs, self.likelihood, self._random_root)
        else:
            root = self._root(outputs)
        if self.threshold:
            stands_for = self.threshold / _example_weights(root, outputs).clamp_min(1e-300)
            root = ScaledRoot(root, stands_for.clamp_min(1)[:, None].expand_as(outputs.measured))
        weights = root.weights * outputs.measured[..., None]
        of_examples = weights.sum((1, 2)).cpu()
        self.tally.weight += float(of_examples.sum())
        self.tally.squared_weight += float(of_examples.square().sum())
        self.tally.examples += len(weights)
        if self.fisher == "mc":
            chosen, multiples, counts = self._sample(weights, outputs.measured.sum(1))
            self.tally.sampled_batches += int(counts.sum()) < int((weights > 0).sum())
        else:
            chosen = self._heavy(weights) if self.fisher == "exact" else weights > 0
            counts = chosen.sum((1, 2))
            multiples = weights.new_ones(int(counts.sum()))
            counts = counts if self.fisher == "exact" else counts.clamp_max(1)
        self.tally.directions += int(counts.sum())
        self.tally.vectors += len(multiples)

        terms = chosen.nonzero(as_tuple=True)
        ranks = chosen.flatten(1).cumsum(1).view_as(chosen)[terms] - 1
        owners = (counts.cumsum(0) - counts)[terms[0]] + ranks % counts[terms[0]]
        heaviest = float(weights.max())
        scale = heaviest if 0 < heaviest < _RESCALE_BELOW else 1.0
        return Directions(counts, scale, root, terms, multiples / scale**0.5, owners)

    def weigh(self, outputs: Outputs) -> Tensor:
        """The trace of each example's output Fisher, on the CPU."""
        return _example_weights(self._root(outputs), outputs).cpu()

    def screen(self, weights: Tensor) -> Tensor:
        """The numbers of the examples to keep, each with the chance min(1, weight / threshold)."""
        kept = (self._uniform(len(weights)) * self.threshold < weights).nonzero()[:, 0]
        self.tally.examples += len(weights) - len(kept)
        self.tally.sampled_batches += 1
        return kept

    def _root(self, outputs: Outputs) -> SquareRoot:
        make_root = residual_root if self.fisher == "empirical" else model_root
        return make_root(outputs, self.likelihood)

    def _random_root(self, logits: Tensor) -> SquareRoot:
        self.tally.sampled_batches += 1
        return RandomSignRoot(logits, self.draws, self._generator)

    def _heavy(self, weights: Tensor) -> Tensor:
        ascending = weights.flatten().sort().values
        allowance = self._current_tolerance() * self.tally.weight - self.tally.dropped_weight
        light = int((ascending.cumsum(0) <= allowance).sum())
        lightest_kept = ascending[light] if light < len(ascending) else torch.inf
        chosen = (weights >= lightest_kept) & (weights > 0)
        self.tally.dropped_weight += float(weights[~chosen].sum())
        return chosen

    def _current_tolerance(self) -> float:
        if self._tolerance is not None:
            return self._tolerance
        # With few examples for the layers' width, about √d, the factors lack rank. A light
        # direction then adds an eigenvalue of its own, and counts for far more than its weight.
        examples_per_width = self.tally.examples / self._num_parameters**0.5
        return self._default_tolerance * min(1, examples_per_width / _AMPLE_EXAMPLES_PER_WIDTH) ** 2

    def _sample(self, weights: Tensor, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        per_position = min(self.draws, weights.shape[-1])
        chance = _inclusion_probabilities(weights, per_position * int(positions.sum()))
        # Systematic sampling within a position, with an independent offset for each position.
        offsets = self._uniform(*weights.shape[:2], 1).to(weights.device)
        crossings = torch.cat([offsets, chance], -1).cumsum(-1).floor()
        chosen = (crossings.diff() > 0) | (chance == 1)
        # With random signs, vectors can share a backward pass: their cross terms average out.
        signs = torch.where(self._uniform(int(chosen.sum())) < 0.5, -1, 1).to(weights.device)
        terms = chosen.sum((1, 2))
        passes = terms * self.draws / (per_position * positions.clamp_min(1))
        counts = passes.round().long().clamp_min(1).minimum(terms)
        return chosen, signs * chance[chosen].rsqrt(), counts

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, dtype=torch.float64)


def _example_weights(root: SquareRoot, outputs: Outputs) -> Tensor:
    return (root.weights.sum(2) * outputs.measured).sum(1)


def _inclusion_probabilities(weights: Tensor, budget: int) -> Tensor:
    """min(1, c · weight), with c such that they add up to `budget`."""
    descending = weights[weights > 0].sort(descending=True).values
    if len(descending) <= budget:
        return (weights > 0).double()
    # If the k heaviest are certain, the rest share what is left of the budget.
    tails = descending.flip(0).cumsum(0).flip(0)[:budget]
    thresholds = tails / torch.arange(budget, 0, -1, device=weights.device)
    certain = int((descending[:budget] > thresholds).sum())
    return (weights / thresholds[certain]).clamp_max(1)
