"""The `trainer` group of the config."""

from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from gengap.runs.config._schema import Section, TargetSection

# Lightning's short names.
_PRECISIONS = {"32": "32-true", "64": "64-true", "16": "16-mixed", "bf16": "bf16-mixed"}
_Targets = tuple[TargetSection, ...] | dict[str, TargetSection] | None


class TrainerConfig(Section):
    max_epochs: NonNegativeInt
    stop_loss: PositiveFloat | None
    evaluate_every: PositiveInt
    checkpoint_every: PositiveInt
    accelerator: Literal["auto", "cpu", "gpu"]
    devices: PositiveInt
    threads: PositiveInt | None
    jobs_per_gpu: PositiveInt
    num_nodes: PositiveInt = 1
    in_process: bool = False
    stack: PositiveInt = 1
    precision: Literal["32-true", "64-true", "bf16-mixed", "16-mixed"] = "32-true"
    gradient_clip_val: PositiveFloat | None = None
    callbacks: _Targets = None
    loggers: _Targets = None

    @field_validator("precision", mode="before")
    @classmethod
    def _spelled_out(cls, precision: Any) -> Any:
        return _PRECISIONS.get(str(precision), precision)

    def specs(self, key: Literal["callbacks", "loggers"]) -> dict[str, dict[str, Any]]:
        """Each of the user's callbacks or loggers, by its key in the config."""
        given = getattr(self, key) or {}
        entries = given.items() if isinstance(given, dict) else enumerate(given)
        return {f"trainer.{key}.{name}": entry.spec() for name, entry in entries}
