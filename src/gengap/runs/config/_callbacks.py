"""The `callbacks` group of the config: what is measured, and how."""

import itertools
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from gengap.fisher import check_options
from gengap.measures.effective_dimension import check_settings
from gengap.runs.config._schema import Section


class _FisherOptions(Section):
    """Arguments of `fisher_spectrum`. None leaves one at its default."""

    layers: str | tuple[str, ...] | None = None
    exclude: str | tuple[str, ...] | None = None
    likelihood: str | None = None
    class_dim: int | None = None
    ignore_index: int | None = None
    dense: bool = False
    tolerance: Annotated[float, Field(ge=0, lt=1)] | None = None
    draws: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    memory_limit_gb: PositiveFloat | None = None
    diagonal_above: PositiveInt | None = None
    unsupported: Literal["error", "skip"] = "error"
    logits: int | str | None = None
    shift_labels: bool | None = None


class CallbackConfig(_FisherOptions):
    fisher: str
    backend: str
    examples: PositiveInt | None
    every_n_epochs: PositiveInt | None
    before_training: bool
    n: PositiveInt | Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None
    gamma: float | Annotated[tuple[float, ...], Field(min_length=1)]
    samples: NonNegativeInt
    epsilon: float | None
    baselines: bool
    measures: tuple[str | dict[str, Any], ...] = ()

    @model_validator(mode="after")
    def _can_be_measured(self) -> Self:
        check_options(self.fisher, self.backend)
        for gamma in _listed(self.gamma):
            check_settings(None, gamma, self.samples, self.epsilon)
        return self

    def fisher_options(self) -> dict[str, Any]:
        names = {"fisher", "backend", *_FisherOptions.model_fields}
        return self.model_dump(include=names, exclude_defaults=True)

    def grid(self, train_size: int) -> list[tuple[int, float]]:
        """Every pair of n and γ, checked; the first is the one that `metrics` reports."""
        pairs = list(itertools.product(_listed(self.n or train_size), _listed(self.gamma)))
        check_settings(*pairs[0], self.samples, self.epsilon)
        for n, gamma in pairs[1:]:
            check_settings(n, gamma, 0, None)
        return pairs


def _listed(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)
