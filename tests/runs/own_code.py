"""A user's modules, written into the folder in which the commands run."""

NETWORK = """
import math
from torch import nn
from parts import activation


class Net(nn.Module):
    def __init__(self, input_shape, num_classes, width=8, dropout=0.0, tied=False):
        super().__init__()
        self.first = nn.Linear(math.prod(input_shape), width)
        self.second, self.third = nn.Linear(width, width), nn.Linear(width, width)
        if tied:
            self.third.weight = self.second.weight
        self.drop, self.last = nn.Dropout(dropout), nn.Linear(width, num_classes)

    def forward(self, x):
        x = self.drop(activation(self.first(x.flatten(1))))
        return self.last(activation(self.third(activation(self.second(x)))))
"""
PARTS = "from torch import relu as activation\n"
OWN = (
    "data=digits",
    "model=custom",
    "model._target_=mynet.Net",
    "trainer.max_epochs=2",
    "plots=false",
)


def write_own_code(folder):
    (folder / "mynet.py").write_text(NETWORK)
    (folder / "parts.py").write_text(PARTS)


def own_network(**arguments):
    """The same network in this process, without importing anything from the folder."""
    exec(PARTS + NETWORK.replace("from parts import activation", ""), names := {})
    return names["Net"]((1, 8, 8), 10, **arguments)
