import pytest
import pytorch_lightning as pl
import torch
from torch import nn

from gengap import measures
from gengap.training import BaselineMeasures


class Centring(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = nn.Sequential(nn.Linear(3, 2))

    def forward(self, inputs):
        return self.model(inputs - 5)


def test_a_forward_that_prepares_the_inputs_draws_a_warning_unless_it_is_measured_too():
    torch.manual_seed(0)
    module, inputs = Centring(), torch.randn(40, 3) + 5
    data = inputs, module(inputs).argmax(dim=1)
    with pytest.warns(UserWarning, match="forward does more than call its network"):
        BaselineMeasures(data=data, measures=["inverse_margin"]).measure(module, epoch=0)
    whole = BaselineMeasures(data=data, measures=["inverse_margin"], model="")
    expected = measures.inverse_margin(module.model, (inputs - 5, data[1]))
    assert whole.measure(module, epoch=0)["inverse_margin"] == pytest.approx(expected)
