"""The search for the learner that compresses a sample best. The bound pays for the choice."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gengap._progress import progress_bar
from gengap.bounds import maurer
from gengap.pacbayes._settings import Settings
from gengap.pacbayes.coding import Picking, encode_number
from gengap.pacbayes.proof import CLEARANCE, KernelHead, Pair, Picker
from gengap.tasks import Classification

_PILOT_EXAMPLES = 5_000
#: A climb stops trying learners after about this many multiplications: some minutes on one core.
_BUDGET = 5e12
_MOST_NUDGES = 16
#: About what the rest of the design costs. It only steers the search.
_OTHER_BITS = 40


class _Learner(NamedTuple):
    width: float
    ridge: float = 1 / 8
    depth: float = 1 / 16

    def neighbours(self) -> Iterator["_Learner"]:
        """The likeliest gain first. The picks are the hardest examples, so they want a ridge."""
        for factor, step in ((4, 1 / 16), (2, 1 / 32)):
            yield self._replace(ridge=self.ridge * factor)
            yield self._replace(depth=self.depth + step)
            yield self._replace(depth=max(0.0, self.depth - step))
            yield self._replace(ridge=max(2**-10, self.ridge / factor))
            yield self._replace(width=self.width / 2)
            yield self._replace(width=self.width * 2)


@dataclass(frozen=True)
class _Trial:
    bound: float
    picking: Picking
    places: Tensor
    work: float = 0


def search_learners(
    examples: Pair, order: Tensor, classes: int, settings: Settings
) -> tuple[float, Picking, Tensor]:
    """Climb to a good kernel width, ridge and depth: first on a few examples, then on all.

    Args:
        examples: Rows of features, and their classes.
        order: The `content_order` of the examples.
        classes: The number of scores.
        settings: Of these only `delta` matters.

    Returns:
        The kernel's width, the rest of the learner, and the places of the examples that it picks.
    """
    pilot = order[:_PILOT_EXAMPLES]
    squared_distance = 2 * float(examples[0][pilot].double().var(dim=0, correction=0).sum())
    learner = _Learner(2.0 ** round(math.log2(squared_distance or 1)))
    with progress_bar("Picking examples", None) as advance:
        for part in (pilot, order) if len(pilot) < len(order) else (order,):

            def attempt(learner: _Learner, part: Tensor = part) -> _Trial:
                picker = Picker(examples, part, classes, learner.width, learner.ridge)
                return _try(picker, learner, len(part), settings.delta, advance)

            learner, trial = _climb(learner, attempt)
    return learner.width, trial.picking, trial.places


def _climb(best: _Learner, attempt: Callable[[_Learner], _Trial]) -> tuple[_Learner, _Trial]:
    """Move to any better neighbour, until there is none or the budget is spent."""
    trials = {best: attempt(best)}
    while sum(trial.work for trial in trials.values()) < _BUDGET:
        learner = next((near for near in best.neighbours() if near not in trials), None)
        if learner is None:
            break
        trials[learner] = attempt(learner)
        best = min(best, learner, key=lambda tried: trials[tried].bound)
    return best, trials[best]


def _try(
    picker: Picker, learner: _Learner, n: int, delta: float, advance: Callable[[float], None]
) -> _Trial:
    """Run rounds until doubling the picks no longer lowers the bound, and return the best."""
    other_bits = _OTHER_BITS + len(encode_number(learner.width))
    rounds, trials, work = _rounds(picker, learner, n), list[_Trial](), 0.0
    while True:
        goal, fits = max(128, 2 * len(picker.places)), {}
        for picking, scanned in rounds:
            fits[picking] = picker.coefficients
            work += scanned * picker.head().centres.numel()
            advance(1)
            if len(picker.places) >= goal:
                break
        if not fits:
            break
        # Scoring takes a pass over all examples, so only a few of the rounds are compared.
        compared = list(fits)[:: -math.ceil(len(fits) / 6)]
        sizes = _picked_or_wrong(picker, [fits[picking] for picking in compared], n)
        work += n * picker.head().centres.numel() + len(picker.places) ** 3 / 3
        earlier = min((trial.bound for trial in trials), default=math.inf)
        for picking, size in zip(compared, sizes, strict=True):
            bits = other_bits + len("".join(picking.words().values()))
            # Maurer's formula is very near the bound of sample compression, and much quicker.
            bound = maurer(size / n, bits * math.log(2), n, delta)
            trials.append(_Trial(bound, picking, picker.places[: len(fits[picking])]))
        if min(trial.bound for trial in trials) >= earlier:
            break
    return replace(min(trials, key=lambda trial: trial.bound), work=work)


def _rounds(picker: Picker, learner: _Learner, n: int) -> Iterator[tuple[Picking, int]]:
    """Run one round after another. Yields the learner so far, and the examples just scanned.

    It ends once a round finds too few errors, since each further one would scan all examples.
    """
    picking, last, is_full = Picking(learner.ridge, learner.depth, 0), 0, True
    while is_full and (found := _clear_picks(picker, learner.depth)):
        places, nudges = found
        is_full = len(places) == picker.wanted
        picker.add(places)
        all_nudges = picking.nudges + (picking.rounds,) * nudges
        picking = replace(picking, rounds=picking.rounds + 1, nudges=all_nudges)
        yield picking, (1 + nudges) * ((int(places[-1]) - last) % n if is_full else n)
        last = int(places[-1])


def _clear_picks(picker: Picker, depth: float) -> tuple[Tensor, int] | None:
    """The next picks and their nudges, such that another machine's rounding finds the same."""
    for nudges in range(_MOST_NUDGES):
        places, clearance = picker.find(depth, nudges)
        if clearance > CLEARANCE:
            return (places, nudges) if len(places) else None
    return None


def _picked_or_wrong(picker: Picker, fits: list[Tensor], n: int) -> list[int]:
    """For each of the picker's earlier fits, its picks plus its errors on the other examples."""
    latest, picked = picker.head(), len(picker.places)
    padded = [F.pad(fit, (0, 0, 0, picked - len(fit))) for fit in fits]
    together = KernelHead(latest.centres, torch.cat(padded, dim=1), float(latest.width))
    is_counted = torch.empty(n, len(fits), dtype=torch.bool)
    for places in torch.arange(n).split(512):
        features, targets = picker.examples_at(places)
        scores = together(features).view(len(places) * len(fits), -1)
        wrong = Classification().bounded_loss(scores, targets.repeat_interleave(len(fits)))
        is_counted[places] = wrong.view(len(places), -1).bool()
    for column, fit in enumerate(fits):
        is_counted[picker.places[: len(fit)], column] = True
    return is_counted.sum(0).tolist()
