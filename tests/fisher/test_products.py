"""The products that depend on the processor, each on any processor, against float64."""

import numpy as np
import pytest
import torch
from torch import nn

from gengap import _onednn, fisher_spectrum
from gengap.fisher.kfac import _products
from gengap.fisher.kfac._gram import Gram


@pytest.fixture
def on_zen_5(monkeypatch, two_threads):
    monkeypatch.setattr(_onednn, "_IS_ZEN_5", True)
    monkeypatch.setattr(_onednn, "_MIN_MULTIPLICATIONS", 1)


@pytest.mark.parametrize("side", [1, 64, 65, 400, 1601])
def test_panels_add_each_entry_of_the_triangle_once(monkeypatch, side):
    monkeypatch.setattr(_products, "_MIN_SIDE", np.inf)
    rows, total = torch.randn(7, side), torch.ones(side, side)
    _products.add_gram(rows, total)
    exact = rows.double().numpy()
    np.testing.assert_allclose(np.tril(total.numpy()), np.tril(1 + exact.T @ exact), atol=1e-4)


@pytest.mark.parametrize("side", [50, 65, 400])
def test_two_threads_sum_rows_of_any_count_layout_and_scale(two_threads, side):
    generator = torch.Generator().manual_seed(0)
    gram, expected = Gram((1, side, side), torch.device("cpu")), np.zeros((side, side))
    for step in range(40):
        torch.set_num_threads(1 if step % 7 == 0 else 2)
        rows, scale = torch.randn(600 + step, side, generator=generator), 0.5 if step < 35 else 3
        gram.add_rows((rows.T.contiguous().T if step % 3 else rows)[None], scale)
        exact = rows.double().numpy()
        expected += scale * exact.T @ exact
    np.testing.assert_allclose(np.tril(gram.total()[0]), np.tril(expected), rtol=1e-5, atol=2e-3)


@pytest.mark.parametrize("count", [511, 512, 1100])
@pytest.mark.parametrize("by_columns", [False, True])
def test_onednn_adds_each_row_once(on_zen_5, count, by_columns):
    rows = torch.randn(400, count).T if by_columns else torch.randn(count, 400)
    total = torch.ones(400, 400)
    _products.add_gram(rows, total)
    exact = rows.double().numpy()
    np.testing.assert_allclose(np.tril(total.numpy()), np.tril(1 + exact.T @ exact), atol=3e-3)


@pytest.mark.parametrize("leading", [(), (6,), (2, 3), (0,)])
def test_onednn_takes_weights_and_inputs_of_any_layout(on_zen_5, leading):
    inputs, bias = torch.randn(*leading, 8)[..., ::2], torch.randn(5)
    for weight in (torch.randn(5, 4), torch.randn(4, 5).T, torch.randn(5, 9)[:, 2:6]):
        expected = inputs.double().numpy() @ weight.double().numpy().T + bias.numpy()
        np.testing.assert_allclose(_products.linear(inputs, weight, bias), expected, atol=1e-5)


def test_a_model_that_changes_onednns_output_in_place_has_its_float64_spectrum(on_zen_5):
    layers = nn.Linear(6, 400), nn.ReLU(inplace=True), nn.Linear(400, 2)
    model = nn.Sequential(*layers, nn.Flatten(), nn.LayerNorm(20), nn.Linear(20, 3))
    inputs, targets = torch.randn(60, 10, 6), torch.randint(3, (60,))
    found = fisher_spectrum(model, (inputs, targets), batch_size=60)
    expected = fisher_spectrum(model.double(), (inputs.double(), targets))
    assert found.effective_dimension() == pytest.approx(expected.effective_dimension(), rel=1e-4)
