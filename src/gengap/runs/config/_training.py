"""The `optimizer` and `trainer` groups of the config."""

from collections.abc import Iterable
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from gengap.runs.config._schema import Section


class _Optimizer(Section):
    name: str
    lr: PositiveFloat
    weight_decay: NonNegativeFloat

    def build(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[self.name]
        return kind(parameters, **self.model_dump(exclude={"name"}), fused=True)


class SGDConfig(_Optimizer):
    name: Literal["sgd"]
    momentum: Annotated[float, Field(ge=0, lt=1)]


class AdamConfig(_Optimizer):
    name: Literal["adam"]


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
