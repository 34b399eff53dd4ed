"""`model=pretrained`."""

from pathlib import Path
from typing import Literal, Self

from pydantic import field_validator, model_validator

from gengap.models import Architecture
from gengap.runs.config._schema import Section


class PretrainedConfig(Section):
    name: Literal["pretrained"]
    backbone: str
    architecture: str

    @field_validator("backbone")
    @classmethod
    def _absolute_if_folder(cls, backbone: str) -> str:
        folder = Path(backbone).expanduser()
        return str(folder.absolute()) if folder.is_dir() else backbone

    @model_validator(mode="after")
    def _is_in_the_language(self) -> Self:
        Architecture(self.architecture, backbone=self.backbone)
        return self
