"""How many examples and directions a measurement takes: more, until its result has settled."""

import logging
import math
from collections.abc import Sequence

from gengap.bounds import kappa
from gengap.fisher._extrapolation import Extrapolation
from gengap.fisher._measurement import Measurement
from gengap.fisher._options import Options
from gengap.fisher._spectrum import Spectrum
from gengap.fisher._uncertainty import LEAST_STAGES, SIZES_FOR_ERRORS, Stage, sampling_error
from gengap.fisher.kfac import KroneckerFactors

# The relative errors that `auto` and `mc` allow themselves without an `accuracy`.
_TOLERATED = {"auto": 0.01, "mc": 0.02}
# They hold that limit at these κ, which for γ = 1 stand for n from about 400 to 10⁹.
_RESOLUTIONS = (1e1, 1e4, 1e7)
# Sampling, with its checks and a likely second pass, costs about as much as this many directions.
_FEW_DIRECTIONS = 10
# These multiplications take a processor about a second, which is not worth an approximation.
_LITTLE_WORK = 3e10
_MUCH_WORK = 1e13
# The portions of a pass. Two show the drift with the examples, and more show the noise too.
_PORTIONS_IF_EXACT, _PORTIONS_IF_SAMPLED = 2, 5
_FIRST_EXAMPLES = 32
_MOST_GROWTH_OF_DRAWS = 8
# Screening needs this many examples to pay, and one in `_UNSCREENED` still adds to the factors A.
_LEAST_TO_SCREEN, _UNSCREENED = 2000, 8
# An example passes the screen for certain if it has this many times the mean weight.
_HEAVY = 4


def settled_factors(measurement: Measurement) -> KroneckerFactors:
    """Read as much as the options of `measurement` call for, and return the factors."""
    options = measurement.options
    fisher = _cheaper_fisher(measurement) if options.fisher == "auto" else options.fisher
    may_draw_more = fisher == "mc" and options.draws is None
    if options.has_second_pass and options.is_whole:
        may_draw_more = False  # K-FAC then only provides the preconditioner's eigenvectors.
    if may_draw_more or options.sampling_accuracy is not None or options.has_second_pass:
        measurement.examples.keep()
    if options.fisher == "exact" and options.sampling_accuracy is None:
        _point_out_cost(measurement)
    measurement.start(fisher, options.draws or 1)
    if options.sampling_accuracy is None:
        factors = _read_all(
            measurement, _PORTIONS_IF_SAMPLED if fisher == "mc" else _PORTIONS_IF_EXACT
        )
    else:
        factors = _read_until_settled(measurement)
    return _draw_until_settled(measurement, factors) if may_draw_more else factors


def _cheaper_fisher(measurement: Measurement) -> str:
    # With an `accuracy`, the checks are made anyway, and only the directions themselves count.
    few = _FEW_DIRECTIONS if measurement.options.sampling_accuracy is None else 1
    directions = measurement.exact_directions
    return "exact" if directions <= few or directions * measurement.work <= _LITTLE_WORK else "mc"


def _point_out_cost(measurement: Measurement) -> None:
    directions = measurement.exact_directions
    is_costly = directions > 10 * _FEW_DIRECTIONS and directions * measurement.work > _MUCH_WORK
    if is_costly and not measurement.ranks.rank:
        logging.getLogger("gengap").warning(
            f"The exact Fisher takes up to {directions:,} backward passes for each example of this "
            'model. fisher="auto" takes only as many as an error of 1% needs.'
        )


def _read_all(
    measurement: Measurement, portions: int, earlier: Sequence[Stage] = ()
) -> KroneckerFactors:
    stages = list(earlier)
    for number, portion in enumerate(measurement.examples.in_portions(portions)):
        if number:
            stages.append(measurement.stage())
        measurement.add(portion)
    return measurement.factors().described(_stages=tuple(s for s in stages if s.examples))


def _read_until_settled(measurement: Measurement) -> KroneckerFactors:
    """Read twice as many random examples again and again, until `accuracy` is reached."""
    total = sum(measurement.ranks.gather(measurement.examples.count))
    order, done = measurement.examples.random_order(), 0
    stages: list[Stage] = []
    screens = False
    for halvings in reversed(range(1 + max(2, int(math.log2(total / _FIRST_EXAMPLES))))):
        stop = math.ceil(len(order) / 2**halvings)
        if screens and not halvings:
            # A result on all the examples must have the factors A of all.
            measurement.show_progress("Fisher, all examples")
            measurement.start("mc", 1)
            return _read_all(measurement, _PORTIONS_IF_SAMPLED)
        plain = done + (stop - done) // (_UNSCREENED if screens else 1)
        measurement.add(measurement.examples.at(order[done:plain]))
        if screens:
            tally = measurement.tally()
            threshold = _HEAVY * tally.weight / tally.examples
            measurement.add_heavy(measurement.examples.at(order[plain:stop]), threshold)
        done = stop
        if not halvings:
            break
        if not (stage := measurement.stage()).examples:
            continue
        if not stages:
            screens = total >= _LEAST_TO_SCREEN and _screening_pays(measurement)
        # Examples that are all padding do not count, and the rest has them in the same proportion.
        size = round(total * stage.examples / sum(measurement.ranks.gather(lambda: done)))  # noqa: B023
        if len(stages) + 1 >= LEAST_STAGES and measurement.is_covered_by(stage):
            target = math.inf if measurement.choose.fisher == "mc" else size
            if _excess(measurement, [*stages, stage], target, size) <= 1:
                measurement.examples.chosen = order[:done]
                return measurement.factors().described(data_size=size, _stages=tuple(stages))
            # A screen gives the two factors unlike numbers of examples.
            if not screens and (found := _extrapolated(measurement, [*stages, stage], size)):
                return found
        stages.append(stage)
    return measurement.factors().described(_stages=tuple(stages))


def _extrapolated(
    measurement: Measurement, stages: Sequence[Stage], size: int
) -> KroneckerFactors | None:
    """The factors with the spectrum that all examples would give, if that is within `accuracy`."""
    options = measurement.options
    if options.curvature != "kfac" or options.dense or options.draws is not None:
        return None
    if not (found := Extrapolation.of(stages, size, measurement.tally())):
        return None
    resolutions = _resolutions(options, size)
    if any(2 * (found.errors(r).uncertainty or 0) > _tolerated(options) for r in resolutions):
        return None
    resolutions += [kappa(n, 1) for n in SIZES_FOR_ERRORS]
    errors = tuple(map(found.errors, sorted(set(resolutions))))
    return measurement.factors().described(
        data_size=size, _blocks=found.limit.blocks, _errors=errors
    )


def _screening_pays(measurement: Measurement) -> bool:
    """Whether few examples hold most of the Fisher, and few suffice for the factors A.

    That is so for a trained network with many pixels or tokens. Most examples then need only a
    plain forward pass, which shows that they are light.
    """
    options, tally = measurement.options, measurement.tally()
    may_screen = options.is_native and options.curvature == "kfac" and options.draws is None
    if not (may_screen and measurement.choose.fisher == "mc"):
        return False
    sums = measurement.ranks.add_up(measurement.sums).sums
    inputs = [(gram.shape[1], gram.num_rows) for key, gram in sums.items() if key.side == "inputs"]
    lacking_rows = sum(side**2 for side, rows in inputs if rows < 2 * side)
    is_uneven = tally.squared_weight * tally.examples > _HEAVY * tally.weight**2
    return is_uneven and lacking_rows <= 0.1 * sum(side**2 for side, _ in inputs)


def _draw_until_settled(measurement: Measurement, factors: KroneckerFactors) -> KroneckerFactors:
    """Measure all examples anew with more draws, until the sampling error is small enough."""
    while True:
        spectrum: Spectrum = measurement.ranks.on_first(factors.spectrum)
        if not spectrum.sampled_vectors or spectrum.num_examples < spectrum.data_size:
            return factors
        excess = _excess(measurement, spectrum.series(), math.inf, spectrum.data_size)
        if excess <= 1:
            return factors
        # The error falls as 1/draws at best, and a further pass costs more than a few spare draws.
        draws = spectrum.draws * math.ceil(min(1.5 * excess, _MOST_GROWTH_OF_DRAWS))
        if 2 * draws >= measurement.exact_directions:
            measurement.show_progress("Fisher, exact")
            measurement.start("exact", 1)
            exact = _read_all(measurement, _PORTIONS_IF_EXACT)
            if measurement.options.fisher == "auto":
                return exact
            return exact.described(fisher="mc", draws=measurement.exact_directions)
        measurement.show_progress(f"Fisher, {draws} draws")
        measurement.start("mc", draws)
        factors = _read_all(measurement, _PORTIONS_IF_EXACT, earlier=spectrum.series())


def _excess(measurement: Measurement, series: Sequence[Stage], target: float, size: int) -> float:
    """How many times the tolerated error the last stage may still be off, at the worst κ."""
    worst, tolerated = 0.0, _tolerated(measurement.options)
    for resolution in _resolutions(measurement.options, size):
        error = sampling_error(series, resolution, target)
        worst = max(worst, math.inf if error is None else error.relative_limit / tolerated)
    return worst


def _tolerated(options: Options) -> float:
    if options.sampling_accuracy is None:
        return _TOLERATED[options.fisher]
    # K-FAC's stages decide for EKFAC too, whose second pass adds errors of its own.
    return options.sampling_accuracy / (2 if options.curvature == "ekfac" else 1)


def _resolutions(options: Options, size: int) -> list[float]:
    """The κ at which the tolerated error must hold, for data of this `size`."""
    resolutions = [kappa(n or size, gamma) for n, gamma in options.evaluated_at or ()]
    if options.sampling_accuracy is None:
        resolutions += _RESOLUTIONS
    return resolutions or [kappa(max(size, 160), 1)]
