"""Choosing the settings that were left at `"auto"`, by the bounds of short trials.

A first guess follows from the numbers of examples and of weights. One choice after the other is
then moved by a factor of four, for as long as that lowers the bound. Training itself refines the
variance and the layers' scales, so finer moves would gain little.

Nothing here bears on soundness. The design code pays for whatever is chosen, and the certified
network comes from a fit and from draws of its own.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import geometric_mean

from gengap.losses import ERROR, TokenBits
from gengap.pacbayes._settings import FIXED, Settings
from gengap.pacbayes.coding import AUTO, Schedule, round_to_bits
from gengap.pacbayes.proof import Problem

MOST_TRIALS = 10
_TRIALS_IN_BUDGET = 20
_FEWEST_STEPS = 100  # A shorter trial says little about a whole fit.
_LEAST_GAIN = 0.02  # A smaller share of the bound may be chance.
_FACTOR = 4
_FIRST_EPOCHS = 10
_SPREAD_IN_FINE_TUNING = 0.01
# A learnt prior cannot do without its first stage, which has no fixed limit.
_OTHER_FIRST_STAGE = {0: _FIRST_EPOCHS, _FIRST_EPOCHS: 0, math.inf: math.inf}
_SCORES_IN_A_BATCH = 2**25
_VALUES_IN_DIRECTIONS, _LARGEST_RANK = 2**21, 512


@dataclass(frozen=True)
class Trial:
    """What a short fit certified. One that diverged has no bound and no risk.

    Attributes:
        fitted: Whether the network did clearly better than a constant.
    """

    bound: float | None = None
    risk: float | None = None
    fitted: bool = False

    def beats(self, other: "Trial") -> bool:
        """If neither network fitted, the lower bound is that of the one that learnt less."""
        if self.fitted != other.fitted:
            return self.fitted
        own, others = (trial.bound if trial.fitted else trial.risk for trial in (self, other))
        return own is not None and (others is None or own < (1 - _LEAST_GAIN) * others)


@dataclass(frozen=True)
class _Choice:
    """The free settings, in units that let each move without the others.

    Attributes:
        size: About the subspace's dimension.
        spread: The standard deviation that the prior gives each weight.
        rate: The learning rate of both stages.
        first_stage: The most epochs that the first stage takes.
        learn_scales: Whether the layers get scales. With a small KL they cost more than they gain.
    """

    size: float
    spread: float
    rate: float = 0.5
    first_stage: float = 0
    learn_scales: bool = True


def search(problem: Problem, given: Settings, run_trial: Callable[[Settings], Trial]) -> Settings:
    """Fill in every `"auto"` of `given`, so that the trials and the last fit keep to the budget.

    Args:
        problem: In the subspace of `given.k`, or with all weights if that is `"auto"`.
        given: The user's settings.
        run_trial: Fits and certifies with the settings of one trial.
    """
    budget, best = _budget(problem, given), _first_guess(problem, given)
    whole, epochs = _settings(problem, given, best, budget), budget // _TRIALS_IN_BUDGET
    steps = epochs * math.ceil(len(problem.certified[1]) / whole.posterior.batch_size)
    spare = budget - sum(s.epochs for s in (given.subspace, given.posterior) if s.epochs != AUTO)
    if given.posterior.epochs == AUTO:
        spare //= 2  # The other half is for the last fit.
    most = min(MOST_TRIALS, spare // epochs) if steps >= _FEWEST_STEPS else 0
    trials: dict[Settings, Trial] = {}

    def is_better(choice: _Choice) -> bool:
        pair = [_shortened(_settings(problem, given, c, budget), epochs) for c in (best, choice)]
        untried = [settings for settings in pair if settings not in trials]
        if pair[0] == pair[1] or len(trials) + len(untried) > most:
            return False
        trials.update((settings, run_trial(settings)) for settings in untried)
        return trials[pair[1]].beats(trials[pair[0]])

    for move in _moves(problem) if most else ():
        while is_better(move(best)):
            best = move(best)
    return _settings(problem, given, best, budget - len(trials) * epochs)


def _budget(problem: Problem, given: Settings) -> int:
    if given.budget != AUTO:
        return given.budget
    if given.posterior.epochs != AUTO:
        return 2 * given.posterior.epochs
    # Larger data takes more steps in fewer epochs: 200 for 4,000 examples, and 128 for 60,000.
    epochs = int(800 / len(problem.certified[1]) ** (1 / 6))
    first = 0 if given.subspace.epochs == AUTO else given.subspace.epochs
    return first + (epochs // 4 if problem.subspace.fine_tunes else epochs)


def _first_guess(problem: Problem, given: Settings) -> _Choice:
    """Values near which the best bounds of many networks lie.

    There the KL is about n/20 nats, or one for each dimension, and the prior is so wide that the
    start weights hardly matter. Weights that were learnt already must stay close instead.
    """
    subspace = problem.subspace
    spreads = [float(weight.std(correction=0)) for weight in subspace.start()]
    spread = 3 * geometric_mean(filter(None, spreads)) if any(spreads) else 0.1
    if subspace.loss != ERROR:  # Only a classifier's error ignores the size of the outputs.
        spread /= _FACTOR
    if given.prior_fraction:
        # The prior's mean is trained without scales, so they would move it.
        return _Choice(subspace.num_weights, spread / 16, first_stage=math.inf, learn_scales=False)
    spread = _SPREAD_IN_FINE_TUNING if subspace.fine_tunes else spread
    if subspace.is_linear or isinstance(subspace.loss, TokenBits):
        return _Choice(subspace.num_weights, spread)
    size = min(max(32, problem.n / 20), subspace.num_weights)
    if subspace.fine_tunes:
        return _Choice(size, spread)
    return _Choice(size, spread, first_stage=_FIRST_EPOCHS)


def _moves(problem: Problem) -> list[Callable[[_Choice], _Choice]]:
    """The most urgent first. Too wide a prior can keep a network from learning at all."""
    weights = problem.subspace.num_weights
    # A linear head has a cheaper and tighter posterior of its own, which needs all weights.
    smallest = weights if problem.subspace.is_linear else min(8, weights)
    return [
        lambda choice: replace(choice, spread=choice.spread / _FACTOR),
        lambda choice: replace(choice, spread=choice.spread * _FACTOR),
        lambda choice: replace(choice, size=min(choice.size * _FACTOR, weights)),
        lambda choice: replace(choice, size=max(choice.size / _FACTOR, smallest)),
        lambda choice: replace(choice, learn_scales=False),
        lambda choice: replace(choice, rate=choice.rate / _FACTOR),
        lambda choice: replace(choice, first_stage=_OTHER_FIRST_STAGE[choice.first_stage]),
    ]


def _settings(problem: Problem, given: Settings, choice: _Choice, epochs: int) -> Settings:
    """The settings for a fit of so many epochs. What the user gave overrides `choice`."""
    subspace, k = problem.subspace, given.k
    if k == AUTO:
        rounded = int(round_to_bits(choice.size, 2))  # Such a number has a short word.
        k = None if max(rounded, choice.size) >= subspace.num_weights else rounded
    size = k or subspace.num_weights
    first = given.subspace.epochs
    if first == AUTO:
        left = epochs - (1 if given.posterior.epochs == AUTO else given.posterior.epochs)
        first = int(min(choice.first_stage, _first_stage_limit(given, epochs), left))
        first = max(first, 1 if given.prior_fraction else 0)
    stage = Schedule(first, learning_rate=choice.rate, batch_size=_batch_size(problem))
    # With few examples, more directions would cost more than the epochs between their updates.
    affordable = min(len(problem.certified[1]) // 32, _VALUES_IN_DIRECTIONS // size)
    # Each token has weights of its own, whose variances only a diagonal posterior can single out.
    is_diagonal = k is None and isinstance(subspace.loss, TokenBits)
    chosen = Settings(
        k=k,
        subspace=stage,
        posterior=replace(stage, epochs=max(1, epochs - first)),
        variance=float(f"{choice.spread**2 * subspace.num_weights / size:.2g}"),
        rank=0 if is_diagonal else min(size, max(FIXED.rank, min(affordable, _LARGEST_RANK))),
        learn_scales=choice.learn_scales and len(subspace.start()) > 1,
    )
    return given.filled(chosen)


def _batch_size(problem: Problem) -> int:
    """Small data needs small batches for enough steps, and a language model for its memory."""
    targets = problem.certified[1]
    fitting = _SCORES_IN_A_BATCH // (max(1, problem.width) * targets[0].numel())
    return max(1, min(FIXED.posterior.batch_size, max(32, len(targets) // 16), fitting))


def _first_stage_limit(settings: Settings, epochs: int) -> int:
    """A first stage that learns the prior is worth half of a fit, and any other a quarter."""
    return math.ceil(epochs / (2 if settings.prior_fraction else 4))


def _shortened(settings: Settings, epochs: int) -> Settings:
    """The same fit in so many epochs, with a cheaper estimate of its risk."""
    stages = settings.subspace, settings.posterior
    first = min(stages[0].epochs, _first_stage_limit(settings, epochs))
    return replace(
        settings,
        subspace=replace(stages[0], epochs=first) if first else replace(FIXED.subspace, epochs=0),
        posterior=replace(stages[1], epochs=epochs - first),
        candidates=min(settings.candidates, 4),
        draws=1,
    )


def describe_settings(settings: Settings) -> str:
    """All values in which two trials may differ, in one line. A run keeps its trials under it."""
    parts = ["all weights" if settings.k is None else f"k = {settings.k:,}"]
    parts.append(f"variance {settings.variance:g}")
    if settings.learn_scales:
        parts.append("layer scales")
    stages = [stage for stage in (settings.subspace, settings.posterior) if stage.epochs]
    parts.append(" + ".join(f"{s.epochs} epochs at rate {s.learning_rate:g}" for s in stages))
    return ", ".join(parts)
