"""A run's config, validated."""

import functools
import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gengap.runs.config._callbacks import CallbackConfig
from gengap.runs.config._data import DataConfig
from gengap.runs.config._model import ModelConfig
from gengap.runs.config._optimization import OptimizerConfig, SchedulerConfig
from gengap.runs.config._pacbayes import PacBayesConfig
from gengap.runs.config._schema import Section
from gengap.runs.config._trainer import TrainerConfig
from gengap.runs.store import decisive_settings, input_digests, stored_architecture


class WandbConfig(Section):
    project: str
    entity: str | None
    group: str
    mode: Literal["offline", "online", "disabled"]


class RunConfig(Section):
    name: Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$")]
    seed: NonNegativeInt
    output_dir: Path
    plots: bool = True
    fresh: bool
    stages: Annotated[tuple[Literal["train", "subspace", "certify"], ...], Field(min_length=1)]
    data: DataConfig
    model: ModelConfig
    weights: Path | None = None
    optimizer: OptimizerConfig
    scheduler: SchedulerConfig | None = None
    trainer: TrainerConfig
    callbacks: CallbackConfig | None
    pacbayes: PacBayesConfig | None = None
    logger: WandbConfig | None

    @field_validator("data")
    @classmethod
    def _suited_to_the_stages(cls, data: DataConfig, info: ValidationInfo) -> DataConfig:
        return data.for_stages(info.data.get("stages", ("train",)))

    @field_validator("output_dir", "weights")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @model_validator(mode="after")
    def _every_setting_has_its_stage(self) -> Self:
        if (self.pacbayes is None) != (set(self.stages) == {"train"}):
            raise ValueError(
                "The pacbayes settings go with the stages certify and subspace. Set both, as in "
                "pacbayes=default 'stages=[train,certify]', or neither."
            )
        if self.pacbayes and self.model.name != "custom":
            stored_architecture(self.model.model_dump())
        unused = {
            "callbacks=none": self.callbacks,
            "trainer.stop_loss=null": self.trainer.stop_loss,
            "optimizer.weight_decay=0": getattr(self.optimizer, "weight_decay", 0),
            "optimizer.momentum=0.9": getattr(self.optimizer, "momentum", 0.9) != 0.9,
            "scheduler=none": self.scheduler,
            "weights=null": self.weights,
            "trainer.precision=32": self.trainer.precision != "32-true",
            "trainer.gradient_clip_val=null": self.trainer.gradient_clip_val,
            "trainer.callbacks=null": self.trainer.callbacks,
        }
        if "train" not in self.stages and (remedies := [k for k, v in unused.items() if v]):
            raise ValueError(
                f"Some settings apply to the stage train alone. Set {' '.join(remedies)}."
            )
        return self

    @model_validator(mode="after")
    def _the_model_can_read_the_data(self) -> Self:
        if self.data.name == "text" and self.model.name not in ("custom", "pretrained"):
            raise ValueError(
                f"data=text gives bytes, which model={self.model.name} cannot read. Choose "
                "model=pretrained with a text backbone, or model=custom."
            )
        return self

    @model_validator(mode="after")
    def _the_warmup_ends(self) -> Self:
        warmup, epochs = getattr(self.scheduler, "warmup_epochs", 0), self.trainer.max_epochs
        if 0 < epochs <= warmup:
            raise ValueError(
                f"scheduler.warmup_epochs is {warmup:g}, which leaves none of trainer.max_epochs="
                f"{epochs} for the schedule. Shorten the warm-up."
            )
        return self

    @functools.cached_property
    def inputs(self) -> dict[str, str]:
        """The SHA-256 of each of the user's modules and weights files that the run rests on."""
        return input_digests(self.model_dump(mode="json"))

    @functools.cached_property
    def run_dir(self) -> Path:
        """Named from all that affects the result, so that a repeated command finds its run."""
        decisive = decisive_settings(self.model_dump(mode="json", exclude_defaults=True))
        decisive |= {"inputs": self.inputs} if self.inputs else {}
        digest = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()
        return self.output_dir / f"{self.name}-seed{self.seed}-{digest[:12]}"
