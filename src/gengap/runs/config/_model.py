"""The `model` group of the config."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import nn

from gengap.models import MLP, Architecture, LeNet
from gengap.runs.config._schema import Section


class MLPConfig(Section):
    name: Literal["mlp"]
    width: PositiveInt | tuple[PositiveInt, ...]
    depth: NonNegativeInt
    bias: bool

    @model_validator(mode="after")
    def _one_width_for_each_layer(self) -> Self:
        if isinstance(self.width, tuple) and len(self.width) != self.depth:
            raise ValueError(
                f"model.width lists {len(self.width)} layers, but model.depth is {self.depth}. "
                f"Set model.depth={len(self.width)}."
            )
        return self

    def build(self, input_shape: tuple[int, ...], num_classes: int) -> nn.Module:
        widths = self.width if isinstance(self.width, tuple) else (self.width,) * self.depth
        return MLP(math.prod(input_shape), widths, num_classes, self.bias)


class LeNetConfig(Section):
    name: Literal["lenet"]

    def build(self, input_shape: tuple[int, ...], num_classes: int) -> nn.Module:
        return LeNet(input_shape, num_classes)


class LayersConfig(Section):
    name: Literal["layers"]
    architecture: str

    @model_validator(mode="after")
    def _is_in_the_language(self) -> Self:
        Architecture(self.architecture)
        return self

    def build(self, input_shape: tuple[int, ...], num_classes: int) -> nn.Module:
        return Architecture(self.architecture).build(input_shape, num_classes)


ModelConfig = Annotated[MLPConfig | LeNetConfig | LayersConfig, Field(discriminator="name")]
