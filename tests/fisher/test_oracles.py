"""Agreement with curvlinops, and with the true Fisher where K-FAC is exact."""

import pytest
import torch
from curvlinops import KFACLinearOperator
from torch import nn

from gengap import fisher_spectrum, kronecker_factors
from gengap.models import MLP, LeNet
from tests.fisher import reference
from tests.fisher.builders import labelled, mlp
from tests.fisher.reference import assert_spectrum, examples_of

BACKENDS = pytest.mark.parametrize("backend", ["backpack", "native"])
MODELS = {
    "mlp": lambda: MLP(256, [7, 6], 4),
    "mlp with biases": lambda: MLP(256, [7], 4, bias=True),
    "lenet": lambda: LeNet((1, 16, 16), 4),
}


def curvlinops_factors(model, data, fisher_type):
    """For each parameter, [G, A] or [G]."""
    batches = list(zip(*(tensor.split(16) for tensor in data), strict=True))
    operator = KFACLinearOperator(
        model, nn.CrossEntropyLoss(), list(model.parameters()), batches, fisher_type=fisher_type
    )
    state = operator.state_dict()
    factors = {}
    for layer, outputs in state["gradient_covariances"].items():
        factors[f"{layer}.weight"] = [outputs, state["input_covariances"][layer]]
        if model.get_submodule(layer).bias is not None:
            factors[f"{layer}.bias"] = [outputs]
    return factors


@BACKENDS
@pytest.mark.parametrize(("fisher", "fisher_type"), [("exact", "type-2"), ("empirical",) * 2])
@pytest.mark.parametrize("name", MODELS)
def test_factors_and_effective_dimension_equal_those_of_curvlinops(
    name, fisher, fisher_type, backend
):
    model, data = MODELS[name]().double(), labelled(40, 1, 16, 16, classes=4)
    spectrum = fisher_spectrum(model, data, fisher, backend, tolerance=0, batch_size=24)
    expected = curvlinops_factors(model, data, fisher_type)

    factors = kronecker_factors(model, data, fisher, backend, tolerance=0, batch_size=24)
    assert {block.parameter for block in factors.blocks} == expected.keys()
    for block in factors.blocks:
        ours = [factor.dense()[0] for factor in (block.outputs, block.inputs) if factor]
        torch.testing.assert_close(ours, expected[block.parameter])
    torch.testing.assert_close(factors.spectrum().eigenvalues(), spectrum.eigenvalues())
    spectra = [[torch.linalg.eigvalsh(f) for f in factors] for factors in expected.values()]
    eigenvalues = torch.cat([torch.outer(*s).flatten() if len(s) == 2 else s[0] for s in spectra])
    assert spectrum.effective_dimension(60_000) == pytest.approx(
        reference.effective_dimension(eigenvalues, 60_000), rel=1e-9
    )


def block_diagonal_eigenvalues(model, data, likelihood):
    fisher = reference.dense_fisher(model, examples_of(*data), likelihood)
    blocks = torch.arange(len(fisher)).split([p.numel() for p in model.parameters()])
    values = [torch.linalg.eigvalsh(fisher[block][:, block]) for block in blocks]
    return torch.cat(values).sort(descending=True).values


@BACKENDS
def test_one_example_gives_the_true_fishers_blocks(backend):
    model, data = mlp(4, 5, 4, 3).double(), labelled(1, 4)
    expected = block_diagonal_eigenvalues(model, data, "categorical")
    assert_spectrum(fisher_spectrum(model, data, backend=backend), expected)


@BACKENDS
def test_deep_linear_regression_gives_the_true_fishers_blocks(backend):
    model = nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 2)).double()
    data = torch.randn(9, 4), torch.randn(9, 2)
    expected = block_diagonal_eigenvalues(model, data, "gaussian")
    assert_spectrum(fisher_spectrum(model, data, backend=backend), expected)


@BACKENDS
def test_float32_agrees_with_float64(backend):
    model, data = LeNet((1, 16, 16), 4), labelled(300, 1, 16, 16, classes=4)
    single = fisher_spectrum(model, data, backend=backend).effective_dimension(60_000)
    double = fisher_spectrum(model.double(), data).effective_dimension(60_000)
    assert single == pytest.approx(double, rel=1e-4)


@pytest.mark.parametrize(
    ("first", "inputs"),
    [
        (nn.Linear(3, 4), torch.randn(1, 3)),
        (nn.Embedding(5, 4), torch.tensor([[2]])),
        (nn.Conv1d(4, 4, 3, groups=2), torch.randn(1, 4, 3)),
    ],
    ids=["linear", "embedding", "grouped"],
)
def test_the_dense_form_of_one_example_is_the_true_fisher_within_its_blocks(first, inputs):
    model = nn.Sequential(first, nn.Flatten(), nn.Tanh(), nn.Linear(4, 3)).double()
    data = inputs.double() if inputs.is_floating_point() else inputs, torch.tensor([1])
    true = reference.dense_fisher(model, examples_of(*data), "categorical")
    factors = kronecker_factors(model, data, tolerance=0)
    groups = [getattr(first, "groups", 1)] * len(list(first.parameters())) + [1, 1]
    sizes = [
        p.numel() // g for p, g in zip(model.parameters(), groups, strict=True) for _ in range(g)
    ]
    inside = torch.block_diag(*(torch.ones(size, size) for size in sizes))
    torch.testing.assert_close(factors.dense(), true * inside)
