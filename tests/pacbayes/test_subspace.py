import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from gengap import GengapError
from gengap._seeds import stable_generator
from gengap.models import LeNet
from gengap.pacbayes import Subspace


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.output = nn.Embedding(5, 4), nn.Linear(4, 5)
        self.output.weight = self.embedding.weight

    def forward(self, tokens):
        return self.output(self.embedding(tokens).mean(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0][:, -1]


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.dropout = nn.Conv2d(2, 3, 2), nn.Dropout()

    def forward(self, x):
        x = self.dropout(self.conv(x)).view(len(x), -1)
        return x if x.sum() > -1e9 else -x


def shared_layer():
    layer = nn.Linear(4, 4)
    return nn.Sequential(nn.Tanh(), layer, nn.ReLU(), layer)


NETWORKS = {
    LeNet: lambda: torch.rand(3, 1, 28, 28),
    Tied: lambda: torch.randint(5, (3, 6)),
    Recurrent: lambda: torch.randn(3, 5, 3),
    Viewing: lambda: torch.randn(3, 2, 3, 3),
    shared_layer: lambda: torch.randn(3, 4),
}


def basis(subspace):
    return subspace.project(torch.eye(len(subspace.coordinates))).T


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("projector", ["dense", "kronecker"])
@pytest.mark.parametrize("factory", NETWORKS)
def test_any_network_runs_at_theta0_plus_bv(factory, projector):
    torch.manual_seed(0)
    subspace, inputs = Subspace(factory, 7, projector=projector), NETWORKS[factory]()
    start, draws = parameters_to_vector(subspace.start()), torch.randn(3, 7)
    scales = torch.ones(len(subspace.start()))
    each = subspace.scores_for_each(subspace.features(inputs), draws, scales)
    for index, v in enumerate(draws):
        plain = factory().eval()
        nn.utils.vector_to_parameters(start + basis(subspace) @ v, plain.parameters())
        subspace.load_state_dict({"coordinates": v})
        torch.testing.assert_close(subspace.train()(inputs), plain(inputs))
        torch.testing.assert_close(subspace.network(v)(inputs), plain(inputs))
        torch.testing.assert_close(each[index], plain(inputs)[index])
    subspace(inputs).square().sum().backward()
    assert subspace.coordinates.grad.all()


def test_the_dense_basis_is_gram_schmidt_on_the_seeds_gaussians():
    found = basis(Subspace(lambda: nn.Linear(9, 5), 6, projector="dense", seed=3))
    gaussian = stable_generator(3, "basis", "dense").standard_normal((6, 50))
    expected = np.linalg.solve(np.linalg.cholesky(gaussian @ gaussian.T), gaussian).T
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_kronecker_basis_is_nearly_orthonormal_and_reaches_small_layers():
    found = basis(Subspace(LeNet, 90))
    torch.testing.assert_close(found.T @ found, torch.eye(90), atol=0.01, rtol=0)
    assert torch.linalg.matrix_rank(found[:150], atol=1e-5) == 90


def test_the_seed_alone_gives_the_subspace_and_the_callers_stream_stays():
    torch.manual_seed(1)
    first, expected = Subspace(Tied, 5), torch.rand(1)
    torch.manual_seed(1)
    assert torch.rand(1) == expected
    again, other = Subspace(Tied, 5), Subspace(Tied, 5, seed=1)
    for read in (basis, lambda subspace: subspace.start()[0]):
        assert torch.equal(read(first), read(again))
        assert not torch.equal(read(first), read(other))


@pytest.mark.parametrize(
    ("k", "projector", "words"),
    [(0, "dense", "Choose k"), (10**5, "kronecker", "Choose k"), (40_000, "dense", "kronecker")],
)
def test_impossible_subspaces_are_refused(k, projector, words):
    with pytest.raises(GengapError, match=words):
        Subspace(LeNet, k, projector=projector)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_ten_million_weights_in_ten_thousand_dimensions_fit_in_a_gigabyte():
    script = """
import pathlib, re, torch
from gengap.pacbayes import Subspace
subspace = Subspace(lambda: torch.nn.Linear(10_000, 1000), k=10_000)
subspace(torch.rand(8, 10_000)).sum().backward()
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""
    kilobytes = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert int(kilobytes.stdout) * 1024 < 10**9
