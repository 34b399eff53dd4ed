"""The `model` group of the config."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import nn

from gengap._errors import GengapError
from gengap.models import MLP, Architecture, LeNet
from gengap.runs._schema import Section


class MLPSettings(Section):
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
        return MLP(math.prod(input_shape), self._widths(), num_classes, self.bias)

    def in_words(self) -> Architecture:
        """The network as a certificate names and charges it."""
        if self.bias:
            raise GengapError(
                "The design code has no MLP with biases. Set model.bias=false, or write "
                "model=layers 'model.architecture=linear 110 relu linear 110 relu output'."
            )
        return Architecture(" ".join(["mlp", *map(str, self._widths())]))

    def _widths(self) -> tuple[int, ...]:
        return self.width if isinstance(self.width, tuple) else (self.width,) * self.depth


class LeNetSettings(Section):
    name: Literal["lenet"]

    def build(self, input_shape: tuple[int, ...], num_classes: int) -> nn.Module:
        return LeNet(input_shape, num_classes)

    def in_words(self) -> Architecture:
        return Architecture("lenet")


class LayersSettings(Section):
    name: Literal["layers"]
    architecture: str

    @model_validator(mode="after")
    def _is_in_the_language(self) -> Self:
        self.in_words()
        return self

    def build(self, input_shape: tuple[int, ...], num_classes: int) -> nn.Module:
        return self.in_words().build(input_shape, num_classes)

    def in_words(self) -> Architecture:
        return Architecture(self.architecture)


ModelSettings = Annotated[MLPSettings | LeNetSettings | LayersSettings, Field(discriminator="name")]
