"""The `data` group of the config."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from gengap.data import DataSplits, data_root
from gengap.runs.config._schema import Section
from gengap.runs.store import OWN_DATA, stored_splits


class DataConfig(Section):
    name: str
    root: str | None
    download: bool
    image_size: PositiveInt | None
    train_size: PositiveInt | None
    crop: PositiveInt | None
    mean: float
    std: PositiveFloat
    label_noise: Annotated[float, Field(ge=0, le=1)]
    batch_size: PositiveInt

    @field_validator("root")
    @classmethod
    def _absolute(cls, root: str | None) -> str | None:
        return root and str(data_root(root).resolve())

    @model_validator(mode="after")
    def _own_data_has_a_root(self) -> Self:
        if self.name in OWN_DATA and not self.root:
            raise ValueError(f"data={self.name} reads your own data. Say where: data.root=PATH.")
        if self.name == "digits" and self.root:
            raise ValueError(
                "data.root is set, but the data is the built-in digits. Say what lies there: "
                "data=mnist, fashion_mnist, cifar10, folder, idx or npz."
            )
        return self

    def load(self) -> DataSplits:
        return stored_splits(self.model_dump())
