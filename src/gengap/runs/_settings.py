"""A run's config, validated."""

import functools
import hashlib
import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from gengap.data._examples import Data
from gengap.data._load import data_root, load_data
from gengap.data._module import DataModule
from gengap.fisher._compute import check_options
from gengap.measures._local import check_settings
from gengap.runs._certify_settings import PacBayesSettings
from gengap.runs._identity import OWN_DATA, decisive_settings
from gengap.runs._model_settings import ModelSettings
from gengap.runs._schema import Section

Fraction = Annotated[float, Field(ge=0, le=1)]

_load_once = functools.lru_cache(maxsize=1)(load_data)


class DataSettings(Section):
    name: str
    root: str | None
    download: bool
    image_size: PositiveInt | None
    train_size: PositiveInt | None
    crop: PositiveInt | None
    mean: float
    std: PositiveFloat
    label_noise: Fraction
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

    def load(self) -> Data:
        root = data_root(self.root)
        return _load_once(self.name, root, download=self.download, image_size=self.image_size)

    def build(self, seed: int) -> DataModule:
        options = self.model_dump(exclude={"name", "root", "download", "image_size"})
        return DataModule(self.load(), seed=seed, **options)


class SGDSettings(Section):
    name: Literal["sgd"]
    lr: PositiveFloat
    momentum: Annotated[float, Field(ge=0, lt=1)]
    weight_decay: NonNegativeFloat

    def build(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.SGD(parameters, **self.model_dump(exclude={"name"}), fused=True)


class AdamSettings(Section):
    name: Literal["adam"]
    lr: PositiveFloat
    weight_decay: NonNegativeFloat

    def build(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.Adam(parameters, **self.model_dump(exclude={"name"}), fused=True)


class TrainerSettings(Section):
    max_epochs: NonNegativeInt
    stop_loss: PositiveFloat | None
    evaluate_every: PositiveInt
    checkpoint_every: PositiveInt
    accelerator: Literal["auto", "cpu", "gpu"]
    devices: PositiveInt
    threads: PositiveInt | None
    jobs_per_gpu: PositiveInt


class CallbackSettings(Section):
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


class WandbSettings(Section):
    project: str
    entity: str | None
    group: str
    mode: Literal["offline", "online", "disabled"]


class Settings(Section):
    name: Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$")]
    seed: NonNegativeInt
    output_dir: Path
    fresh: bool
    stages: Annotated[tuple[Literal["train", "subspace", "certify"], ...], Field(min_length=1)]
    data: DataSettings
    model: ModelSettings
    optimizer: Annotated[SGDSettings | AdamSettings, Field(discriminator="name")]
    trainer: TrainerSettings
    callbacks: CallbackSettings | None
    pacbayes: PacBayesSettings | None = None
    logger: WandbSettings | None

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
        if self.pacbayes:
            self.model.in_words()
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
