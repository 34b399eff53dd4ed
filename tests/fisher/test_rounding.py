"""A float32 model has the effective dimension of its float64 copy, at any n."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from gengap import fisher_spectrum
from gengap.fisher.kfac._gram import Gram
from gengap.fisher.kfac._rounding import _count_negative_eigenvalues
from tests.fisher.builders import Custom, labelled


def smooth(width=192, examples=1500):
    layers = nn.Linear(2, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2)
    return nn.Sequential(*layers), labelled(examples, 2, classes=2, dtype=torch.float32)


def convolutions(side, groups=1):
    layers = nn.Conv2d(1, 32, 1), nn.Conv2d(32, 32, 3, padding=1, groups=groups), nn.Flatten()
    data = labelled(200, 1, side, side, dtype=torch.float32)
    return nn.Sequential(*layers, nn.Linear(32 * side**2, 3)), data


def tied():
    model = Custom(
        lambda m, x: m.up(m.down(m.table(x))) @ m.table.weight.T,
        table=nn.Embedding(6, 96),
        down=nn.Linear(96, 2),
        up=nn.Linear(2, 96),
    )
    model.table.weight.data /= 10
    return model, (torch.randint(6, (600, 2)), torch.randint(6, (600, 2)))


def normalised():
    layers = nn.Linear(2, 128), nn.LayerNorm(128), nn.Linear(128, 2)
    return nn.Sequential(*layers), labelled(1500, 2, classes=2, dtype=torch.float32)


CASES = {
    "perceptron": (smooth, {}),
    "autograd": (smooth, {"logits": lambda z: z}),
    "backpack": (smooth, {"backend": "backpack"}),
    "dense": (lambda: smooth(16, 500), {"dense": True}),
    "pixel pairs": (lambda: convolutions(3), {}),
    "groups": (lambda: convolutions(3, groups=2), {}),
    "backpack's convolutions": (lambda: convolutions(3), {"backend": "backpack"}),
    "tied embedding": (tied, {}),
    "normalisation": (normalised, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_factors_of_low_rank_give_the_dimension_of_float64(name):
    build, options = CASES[name]
    model, data = build()
    single = fisher_spectrum(model, data, "exact", batch_size=100, **options)
    double = fisher_spectrum(copy.deepcopy(model).double(), data, "exact", **options)
    for n in (10**3, 10**6, 10**9):
        expected = double.effective_dimension(n)
        assert single.effective_dimension(n) == pytest.approx(expected, rel=0.01)


def test_heavy_rows_of_low_rank_do_not_drown_the_light_ones_before_them():
    gram = Gram((1, 128, 128), torch.device("cpu"))
    light, heavy = torch.randn(2000, 128), 1e5 * torch.randn(2000, 2) @ torch.randn(2, 128)
    rows = torch.cat([light, heavy])
    for part in rows.split(250):
        gram.add_rows(part[None])
    expected = np.linalg.svd(rows.double().numpy(), compute_uv=False) ** 2
    np.testing.assert_allclose(np.sort(gram.eigenvalues()[0])[::-1], expected, rtol=1e-3)


def test_a_well_conditioned_factor_goes_on_in_float32():
    gram, rows = Gram((1, 128, 128), torch.device("cpu")), torch.randn(1, 256, 128)
    gram.add_rows(rows)
    assert gram.precision_for(rows, 256, 1) == torch.float32


@pytest.mark.parametrize("decades", [0, 5], ids=["float32 will do", "it will not"])
def test_a_sum_in_float32_keeps_its_small_eigenvalues_in_the_solver(decades):
    gram, units = Gram((1, 512, 512), torch.device("cpu")), torch.logspace(0, decades, 512)
    rows = torch.randn(3072, 512) * units[torch.randperm(512)]
    for part in rows.split(1024):
        gram.add_rows(part[None])
    expected = np.linalg.svd(rows.double().numpy(), compute_uv=False) ** 2
    np.testing.assert_allclose(np.sort(gram.eigenvalues()[0])[::-1], expected, rtol=1e-3)


@pytest.mark.parametrize("negative", [0, 1, 17, 40])
def test_negative_eigenvalues_are_counted(negative):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 40)))[0]
    matrix = (basis * np.where(np.arange(40) < negative, -1, 2)) @ basis.T
    assert _count_negative_eigenvalues(torch.from_numpy(matrix).float().tril()[None]) == negative
