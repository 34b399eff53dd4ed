"""Gram matrices in panels, against NumPy in float64."""

import numpy as np
import pytest
import torch

from gengap.fisher.kfac import _products


@pytest.mark.parametrize("panels_of_rows", [False, True])
@pytest.mark.parametrize("side", [1, 64, 65, 400, 1601])
def test_panels_add_each_entry_of_the_triangle_once(monkeypatch, panels_of_rows, side):
    monkeypatch.setattr(_products, "_PANELS_OF_ROWS", panels_of_rows)
    monkeypatch.setattr(_products, "_MIN_SIDE", np.inf)
    rows, total = torch.randn(7, side), torch.ones(side, side)
    _products.add_gram(rows, total)
    exact = rows.double().numpy()
    np.testing.assert_allclose(np.tril(total.numpy()), np.tril(1 + exact.T @ exact), atol=1e-4)
