"""The `pacbayes` group of the config."""

from pathlib import Path
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from gengap.pacbayes._design import Inequality, Projector, Schedule
from gengap.pacbayes._settings import Settings
from gengap.runs._schema import Section


class ScheduleSettings(Section):
    epochs: NonNegativeInt
    optimizer: Literal["sgd", "adam"]
    learning_rate: PositiveFloat
    batch_size: PositiveInt


class PacBayesSettings(Section):
    k: PositiveInt | None
    projector: Projector
    inequality: Inequality
    subspace: ScheduleSettings
    posterior: ScheduleSettings
    variance: float
    rank: int
    levels: int
    learn_scales: bool
    sharpness: float
    prior_fraction: float
    draws: int
    delta: float
    start_from: str | None

    @field_validator("start_from")
    @classmethod
    def _absolute(cls, path: str | None) -> str | None:
        return path and str(Path(path).expanduser().absolute())

    @model_validator(mode="after")
    def _can_be_certified(self) -> Self:
        if self.start_from and self.prior_fraction:
            raise ValueError(
                "A checkpoint may have seen the certified examples, so it cannot be a learnt "
                "prior. Set pacbayes.start_from=null or pacbayes.prior_fraction=0."
            )
        try:
            self.build()
        except ValueError as error:
            raise ValueError(f"pacbayes: {error}") from None
        return self

    def build(self) -> Settings:
        values = self.model_dump(exclude={"start_from"})
        for stage in ("subspace", "posterior"):
            values[stage] = Schedule(**values[stage])
        return Settings(**values)
