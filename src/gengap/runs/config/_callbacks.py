"""The `callbacks` group of the config: what is measured, and how."""

import itertools
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from gengap.fisher import check_options
from gengap.measures.effective_dimension import check_settings
from gengap.runs.config._schema import Section


class CallbackConfig(Section):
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

    @model_validator(mode="after")
    def _can_be_measured(self) -> Self:
        check_options(self.fisher, self.backend)
        for gamma in _listed(self.gamma):
            check_settings(None, gamma, self.samples, self.epsilon)
        return self

    def grid(self, train_size: int) -> list[tuple[int, float]]:
        """Every pair of n and γ, checked; the first is the one that `metrics` reports."""
        pairs = list(itertools.product(_listed(self.n or train_size), _listed(self.gamma)))
        check_settings(*pairs[0], self.samples, self.epsilon)
        for n, gamma in pairs[1:]:
            check_settings(n, gamma, 0, None)
        return pairs


def _listed(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)
