"""Linear layers that are sent to oneDNN, on any processor, against float64."""

import copy

import pytest
import torch
from torch import nn

from gengap import _onednn

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def on_zen_5(monkeypatch):
    monkeypatch.setattr(_onednn, "_IS_ZEN_5", True)
    monkeypatch.setattr(_onednn, "_MIN_MULTIPLICATIONS", 1)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("inputs", [(7, 5), (3, 7, 5), (2, 3, 7, 5)])
def test_a_layer_gives_its_usual_output_by_onednn(inputs, bias):
    layer, x = nn.Linear(5, 4, bias), torch.randn(inputs).mT.contiguous().mT
    profile = torch.profiler.profile(acc_events=True)
    with torch.no_grad(), _onednn.fast_linear_layers(), profile:
        found = layer(x)
    assert "mkldnn::_linear_pointwise" in {event.name for event in profile.events()}
    torch.testing.assert_close(found, copy.deepcopy(layer).double()(x.double()).float())


def test_other_products_are_left_to_torch():
    layer, x = nn.Linear(5, 4), torch.randn(7, 5)
    with _onednn.fast_linear_layers():
        assert layer(x).requires_grad
        with torch.no_grad():
            found = [layer(x.to_sparse()), layer(x[0]), nn.functional.linear(x, layer.weight[0])]
    torch.testing.assert_close(found, [layer(x), layer(x[0]), x @ layer.weight[0]])
