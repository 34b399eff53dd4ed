import pytest
import torch
from scipy import stats
from torch import nn

import gengap
from gengap.pacbayes import Subspace
from gengap.pacbayes.proof import Gaussian, SubspaceClassifier
from tests.pacbayes.builders import QUICK, blobs, network


class Opaque(nn.Linear):
    """The same map, which gets no shortcut for linear heads."""


def classifier(layer, weights):
    def zero_start():
        network = layer(1, 2, bias=False)
        nn.init.zeros_(network.weight)
        return network

    return SubspaceClassifier(Subspace(zero_start, None), weights, torch.tensor([2.0]))


def noisy(layer):
    """On the input 1, the margin of class 0 is N(1, 2)."""
    return classifier(layer, Gaussian(torch.tensor([1.0, 0]), torch.zeros(1), torch.zeros(1, 0)))


def ones(n):
    return torch.ones(n, 1), torch.zeros(n, dtype=torch.int64)


@pytest.mark.parametrize("layer", [nn.Linear, Opaque])
def test_every_example_and_pass_has_an_independent_draw(layer):
    """On identical examples, a draw shared by two would double the variance of the count."""
    subject, risk = noisy(layer), stats.norm.cdf(-(0.5**0.5))
    counts = torch.tensor([subject.count_errors(ones(512), 2, seed) for seed in range(150)])
    mean, variance = stats.binom.stats(1024, risk)
    assert counts.float().mean() == pytest.approx(mean, abs=4 * (variance / 150) ** 0.5)
    assert 0.65 < counts.float().var() / variance < 1.4


@pytest.mark.parametrize("n", [1, 255, 257])
def test_every_example_counts_once_in_each_pass(n):
    always_wrong = classifier(nn.Linear, torch.tensor([0.0, 1]))
    assert always_wrong.count_errors(ones(n), passes=3) == 3 * n


@pytest.mark.parametrize("weights", [[0.0, 0], [torch.nan, 0], [1, torch.nan]])
def test_ties_and_nan_count_as_errors(weights):
    assert classifier(nn.Linear, torch.tensor(weights)).count_errors(ones(5)) == 5


def test_the_count_does_not_depend_on_how_many_weights_fit_in_memory(monkeypatch):
    expected = noisy(Opaque).count_errors(ones(300), 2)
    monkeypatch.setattr(f"{SubspaceClassifier.__module__}._WEIGHTS_AT_ONCE", 14)
    assert noisy(Opaque).count_errors(ones(300), 2) == expected


def test_autocast_does_not_reach_the_count():
    barely_right = classifier(nn.Linear, torch.tensor([1.0001, 1]))
    with torch.autocast("cpu"):
        assert barely_right.count_errors(ones(5)) == 0


def count_on_rank(rank, folder):
    torch.distributed.init_process_group(
        "gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2
    )
    shared = noisy(Opaque).count_errors(ones(700), 3, shared=True)
    (folder / str(rank)).write_text(f"{shared} {own_bound(rank)}")
    torch.distributed.destroy_process_group()


def own_bound(seed):
    return gengap.certify(network, blobs(600, seed), QUICK).certificate.error_bound


@pytest.mark.slow
def test_two_ranks_share_a_count_exactly_and_keep_a_users_problems_apart(tmp_path):
    torch.multiprocessing.spawn(count_on_rank, (tmp_path,), nprocs=2)
    alone = noisy(Opaque).count_errors(ones(700), 3)
    for rank in (0, 1):
        assert (tmp_path / str(rank)).read_text() == f"{alone} {own_bound(rank)}"
