"""Gram matrices in panels, against NumPy in float64."""

import numpy as np
import pytest
import torch

from gengap.fisher.kfac import _products
from gengap.fisher.kfac._gram import Gram


@pytest.mark.parametrize("is_intel", [False, True])
@pytest.mark.parametrize("side", [1, 64, 65, 400, 1601])
def test_panels_add_each_entry_of_the_triangle_once(monkeypatch, is_intel, side):
    monkeypatch.setattr(_products, "_IS_INTEL", is_intel)
    monkeypatch.setattr(_products, "_MIN_SIDE", np.inf)
    rows, total = torch.randn(7, side), torch.ones(side, side)
    _products.add_gram(rows, total)
    exact = rows.double().numpy()
    np.testing.assert_allclose(np.tril(total.numpy()), np.tril(1 + exact.T @ exact), atol=1e-4)


@pytest.mark.parametrize("is_intel", [False, True])
@pytest.mark.parametrize("side", [50, 65, 400])
def test_two_threads_sum_rows_of_any_count_layout_and_scale(monkeypatch, is_intel, side):
    monkeypatch.setattr(_products, "_IS_INTEL", is_intel)
    generator = torch.Generator().manual_seed(0)
    gram, expected = Gram((1, side, side), torch.device("cpu")), np.zeros((side, side))
    for step in range(40):
        torch.set_num_threads(1 if step % 7 == 0 else 2)
        rows, scale = torch.randn(600 + step, side, generator=generator), 0.5 if step < 35 else 3
        gram.add_rows((rows.T.contiguous().T if step % 3 else rows)[None], scale)
        exact = rows.double().numpy()
        expected += scale * exact.T @ exact
    np.testing.assert_allclose(np.tril(gram.total()[0]), np.tril(expected), rtol=1e-5, atol=2e-3)
