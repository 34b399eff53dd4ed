"""The rules that make a certificate true. Draws are in test_risk.py, and codes in test_codes.py."""

import math
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gengap
from gengap import GengapError, bounds
from gengap.pacbayes.coding import decode_levels
from gengap.pacbayes.proof import Problem, user_subject
from tests.pacbayes.builders import KINDS, QUICK, adam, blobs, linear, network

TRAINED = network()
INSTANT = replace(QUICK, k=None, posterior=adam(0))


def loads_weights():
    model = network()
    model[2].load_state_dict(TRAINED[2].state_dict())
    return model


def sets_its_own_seed():
    torch.manual_seed(0)
    return network()


def trains():
    model, (inputs, targets) = network(), blobs(10)
    nn.functional.cross_entropy(model(inputs), targets).backward()
    torch.optim.SGD(model.parameters()).step()
    return model


def trains_by_hand():
    model = linear()
    model(blobs(10)[0]).sum().backward()
    model.weight.data -= model.weight.grad
    return model


class Remembering(nn.Module):
    mean = None

    def forward(self, x):
        if self.mean is None:
            self.mean = x.mean(0)
        return x - self.mean


def draws_from_numpy():
    model = linear()
    model.weight.data = torch.from_numpy(np.random.default_rng().normal(size=(3, 6)))
    return model


class Apply(nn.Module):
    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        vars(self).update(attributes)

    def forward(self, x):
        return self.function(x)


def after(layer):
    return lambda: nn.Sequential(layer, network())


@pytest.mark.parametrize(
    ("factory", "reason"),
    [
        (TRAINED, "in place of a model factory"),
        (lambda: TRAINED, "0.weight ignores the seed"),
        (loads_weights, "2.weight ignores the seed"),
        (sets_its_own_seed, "ignores the seed"),
        (trains, "factory trains"),
        (trains_by_hand, "has a gradient"),
        (lambda: nn.Sequential(Remembering(), linear()), "buffers .* 0.mean"),
        (after(Apply(lambda x: x if len(x) > 1 else -x)), "depends on other examples"),
        (draws_from_numpy, "differs between two calls"),
        (lambda: network().requires_grad_(False), "frozen"),
        (lambda: nn.LazyLinear(3), "lazy"),
        (after(Apply(torch.relu, mean=blobs(9)[0].mean(0))), "buffers .* 0.mean"),
        (after(nn.BatchNorm1d(6, track_running_stats=False)), "depends on other examples"),
        (after(Apply(lambda x: x - x.mean())), "depends on other examples"),
        (after(Apply(lambda x: x / x.max())), "depends on other examples"),
        (after(Apply(nn.functional.dropout)), "from call to call"),
        (lambda: nn.Linear(6, 1), "classes ≥ 2"),
    ],
)
def test_a_network_that_may_carry_data_into_the_prior_is_refused(factory, reason):
    with pytest.raises(GengapError, match=reason):
        gengap.certify(factory, blobs(50), INSTANT)


def test_what_cannot_be_checked_is_listed_as_assumed():
    buffers = ["0.running_mean", "0.running_var", "0.num_batches_tracked"]
    result = gengap.certify(after(nn.BatchNorm1d(6)), blobs(50), INSTANT, data_free_buffers=buffers)
    text = " ".join(result.certificate.assumptions)
    assert all(words in text for words in ("i.i.d.", "architecture", "preprocessing", *buffers))
    assert not result.network()[0].running_mean.any()


def test_the_start_and_the_basis_are_the_same_for_any_data(certified):
    other = gengap.certify(network, blobs(70, 5), KINDS["low rank"])
    assert other.certificate.probes == certified("low rank").certificate.probes


@pytest.mark.parametrize("kind", ["low rank", "paper", "learnt prior"])
def test_the_bound_pays_for_the_design_the_flips_and_the_sampling(certified, kind):
    c = certified(kind).certificate
    assert sum(c.delta_shares.values()) == c.delta == 0.05
    assert c.counts.draws % c.n == 0
    assert c.counts.draws >= 1000
    word = "".join(c.design.words().values())
    risk = (c.counts.errors + 1) / c.counts.draws
    limit = bounds.monte_carlo(risk, c.counts.draws, c.delta_shares["sampling"] / 1024)
    cost = c.kl + len(word) * math.log(2)
    expected = getattr(bounds, c.inequality)(limit, cost, c.n, c.delta_shares["bound"])
    assert c.error_bound == pytest.approx(expected, rel=1e-10)
    assert c.test_error < c.error_bound < c.chance_error


def test_every_choice_of_the_prior_is_in_the_design(certified):
    design = certified("low rank").certificate.design
    assert (design.seed, design.k, design.projector, design.inequality) == (
        0,
        30,
        "kronecker",
        "maurer",
    )
    assert len(design.layer_scales) == 4
    assert certified("learnt prior").certificate.design.learnt_prior.schedule == adam(10, 1)
    charges = gengap.certify(
        linear, blobs(50), INSTANT, seed=7, architecture_bits=9
    ).certificate.charges
    assert (charges["seed"], charges["architecture"]) == (7 * math.log(2), 9 * math.log(2))


def test_the_occam_bound_is_about_the_network_in_the_file(certified, tmp_path):
    result, (inputs, targets) = certified("quantised"), blobs(600)
    result.save(tmp_path)
    c, code = result.certificate, (tmp_path / "weights.code").read_bytes()
    v = c.design.width * torch.tensor(decode_levels(code, 30))
    predicted = gengap.pacbayes.Subspace(network, 30).network(v)(inputs).argmax(1)
    bits = 8 * len(code) + len("".join(c.design.words().values()))
    errors = int((predicted != targets).sum())
    assert c.error_bound == pytest.approx(bounds.occam(errors + 1, 600, bits, 0.05), rel=1e-10)
    assert (c.classifier, c.vacuous) == ("deterministic", False)
    assert torch.equal(result.predict(inputs), predicted)
    assert torch.equal(result.network()(inputs).argmax(1), predicted)


def test_the_risk_is_the_stochastic_classifiers_not_the_means():
    inputs, targets = data = blobs(3000)
    result = gengap.certify(linear, data, replace(INSTANT, subspace=adam(2, 1), variance=2.0))
    stochastic = (result.predict(inputs) != targets).float().mean().item()
    mean = (result.network()(inputs).argmax(1) != targets).float().mean()
    assert result.certificate.classifier == "stochastic"
    assert mean + 0.1 < result.certificate.empirical_risk == pytest.approx(stochastic, abs=0.04)


def test_any_change_of_the_posterior_brings_new_draws_and_a_rerun_does_not():
    nudged = replace(INSTANT, posterior=adam(1, 1e-5))
    first, again, other = (gengap.certify(linear, blobs(50), s) for s in (INSTANT, INSTANT, nudged))
    assert first.certificate == again.certificate
    assert first.certificate.design == other.certificate.design
    assert first.certificate.sampling_seed != other.certificate.sampling_seed
    assert first.certificate.counts.errors != other.certificate.counts.errors


@pytest.mark.parametrize("kind", KINDS)
def test_the_test_set_changes_nothing_but_the_test_errors(certified, kind):
    expected = certified(kind).certificate
    found = gengap.certify(network, blobs(600), KINDS[kind], test_data=blobs(90, 2)).certificate
    for term in ("files", "design", "sampling_seed", "error_bound"):
        assert getattr(found, term) == getattr(expected, term)


def certified_indices(targets):
    subject = user_subject(linear, (torch.arange(600.0).repeat(6, 1).T, targets), None, 0, ())
    problem = Problem(subject, 0, None, "dense", KINDS["learnt prior"].learnt_prior)
    return problem.certified[0][:, 0].long()


def test_a_learnt_prior_never_sees_the_certified_examples(certified, tmp_path):
    inputs, targets = blobs(600)
    held = certified_indices(targets)
    assert torch.equal(held, certified_indices(targets.sort().values))
    assert len(held.unique()) == 360
    assert 120 < (held < 300).sum() < 240
    result = certified("learnt prior")
    c = result.certificate
    assert (c.prior, c.n) == ("learnt", 360)

    result.save(tmp_path)
    v = safetensors.torch.load_file(tmp_path / "prior.safetensors")["mean"]
    predicted = gengap.pacbayes.Subspace(network, 30).network(v)(inputs[held]).argmax(1)
    errors = int((predicted != targets[held]).sum())
    assert c.counts.prior_errors == errors
    assert bounds.occam(errors, 360, 20, 0.05) < c.holdout_bound < c.chance_error

    inputs[held], targets[held] = -inputs[held], 0
    other = gengap.certify(network, (inputs, targets), KINDS["learnt prior"]).certificate
    assert other.files["prior.safetensors"] == c.files["prior.safetensors"]


class Augmented(TensorDataset):
    def __getitem__(self, index):
        example, target = super().__getitem__(index)
        return example + torch.randn(6), target


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (Augmented(*blobs(20)), "augmentation"),
        (DataLoader(TensorDataset(*blobs(20)), batch_size=8, drop_last=True), "exactly once"),
    ],
)
def test_data_that_is_not_each_example_once_is_refused(data, reason):
    with pytest.raises(GengapError, match=reason):
        gengap.certify(linear, data, INSTANT)


def test_an_exact_share_of_noisy_labels_pays_for_not_being_independent():
    subject = replace(user_subject(linear, blobs(100), None, 0, ()), label_noise=0.2)
    chance = math.comb(100, 20) * 0.2**20 * 0.8**80
    assert subject.all_charges()["exact_label_noise"] == pytest.approx(-math.log(chance))


@pytest.mark.parametrize("kind", KINDS)
def test_random_labels_give_no_bound_below_chance(kind):
    data = blobs(300)[0], blobs(300, 1)[1]
    result = gengap.certify(network, data, KINDS[kind])
    assert result.certificate.error_bound >= 2 / 3
    assert "vacuous" in str(result)
