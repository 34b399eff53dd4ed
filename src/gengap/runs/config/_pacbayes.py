"""The `pacbayes` group of the config. Its keys are the fields of `gengap.pacbayes.Settings`."""

from dataclasses import fields
from pathlib import Path
from typing import Any, Self

from pydantic import NonNegativeFloat, create_model, field_validator, model_validator

from gengap.pacbayes.coding import Schedule
from gengap.pacbayes.fit import Settings
from gengap.runs.config._schema import Section


def _section_for(settings: type) -> Any:
    """A `Section` with the fields of a dataclass.

    Only keyword-only fields, those added after the first release, keep their defaults. That leaves
    them out of the names of runs that do not use them.
    """
    schema: dict[str, Any] = {
        field.name: (
            _section_for(Schedule) if field.type is Schedule else field.type,
            field.default if field.kw_only else ...,
        )
        for field in fields(settings)
    }
    return create_model(f"{settings.__name__}Section", __base__=Section, **schema)


class PacBayesConfig(_section_for(Settings)):  # type: ignore[misc]
    start_from: str | None
    architecture_bits: NonNegativeFloat = 0.0
    data_free_buffers: tuple[str, ...] = ()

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
        values = self.model_dump(include={field.name for field in fields(Settings)})
        for stage in ("subspace", "posterior"):
            values[stage] = Schedule(**values[stage])
        return Settings(**values)
