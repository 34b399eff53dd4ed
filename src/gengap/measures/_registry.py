"""The known measures, and computing several of them on shared inputs."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor, nn

from gengap._errors import GengapError
from gengap.fisher import Spectrum
from gengap.measures._built_in import BUILT_IN
from gengap.measures._inputs import Inputs
from gengap.measures._measure import Measure
from gengap.measures.classifier import isolated

Function = TypeVar("Function", bound=Callable[..., Any])

_registry = {measure.name: measure for measure in BUILT_IN}


@dataclass(frozen=True)
class MeasureValues:
    """Each measure's value by its name. Where one is NaN, `reasons` says why."""

    values: dict[str, float]
    reasons: dict[str, str]


def register(name: str | None = None, label: str | None = None) -> Callable[[Function], Function]:
    """A decorator that adds a function to the measures, under its own name unless given one.

    The function's arguments say what it needs; docs/measures.md lists what it can ask for. If it
    does not apply to a model, it raises `GengapError` with the reason.
    """
    if callable(name):
        raise GengapError("Write @register() with its parentheses.")

    def add(function: Function) -> Function:
        key = name or function.__name__
        measure = Measure(key, label or key, function)
        _refuse_built_in_name(measure)
        _registry[key] = measure
        return function

    return add


def registered_measures() -> dict[str, Measure]:
    return dict(_registry)


def select_measures(measures: Iterable[str | Measure] | None) -> list[Measure]:
    """Look names up, and drop repeats. None means all that are not `on_request`."""
    if measures is None:
        return [measure for measure in _registry.values() if not measure.on_request]
    selected: dict[str, Measure] = {}
    for entry in [measures] if isinstance(measures, str) else measures:
        measure = entry if isinstance(entry, Measure) else _registry.get(entry)
        if measure is None:
            raise GengapError(f"There is no measure {entry!r}. Choose from {', '.join(_registry)}.")
        _refuse_built_in_name(measure)
        if selected.setdefault(measure.name, measure) != measure:
            raise GengapError(f"Two measures are called {measure.name}. Give one another name.")
    return list(selected.values())


def compute_measures(
    model: nn.Module,
    data: Any = None,
    start: Mapping[str, Tensor] | None = None,
    spectrum: Spectrum | None = None,
    measures: Iterable[str | Measure] | None = None,
    *,
    n: int | None = None,
    seed: int = 0,
    distributed: bool = False,
) -> MeasureValues:
    """Compute measures. What they share is computed once, and only if one of them needs it.

    A measure that does not apply, or that fails, is NaN with a reason, and the rest go on.

    Args:
        data: The training examples, in any form that `fisher_spectrum` takes.
        start: The `state_dict` from before training.
        spectrum: The model's spectrum on `data`, if it has been measured already.
        measures: Names or `Measure`s. Default: all registered ones but the Hessian's.
        n: The size of the training set, if `data` is a part of it.
        distributed: Every rank calls this with its own share of the data.
    """
    selected = select_measures(measures)
    inputs = Inputs(model, data, seed, distributed, start=start, spectrum=spectrum, n=n)
    values, reasons = {}, {}
    for measure in selected:
        try:
            values[measure.name] = _value(measure, inputs)
        except Exception as error:
            values[measure.name], reasons[measure.name] = math.nan, str(error)
            if not isinstance(error, GengapError):
                reasons[measure.name] = f"It failed with {type(error).__name__}: {error}"
                warnings.warn(f"{measure.name} has no value. {reasons[measure.name]}", stacklevel=2)
    return MeasureValues(values, reasons)


def baseline_measures(
    model: nn.Module,
    data: Any,
    start: Mapping[str, Tensor],
    spectrum: Spectrum,
    *,
    seed: int = 0,
    distributed: bool = False,
) -> dict[str, float]:
    """The values of `compute_measures`, by name; NaN where one is undefined."""
    return compute_measures(model, data, start, spectrum, seed=seed, distributed=distributed).values


def _value(measure: Measure, inputs: Inputs) -> float:
    if inputs["distributed"] and "data" in measure.needs and "distributed" not in measure.needs:
        raise GengapError(
            "Each rank holds only a share of the data. Let the measure take `distributed` too, "
            "and combine the ranks' results itself."
        )
    arguments = {name: inputs[name] for name in measure.needs}
    if measure in BUILT_IN:
        value = measure.compute(**arguments)
    else:
        with isolated(inputs["model"]):
            value = measure.compute(**arguments)
    value = value.item() if isinstance(value, Tensor) else value
    if not math.isfinite(value):
        raise GengapError(f"Its value is {value}.")
    return value if isinstance(value, int) else float(value)


def _refuse_built_in_name(measure: Measure) -> None:
    if any(measure.name == other.name and measure != other for other in BUILT_IN):
        raise GengapError(f"{measure.name} is a built-in measure. Give yours another name.")
