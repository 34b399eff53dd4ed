import copy
import itertools
import math

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch import nn

import gengap
from gengap import measures
from gengap.models import MLP


@pytest.fixture
def mlp():
    torch.manual_seed(0)
    return MLP(3, [4, 2], 3)


@pytest.fixture
def data(mlp):
    inputs = torch.randn(41, 3)
    return inputs, mlp(inputs).argmax(dim=1)


def matrices(model):
    return [weight.detach().double().numpy() for weight in model.parameters()]


def test_norm_products(mlp):
    for order, value in [
        ("fro", measures.frobenius_product(mlp)),
        (2, measures.spectral_product(mlp, (3,))),
    ]:
        assert value == pytest.approx(math.prod(np.linalg.norm(w, order) for w in matrices(mlp)))


def test_a_convolution_counts_as_an_operator():
    torch.manual_seed(0)
    convolution = nn.Conv2d(2, 3, 3, padding=1).double()
    matrix = torch.autograd.functional.jacobian(convolution, torch.zeros(2, 5, 5).double())
    expected = torch.linalg.matrix_norm(matrix.reshape(75, 50), 2).item()
    model = nn.Sequential(nn.MaxPool2d(2), convolution)
    assert measures.spectral_product(model, (2, 10, 10)) == pytest.approx(expected)
    assert convolution.bias is not None


def test_distance_from_start(mlp):
    start = copy.deepcopy(mlp.state_dict())
    start["hidden1.weight"][0, 0] += 3
    start["output.weight"][1, 1] -= 4
    assert measures.distance_from_start(mlp, start) == pytest.approx(5)


def test_path_norm_sums_over_all_paths(mlp):
    first, second, third = matrices(mlp)
    paths = itertools.product(range(3), range(4), range(2), range(3))
    total = sum((first[j, i] * second[k, j] * third[m, k]) ** 2 for i, j, k, m in paths)
    assert measures.path_norm(mlp, (3,)) == pytest.approx(math.sqrt(total))


@pytest.mark.parametrize(("pool", "weight"), [(nn.MaxPool2d(2), 1), (nn.AvgPool2d(2), 1 / 4)])
def test_paths_through_pooling_and_from_biases(pool, weight):
    convolution = nn.Conv2d(1, 1, 1)
    convolution.load_state_dict({"weight": torch.full((1, 1, 1, 1), 3), "bias": torch.tensor([4])})
    # Four positions, each with a path from the input (3²) and one from the bias (4²).
    assert measures.path_norm(nn.Sequential(convolution, pool), (1, 2, 2)) == 10 * weight


def test_margin_measures(mlp, data):
    top = mlp(data[0]).detach().sort(dim=1).values
    margin = (top[:, -1] - top[:, -2]).sort().values[4].item()  # the 10th percentile of 41
    assert measures.inverse_margin(mlp, data) == pytest.approx(1 / margin)
    singular = [np.linalg.svd(weight, compute_uv=False) for weight in matrices(mlp)]
    stable_ranks = sum((values**2).sum() / values[0] ** 2 for values in singular)
    expected = math.prod(values[0] for values in singular) * math.sqrt(stable_ranks) / margin
    assert measures.spectral_margin(mlp, data) == pytest.approx(expected)
    assert math.isnan(measures.inverse_margin(mlp, (data[0], (data[1] + 1) % 3)))


def test_fisher_rao_norm_is_that_of_the_dense_fisher(data):
    model, total = MLP(3, [4], 3, bias=True), 0.0
    theta = nn.utils.parameters_to_vector(model.parameters()).detach()
    for example in data[0]:
        for log_chance in model(example[None]).log_softmax(dim=1)[0]:
            gradients = torch.autograd.grad(log_chance, [*model.parameters()], retain_graph=True)
            along = nn.utils.parameters_to_vector(gradients) @ theta
            total += (log_chance.exp() * along**2).item() / 41
    with torch.inference_mode():
        assert measures.fisher_rao_norm(model, data) == pytest.approx(math.sqrt(total), rel=1e-5)


def test_sharpness_where_the_noisy_error_is_known():
    # Each one-hot example has two weights to itself, so its margin is N(1, 2σ²) on its own.
    model = nn.Linear(2000, 2, bias=False)
    model.load_state_dict({"weight": torch.stack([torch.ones(2000), torch.zeros(2000)])})
    data = (torch.eye(2000), torch.zeros(2000, dtype=torch.int64))
    assert measures.sharpness(model, data) == pytest.approx(2 * norm.ppf(0.9) ** 2, rel=0.08)
    assert math.isnan(measures.sharpness(model, (data[0][:50], data[1][:50] + 1)))


def test_maddox_dimension_is_a_trace():
    # At zero weights the chances are uniform, so the Fisher is exactly a Kronecker product.
    model, inputs = nn.Linear(4, 3, bias=False), torch.randn(30, 4, generator=torch.manual_seed(0))
    nn.init.zeros_(model.weight)
    fisher = np.kron(np.eye(3) / 3 - 1 / 9, inputs.T @ inputs / 30)
    spectrum = gengap.fisher_spectrum(model, (inputs, torch.arange(30) % 3))
    for alpha, used in [(0.5, 0.5), (None, 1 / 30)]:
        expected = np.trace(np.linalg.solve(fisher + used * np.eye(12), fisher))
        assert measures.maddox_dimension(spectrum, alpha) == pytest.approx(expected, rel=1e-5)


def test_measuring_leaves_the_model_and_the_random_stream(mlp, data):
    start, stream = copy.deepcopy(mlp.state_dict()), torch.get_rng_state()
    measures.baseline_measures(mlp, iter([data]), start, gengap.fisher_spectrum(mlp, data))
    torch.testing.assert_close(mlp.state_dict(), start, rtol=0, atol=0)
    assert mlp.training
    assert torch.equal(torch.get_rng_state(), stream)


@pytest.mark.parametrize("measure", [measures.inverse_margin, measures.fisher_rao_norm])
def test_a_loader_that_drops_its_last_batch_still_gives_every_example(measure):
    model = nn.Sequential(nn.Linear(4, 3))
    inputs = torch.randn(15, 4, generator=torch.Generator().manual_seed(0))
    data = inputs, model(inputs).argmax(1)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*data), 8, drop_last=True)
    assert measure(model, loader) == pytest.approx(measure(model, data), rel=1e-5)
