"""Small models and data for the Fisher tests."""

from itertools import pairwise

import torch
from torch import nn


class Custom(nn.Module):
    """A model from named parts and a function `forward(self, x)`."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def mlp(*sizes, bias=True):
    layers = []
    for fan_in, fan_out in pairwise(sizes):
        layers += [nn.Linear(fan_in, fan_out, bias=bias), nn.LeakyReLU()]
    return nn.Sequential(*layers[:-1])


def labelled(examples, *shape, classes=3, dtype=torch.float64):
    return torch.randn(examples, *shape, dtype=dtype), torch.randint(classes, (examples,))


def randomised(model):
    """In float64, with no parameter or running statistic left at 0 or 1."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
        for buffer in model.buffers():
            if buffer.is_floating_point():
                buffer.add_(torch.rand_like(buffer))
    return model.double()
