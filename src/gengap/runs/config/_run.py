"""A run's config, validated."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    field_validator,
    model_validator,
)

from gengap.runs.config._callbacks import CallbackConfig
from gengap.runs.config._data import DataConfig
from gengap.runs.config._model import ModelConfig
from gengap.runs.config._pacbayes import PacBayesConfig
from gengap.runs.config._schema import Section
from gengap.runs.config._training import AdamConfig, SGDConfig, TrainerConfig
from gengap.runs.store import decisive_settings, stored_architecture


class WandbConfig(Section):
    project: str
    entity: str | None
    group: str
    mode: Literal["offline", "online", "disabled"]


class RunConfig(Section):
    name: Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$")]
    seed: NonNegativeInt
    output_dir: Path
    fresh: bool
    stages: Annotated[tuple[Literal["train", "subspace", "certify"], ...], Field(min_length=1)]
    data: DataConfig
    model: ModelConfig
    optimizer: Annotated[SGDConfig | AdamConfig, Field(discriminator="name")]
    trainer: TrainerConfig
    callbacks: CallbackConfig | None
    pacbayes: PacBayesConfig | None = None
    logger: WandbConfig | None

    @field_validator("output_dir")
    @classmethod
    def _absolute(cls, output_dir: Path) -> Path:
        return output_dir.expanduser().absolute()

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
            "optimizer.weight_decay=0": self.optimizer.weight_decay,
            "optimizer.momentum=0.9": getattr(self.optimizer, "momentum", 0.9) != 0.9,
        }
        if "train" not in self.stages and (remedies := [k for k, v in unused.items() if v]):
            raise ValueError(
                f"Some settings apply to the stage train alone. Set {' '.join(remedies)}."
            )
        return self

    @property
    def run_dir(self) -> Path:
        """Named from all that affects the result, so that a repeated command finds its run."""
        decisive = decisive_settings(self.model_dump(mode="json", exclude_defaults=True))
        digest = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()
        return self.output_dir / f"{self.name}-seed{self.seed}-{digest[:12]}"
