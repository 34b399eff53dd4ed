"""One drawn network, the contrasts of a linear head, and classifiers with one logit."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy import stats
from torch import nn
from torch.distributions import MultivariateNormal

import gengap
from gengap.pacbayes import Settings, Subspace
from gengap.pacbayes.proof import Gaussian, SubspaceClassifier
from tests.bounds.reference import bound_from_terms
from tests.pacbayes.builders import KINDS, QUICK, blobs, linear, network

DRAWN = replace(QUICK, inequality="disintegrated", k=None)


def density(gaussian):
    exact = Gaussian(*(tensor.double() for tensor in gaussian.tensors().values()))
    root = exact.draw(torch.eye(len(exact.mean), dtype=torch.float64)) - exact.mean
    return MultivariateNormal(exact.mean, root.T @ root)


def log_ratio(gaussian, v, prior_mean, variance):
    prior = stats.norm(prior_mean.numpy(), variance**0.5).logpdf(v.double().numpy()).sum()
    return density(gaussian).log_prob(v.double()).item() - prior


@pytest.mark.parametrize(("columns", "rank", "variances"), [(12, 0, 12), (12, 3, 1), (4, 2, 12)])
def test_the_ratio_is_that_of_the_densities_and_averages_to_the_kl(columns, rank, variances):
    torch.manual_seed(0)
    gaussian = Gaussian(torch.randn(12), torch.randn(variances), 0.3 * torch.randn(columns, rank))
    mean, generator = torch.randn(12), np.random.RandomState(0)
    vectors, ratios = zip(
        *(gaussian.draw_one(generator, mean, 0.7) for _ in range(500)), strict=True
    )
    assert ratios[0] == pytest.approx(log_ratio(gaussian, vectors[0], mean, 0.7), abs=1e-3)
    assert np.mean(ratios) == pytest.approx(gaussian.kl(mean, 0.7), abs=4 * stats.sem(ratios))


def test_the_bound_is_about_the_exported_weights(tmp_path):
    inputs, targets = data = blobs(600)
    result = gengap.certify(network, data, DRAWN)
    result.save(tmp_path)
    c, deployed = result.certificate, result.network()
    posterior = Gaussian(**safetensors.torch.load_file(tmp_path / "posterior.safetensors"))
    pairs = zip(deployed.parameters(), Subspace(network, None).start(), strict=True)
    v = torch.cat([(weight.detach() - start).flatten() for weight, start in pairs])
    ratio = log_ratio(posterior, v, torch.zeros(len(v)), c.design.width)
    assert c.kl == pytest.approx(ratio, abs=1e-2)
    assert not torch.allclose(v, posterior.mean, atol=1e-3)
    assert c.counts.errors == (deployed(inputs).argmax(1) != targets).sum()
    assert torch.equal(result.predict(inputs), deployed(inputs).argmax(1))
    assert c.error_bound == pytest.approx(bound_from_terms(c.to_record()), rel=1e-8)
    assert (c.classifier, c.counts.draws, c.vacuous) == ("deterministic", 600, False)


def test_more_candidates_come_from_the_same_posterior_and_tighten_the_bound():
    one, many = (
        gengap.certify(linear, blobs(600), replace(DRAWN, candidates=count)).certificate
        for count in (1, 64)
    )
    assert one.files == many.files
    assert many.error_bound < one.error_bound


def test_a_linear_head_moves_in_an_orthonormal_basis_of_its_contrasts():
    subspace = Subspace(linear, None, contrasts=True)
    basis = subspace.project(torch.eye(12))
    torch.testing.assert_close(basis @ basis.T, torch.eye(12))
    torch.testing.assert_close(basis.view(12, 3, 6).sum(1), torch.zeros(12, 6))
    x, v = blobs(5)[0], torch.arange(12.0)
    change = subspace.scores(x, v) - subspace.scores(x, 0 * v)
    torch.testing.assert_close(change, subspace.rows_to_scores(x @ v.view(2, 6).T))
    moved = gengap.certify(linear, blobs(200), DRAWN).network().weight - subspace.start()[0]
    assert moved.sum(0).abs().max() < 1e-5 < moved.abs().min()


class Squeezed(nn.Linear):
    def forward(self, x):
        return super().forward(x).squeeze()


@pytest.mark.parametrize("kind", ["drawn", "low rank", "quantised"])
@pytest.mark.parametrize("layer", [nn.Linear, Squeezed])
def test_one_logit_is_a_classifier_of_two_classes(layer, kind, tmp_path):
    inputs, classes = blobs(1200)
    inputs, labels = inputs[classes < 2], classes[classes < 2]
    data = inputs, labels.float()[:, None]

    def factory():
        return layer(6, 1, bias=False)

    result = gengap.certify(factory, data, replace(KINDS[kind], k=None))
    result.save(tmp_path)
    c = gengap.verify(tmp_path, factory, data).certificate
    errors = ((result.network()(inputs).flatten() > 0) != labels).sum()
    assert errors / len(labels) < c.error_bound < 0.3
    assert c.classifier == "stochastic" or c.counts.errors == errors


def test_the_noise_of_one_logit_is_that_of_its_weights():
    subspace = Subspace(lambda: nn.Linear(1, 1, bias=False), None)
    weights = Gaussian(1 - subspace.start()[0][0], torch.zeros(1), torch.zeros(1, 0))
    ones = torch.ones(20_000, 1), torch.ones(20_000, dtype=torch.int64)
    errors = SubspaceClassifier(subspace, weights, torch.ones(1)).count_errors(ones)
    assert errors / 20_000 == pytest.approx(stats.norm.cdf(-1), abs=0.01)


class RandomFeatures(nn.Module):
    """Its last two layers share weights that start at zero, and its mask is never random."""

    def __init__(self, unstored=None):
        super().__init__()
        self.register_buffer("filters", torch.randn(6, 3), persistent=unstored != "filters")
        self.register_buffer("mask", torch.ones(3), persistent=False)
        self.order = torch.randperm(6).tolist() if unstored == "order" else list(range(6))
        self.inner, self.outer = nn.Linear(3, 3), nn.Linear(3, 3)
        self.outer.weight = nn.init.zeros_(self.inner.weight)

    def forward(self, x):
        return self.outer(self.inner(x[:, self.order] @ self.filters * self.mask).tanh())


def certify_features(unstored=None):
    factory = partial(RandomFeatures, unstored)
    return gengap.certify(factory, blobs(200), DRAWN, data_free_buffers=["filters", "mask"])


def test_an_export_is_the_certified_network(tmp_path):
    result, loaded, (inputs, _) = certify_features(), RandomFeatures(), blobs(20)
    result.export(tmp_path / "network.safetensors")
    loaded.load_state_dict(safetensors.torch.load_file(tmp_path / "network.safetensors"))
    assert torch.equal(loaded(inputs), result.network()(inputs))


@pytest.mark.parametrize("unstored", ["filters", "order"])
def test_an_export_that_would_lack_a_random_part_is_refused(tmp_path, unstored):
    with pytest.raises(gengap.GengapError, match="state_dict leaves out"):
        certify_features(unstored).export(tmp_path / "network.safetensors")


class HoldsATuple(nn.Linear):
    def __init__(self):
        super().__init__(6, 3)
        self.pair = self.weight, self.bias

    def forward(self, x):
        return super().forward(x) + nn.functional.linear(x, *self.pair)


class OwnDraws(nn.Module):
    generator = np.random.default_rng(0)

    def __init__(self):
        super().__init__()
        self.register_buffer("filters", torch.tensor(self.generator.normal(size=(6, 64))).float())

    def forward(self, x):
        return x @ self.filters


def test_a_parameter_that_training_could_not_replace_is_refused():
    with pytest.raises(gengap.GengapError, match="through a tuple"):
        gengap.certify(HoldsATuple, blobs(200), DRAWN)


def test_a_network_that_would_differ_from_the_counted_one_is_refused():
    def factory():
        layer = nn.Linear(64, 3)
        layer.register_forward_hook(lambda _, __, scores: scores + torch.tensor([0, 0, -1e9]))
        return nn.Sequential(OwnDraws(), layer)

    with pytest.raises(gengap.GengapError, match="what the certificate counts"):
        gengap.certify(factory, blobs(200), Settings(budget=2), data_free_buffers=["0.filters"])


def test_the_network_ignores_the_callers_autocast():
    result = gengap.certify(network, blobs(200), replace(DRAWN, k=16))
    with torch.autocast("cpu"):
        found = result.network().state_dict()
    torch.testing.assert_close(found, result.network().state_dict(), rtol=0, atol=0)
