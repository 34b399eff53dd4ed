"""The spectrum of the whole Fisher: exact where that is feasible, and estimated otherwise."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor

from gengap._batches import Batch
from gengap._seeds import derive_seed
from gengap.bounds import kappa
from gengap.fisher._blocks import BlockKind, BlockSpectrum
from gengap.fisher._measurement import Measurement
from gengap.fisher._spectrum import Spectrum
from gengap.fisher._uncertainty import Errors
from gengap.fisher.curvature._density import fitted_eigenvalues
from gengap.fisher.curvature._ekfac import Ekfac
from gengap.fisher.curvature._exact import exact_spectrum
from gengap.fisher.curvature._lanczos import LogDeterminant, Quadrature
from gengap.fisher.curvature._products import FisherProducts, WeighedExamples
from gengap.fisher.kfac import KroneckerFactors

_DEFAULT_ACCURACY = 0.03
# The log-determinant is estimated at the largest κ that is asked for, and at steps below it.
_STEP_IN_KAPPA = 10
# Those below the smallest κ that is asked for serve only the spectral density.
_ACCURACY_OF_DENSITY = 0.2
_SLACK = 3e-4
# Leaving out light examples may use up this share of the tolerated error. It is small because
# that error is reckoned from EKFAC's log-determinant, which is a few times the true one.
_FOR_LIGHT_EXAMPLES = 0.05
_ERROR_BETWEEN_STEPS = 0.005


def whole_spectrum(measurement: Measurement, factors: KroneckerFactors) -> Spectrum:
    """The spectrum of the whole Fisher, after the pass that gave the K-FAC `factors`."""
    spectrum = exact_spectrum(measurement, factors) or _estimated(measurement, factors)
    return replace(spectrum, dense=True, curvature="full")


def _estimated(measurement: Measurement, factors: KroneckerFactors) -> Spectrum:
    about, options = factors.about, measurement.options
    ekfac = Ekfac(measurement, factors)
    if not ekfac.trace > 0:
        return about
    size = sum(block.size for block in factors.blocks)
    asked = [kappa(n or about.data_size, g) for n, g in options.evaluated_at or [(None, 1)]]
    count = math.ceil(math.log(max(asked) * size**0.5, _STEP_IN_KAPPA))
    resolutions = [max(asked) / _STEP_IN_KAPPA**step for step in range(count)]
    num_accurate = 1 + math.ceil(math.log(max(asked) / min(asked), _STEP_IN_KAPPA))

    measurement.show_progress("Lanczos", math.inf)
    accuracy = options.accuracy or _DEFAULT_ACCURACY
    found = _log_determinants(measurement, ekfac, resolutions, num_accurate, accuracy)
    drifts = _drifts(measurement, ekfac, resolutions, found[:num_accurate], accuracy)
    values = [estimate.value for estimate in found]
    # The rough estimates must give way where they contradict the accurate ones.
    slack = [
        _SLACK + (x.bias + x.noise) / x.value * (i >= num_accurate) / 3 for i, x in enumerate(found)
    ]
    fitted = measurement.ranks.on_first(
        lambda: fitted_eigenvalues(size, resolutions, values, slack)
    )
    errors: list[Errors] = []
    for resolution, estimate, drift in zip_longest(resolutions, found, drifts):
        misfit = abs(float(np.log1p(resolution * fitted).sum()) - estimate.value)
        error = (estimate.bias + estimate.noise + misfit) / estimate.value + ekfac.error_of_trace
        errors.append(Errors(resolution, error + (_ERROR_BETWEEN_STEPS if errors else 0), drift))
    outputs = fitted[None] * ekfac.trace / size
    return replace(
        about,
        _blocks=(BlockSpectrum("", outputs, np.ones((1, 1)), BlockKind.ESTIMATED),),
        largest_kappa=max(asked),
        _stages=(),
        _errors=tuple(reversed(errors)),
    )


def _log_determinants(
    measurement: Measurement,
    ekfac: Ekfac,
    resolutions: Sequence[float],
    num_accurate: int,
    accuracy: float,
) -> list[LogDeterminant]:
    """ln det(I + κF̄) for each κ in `resolutions`, of which the first ones must be accurate."""
    at_resolution = _quadratures(measurement, ekfac, measurement.examples.again, accuracy)

    def agree(number: float) -> float:
        return measurement.ranks.on_first(lambda: number)

    found = [at_resolution(r).until_within(accuracy, agree) for r in resolutions[:num_accurate]]
    for resolution in resolutions[num_accurate:]:
        # A tenth of κ needs about a third of the steps for the same error.
        rough, steps = max(accuracy, _ACCURACY_OF_DENSITY), max(12, found[-1].steps / 3)
        found.append(at_resolution(resolution).until_within(rough, agree, steps))
    return found


def _drifts(
    measurement: Measurement,
    ekfac: Ekfac,
    resolutions: Sequence[float],
    found: Sequence[LogDeterminant],
    accuracy: float,
) -> list[float]:
    """How far each of the estimates `found` lies above that of half the examples, as a share."""
    examples = measurement.examples
    half = examples.random_order()[: examples.count() // 2]
    if not any(measurement.ranks.gather(lambda: len(half))):
        return []
    # The half is normalised by the trace of all examples, which estimates the same mean.
    at_resolution = _quadratures(measurement, ekfac, lambda: examples.at(half), accuracy)
    pairs = zip(resolutions, found, strict=False)
    return [at_resolution(r).excess_of(whole) / whole.value for r, whole in pairs]


def _quadratures(
    measurement: Measurement, ekfac: Ekfac, read: Callable[[], Iterable[Batch]], accuracy: float
) -> Callable[[float], Quadrature]:
    """For any κ, the quadrature of the examples that `read` yields. It works in EKFAC's basis."""
    names = list(dict.fromkeys(name for name, _ in ekfac.blocks))
    examples, dtype = WeighedExamples(measurement, read), measurement.network.dtype
    diagonal, options = ekfac.eigenvalues(), measurement.options
    seed = derive_seed(options.seed, "fisher", "probes")

    def at_resolution(resolution: float) -> Quadrature:
        # Examples that hold a share s of the Fisher add at most s · tr κF̄ to ln det(I + κF̄).
        trace = resolution * len(diagonal)
        rank = len(examples) * measurement.exact_directions
        size = min(rank, float((trace / ekfac.trace * diagonal).log1p().sum()))
        share = _FOR_LIGHT_EXAMPLES * accuracy * size / trace
        share = share if options.tolerance is None else min(share, options.tolerance)
        fisher = FisherProducts(
            measurement, names, examples, measurement.ranks.on_first(lambda: share)
        )

        def products(vectors: Sequence[Tensor]) -> Tensor:
            found = fisher([ekfac.rotate(vector.to(dtype), back=True) for vector in vectors])
            measurement.advance(1)
            return torch.stack([ekfac.rotate(row) for row in found]).double()

        return Quadrature(products, diagonal, trace / ekfac.trace, seed, fisher.left_out * trace)

    return at_resolution
