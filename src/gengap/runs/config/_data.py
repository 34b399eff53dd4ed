"""The `data` group of the config."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from gengap._targets import TARGET
from gengap.data import AUGMENTATIONS, DataSplits, data_root
from gengap.runs.config._schema import Section, TargetSection
from gengap.runs.store import OWN_DATA, stored_splits


class _AnyDataConfig(Section):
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
    augment: str | tuple[str | dict[str, Any], ...] = "none"
    workers: NonNegativeInt = 0

    @field_validator("root")
    @classmethod
    def _absolute(cls, root: str | None) -> str | None:
        return root and str(data_root(root).resolve())

    @field_validator("augment", mode="before")
    @classmethod
    def _one_spelling(cls, augment: Any) -> Any:
        given = augment if isinstance(augment, list | tuple) else [augment]
        steps = [step for step in given if step not in (None, False, "none")]
        for step in steps:
            if step not in AUGMENTATIONS and not (isinstance(step, dict) and TARGET in step):
                raise ValueError(
                    f"data.augment has {step!r}. Give none, {', '.join(AUGMENTATIONS)}, or a list "
                    "such as [{_target_:torchvision.transforms.v2.RandomRotation,degrees:10}]."
                )
        return steps[0] if len(steps) == 1 and isinstance(steps[0], str) else steps or "none"

    @model_validator(mode="after")
    def _own_data_has_a_root(self) -> Self:
        if self.name in OWN_DATA and self.name != "custom" and not self.root:
            raise ValueError(f"data={self.name} reads your own data. Say where: data.root=PATH.")
        if self.name == "digits" and self.root:
            raise ValueError(
                "data.root is set, but the data is the built-in digits. Say what lies there: "
                "data=mnist, fashion_mnist, cifar10, cifar100, folder, idx, npz, csv or text."
            )
        return self

    def for_stages(self, stages: Collection[str]) -> Self:
        """These settings as a run with `stages` must use them."""
        if self.augment != "none" and "train" not in stages:
            raise ValueError(
                "data.augment applies to the stage train alone: a certificate needs the examples "
                "themselves. Set data.augment=none."
            )
        return self

    def load(self) -> DataSplits:
        return stored_splits(self.model_dump(mode="json"))


class ArrayDataConfig(_AnyDataConfig):
    name: Literal["digits", "mnist", "fashion_mnist", "cifar10", "cifar100", "idx", "npz"]


class FolderDataConfig(_AnyDataConfig):
    name: Literal["folder"]
    stream: bool | None = None


class CustomDataConfig(TargetSection, _AnyDataConfig):
    model_config = TargetSection.model_config

    name: Literal["custom"]


DataConfig = Annotated[
    ArrayDataConfig | FolderDataConfig | CustomDataConfig, Field(discriminator="name")
]
