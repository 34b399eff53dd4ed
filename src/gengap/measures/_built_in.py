"""The measures that come with gengap."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from gengap._batches import Batch, Shard
from gengap._errors import GengapError
from gengap.fisher import Ranks, Spectrum
from gengap.measures import _curvature, _spectral, norms
from gengap.measures._clustering import dbi_mixup
from gengap.measures._flatness import pacbayes_measure
from gengap.measures._measure import Measure
from gengap.measures._sensitivity import fisher_sensitivity
from gengap.measures.leave_one_out import leave_one_out_error

_Options = Mapping[str, Any]


def _with_options(function: Callable[..., float]) -> Callable[..., float]:
    """`function` as a measure that passes on those of `measure_options` which it takes."""
    arguments = inspect.signature(function).parameters.values()
    keywords = {x.name for x in arguments if x.kind == x.KEYWORD_ONLY}
    takes_all = any(x.kind == x.VAR_KEYWORD for x in arguments)

    def compute(measure_options: _Options, **inputs: Any) -> float:
        taken = {k: v for k, v in measure_options.items() if takes_all or k in keywords}
        return function(**inputs, **taken)

    needs = [x.name for x in arguments if x.kind == x.POSITIONAL_OR_KEYWORD] + ["measure_options"]
    signature = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in needs]
    vars(compute)["__signature__"] = inspect.Signature(signature)
    return compute


def _maddox_dimension(spectrum: Spectrum, variance: float) -> float:
    return _spectral.maddox_dimension(spectrum, variance / spectrum.data_size)


def _leave_one_out_error(
    model: nn.Module, data: Shard, start: Mapping[str, Tensor], n: int, **options: Any
) -> float:
    shares = Ranks(options["distributed"]).gather(lambda: sum(Batch.of(x).size for x in data))
    if (count := sum(shares)) < n:
        raise GengapError(f"This measure needs all {n:,} training examples, and got {count:,}.")
    return leave_one_out_error(model, data, start, **options)


def _spectral_margin(
    model: nn.Module, input_shape: tuple[int, ...], margin: float, *, logits: Any = None
) -> float:
    return norms.spectral_complexity(model, input_shape, logits=logits) / margin


def _path_norm_over_margin(
    model: nn.Module, input_shape: tuple[int, ...], margin: float, n: int, *, logits: Any = None
) -> float:
    return norms.path_norm(model, input_shape, logits=logits) / (margin * math.sqrt(n))


def _pacbayes_init(
    model: nn.Module,
    start: Mapping[str, Tensor],
    sigma: float,
    n: int,
    *,
    layers: Any = None,
    exclude: Any = None,
) -> float:
    distance = norms.distance_from_start(model, start, layers=layers, exclude=exclude)
    return pacbayes_measure(distance, sigma, n)


def _pacbayes_orig(
    model: nn.Module, sigma: float, n: int, *, layers: Any = None, exclude: Any = None
) -> float:
    origin = {name: x.new_zeros(()).expand_as(x) for name, x in model.named_parameters()}
    return _pacbayes_init(model, origin, sigma, n, layers=layers, exclude=exclude)


_FUNCTIONS: dict[str, tuple[str, Callable[..., float]]] = {
    "laplace_complexity": ("Laplace complexity", _spectral.laplace_complexity),
    "fisher_sensitivity": ("Fisher sensitivity", fisher_sensitivity),
    "maddox_dimension": ("Maddox dimension", _maddox_dimension),
    "num_parameters": ("Parameter count", lambda model: sum(map(Tensor.numel, model.parameters()))),
    "frobenius_product": ("Product of Frobenius norms", norms.frobenius_product),
    "spectral_product": ("Product of spectral norms", norms.spectral_product),
    "distance_from_start": ("Distance from the start", norms.distance_from_start),
    "path_norm": ("Path norm", norms.path_norm),
    "inverse_margin": ("Inverse margin", lambda margin: 1 / margin),
    "spectral_margin": ("Spectrally normalised margin", _spectral_margin),
    "fisher_rao_norm": ("Fisher–Rao norm", _curvature.fisher_rao_norm),
    "sharpness": ("PAC-Bayes sharpness", lambda sigma: sigma**-2),
    # These five are √(value / n), as Dziugaite et al. (2020) report them.
    "pacbayes_orig": ("PAC-Bayes, from 0", _pacbayes_orig),
    "pacbayes_init": ("PAC-Bayes, from the start", _pacbayes_init),
    "pacbayes_flatness": ("PAC-Bayes flatness", lambda sigma, n: 1 / (sigma * math.sqrt(n))),
    "magnitude_flatness": (
        "Magnitude-aware flatness",
        lambda magnitude_sigma, n: 1 / (magnitude_sigma * math.sqrt(n)),
    ),
    "path_norm_over_margin": ("Path norm over margin", _path_norm_over_margin),
    "leave_one_out_error": ("Leave-one-out error", _leave_one_out_error),
}
_ON_REQUEST: dict[str, tuple[str, Callable[..., float]]] = {
    "dbi_mixup": ("Davies-Bouldin index × mixup error", dbi_mixup),
    "hessian_top_eigenvalue": ("Hessian's top eigenvalue", _curvature.hessian_top_eigenvalue),
    "hessian_trace": ("Hessian's trace", _curvature.hessian_trace),
}

BUILT_IN = tuple(
    Measure(name, label, _with_options(function), on_request=name in _ON_REQUEST)
    for name, (label, function) in (_FUNCTIONS | _ON_REQUEST).items()
)
