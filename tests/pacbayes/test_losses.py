"""The drawn network's certificate for other losses than the error, and for groups."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import gengap
from gengap import GengapError, losses
from gengap.pacbayes import RefutedError
from tests.pacbayes.builders import (
    KINDS,
    adam,
    betting_oracle,
    blobs,
    holdout_oracle,
    line,
    network,
    texts,
)

DRAWN = replace(KINDS["drawn"], k=None, subspace=adam(3), learn_scales=False, candidates=2)
COSTS = torch.tensor([[0.0, 1, 1], [4, 0, 1], [1, 1, 0]])


def regressor():
    return nn.Linear(3, 1)


def bigram():
    return nn.Embedding(6, 6)


def cost(outputs, targets):
    return COSTS[targets, outputs.argmax(1)]


def text_bits(outputs, targets):
    chances = 0.9 * outputs.softmax(2) + 0.1 / 6
    rows = zip(chances, targets, strict=True)
    return torch.stack([-p[t >= 0, t[t >= 0]].log2().mean() for p, t in rows])


CASES = {
    "absolute": (
        losses.Absolute(cap=30, mean=50, std=10),
        regressor,
        lambda n, seed: (line(n, seed)[0], 50 + 10 * line(n, seed)[1]),
        lambda out, y: (out[:, 0] - y).abs().clamp(max=30),
    ),
    "squared": (
        losses.Squared(cap=0.5),
        regressor,
        line,
        lambda out, y: (out[:, 0] - y).square().clamp(max=0.5),
    ),
    "bits": (losses.TokenBits(0.1), bigram, texts, text_bits),
    "no gradient": (losses.Bounded(cost, cap=4), network, blobs, cost),
}


def cost_of(certificate):
    return certificate.kl + sum(certificate.charges.values()) + math.log(2**32 / certificate.delta)


@pytest.mark.parametrize("case", CASES)
def test_the_bound_is_that_of_the_networks_own_losses_and_verifies(case, tmp_path):
    loss, factory, sample, by_hand = CASES[case]
    data, test = sample(600, 0), sample(200, 1)
    options = {"loss": loss, "test_data": test, "independent_repeats": True}
    settings = replace(DRAWN, subspace=adam(3, 2)) if case == "bits" else DRAWN
    certified = gengap.certify(factory, data, settings, **options)
    found, limit = certified.certificate, certified.certificate.loss.limit
    with torch.no_grad():
        values, tested = (by_hand(certified.network()(x), y) for x, y in (data, test))
    assert found.empirical_risk == pytest.approx(values.numpy().mean(), rel=1e-4)
    assert found.test_error == pytest.approx(tested.numpy().mean(), rel=1e-4)
    expected = limit * betting_oracle(values.numpy() / limit, cost_of(found), flips=1)
    assert found.error_bound == pytest.approx(expected, rel=1e-4)
    assert found.charges["loss"] > 0
    assert found.test_error < found.error_bound
    assert found.empirical_risk < 0.7 * found.constant_error
    assert found.loss.units in str(found)
    assert "best constant" in str(found)

    certified.save(tmp_path)
    options["loss"] = loss if case == "no gradient" else None
    assert (
        gengap.verify(tmp_path, factory, [t.flip(0) for t in data], **options).certificate == found
    )
    record = found.to_record()
    record["counts"]["mean_logs"] = [0.5 * log for log in record["counts"]["mean_logs"]]
    record["error_bound"] = gengap.bounds.certified_error(record)
    record["vacuous"] = record["error_bound"] >= record["constant_error"]
    record["refuted"] = bool(gengap.bounds.certificate_warnings(record))
    (tmp_path / "certificate.json").write_text(json.dumps(record))
    with pytest.raises(GengapError, match="mean_logs"):
        gengap.verify(tmp_path, factory, data, **options)


@pytest.mark.parametrize("prior_fraction", [0, 0.25])
def test_a_group_counts_once_and_is_never_split(prior_fraction, tmp_path):
    data, groups = blobs(600), [f"p{number}" for number in np.arange(600) ** 2 // 1000]
    settings = replace(DRAWN, prior_fraction=prior_fraction)
    certified = gengap.certify(network, data, settings, groups=groups)
    found, problem = certified.certificate, certified._claim.problem
    is_certified = torch.isin(data[0][:, 0], problem.certified[0][:, 0]).numpy()
    is_wrong = (certified.predict(data[0]) != data[1]).numpy()
    members = [np.equal(groups, name) for name in set(groups)]
    assert all(len(set(is_certified[rows])) == 1 for rows in members)
    means = [is_wrong[rows].mean() for rows in members if is_certified[rows].all()]
    assert found.n == len(means) == len(members) - round(prior_fraction * len(members))
    assert found.error_bound == pytest.approx(betting_oracle(means, cost_of(found), flips=1))

    certified.save(tmp_path)
    gengap.verify(tmp_path, network, data, groups=groups)
    with pytest.raises(GengapError, match="groups="):
        gengap.verify(tmp_path, network, data)
    with pytest.raises(GengapError, match="not the data"):
        gengap.verify(tmp_path, network, data, groups=np.arange(600) // 2)


def test_the_network_keeps_the_digits_of_targets_far_from_zero():
    inputs, targets = line(600, 0)
    data, loss = (inputs, 1.7e9 + 10 * targets.double()), losses.Absolute(100, mean=1.7e9, std=10)
    certified = gengap.certify(regressor, data, DRAWN, loss=loss)
    errors = (certified.network()(inputs)[:, 0] - data[1]).abs().clamp(max=100)
    assert errors.mean().item() == pytest.approx(certified.certificate.empirical_risk, rel=1e-4)


def test_each_output_in_a_column_gets_its_own_targets_mean():
    loss, outputs = losses.Absolute(9, mean=[10, 20, 30], std=2), torch.ones(4, 3, 1)
    assert loss.predictor(nn.Identity())(outputs).tolist() == [[12, 22, 32]] * 4


def test_every_token_of_a_group_weighs_the_same():
    (inputs, targets), groups = texts(200), torch.arange(200) // 2
    options = {"loss": losses.TokenBits(0.1), "groups": groups, "independent_repeats": True}
    certified = gengap.certify(bigram, (inputs, targets), DRAWN, **options)
    model, drawn = certified.network(), certified.certificate
    held_out = gengap.certify_holdout(model, (inputs, targets), **options)
    with torch.no_grad():  # Each row now holds both pieces of a text.
        bits = text_bits(model(inputs).reshape(100, -1, 6), targets.reshape(100, -1)).numpy()
    limit = drawn.loss.limit
    shares = betting_oracle(bits / limit, cost_of(drawn), flips=1), holdout_oracle(bits / limit)
    for found, share in zip((drawn, held_out), shares, strict=True):
        assert found.empirical_risk == pytest.approx(bits.mean(), rel=1e-5)
        assert found.error_bound == pytest.approx(limit * share, rel=1e-5)
        assert "as a mean over groups" in str(found)


@pytest.mark.parametrize("inequality", ["maurer", "catoni", "occam", "compression"])
@pytest.mark.parametrize("option", [{"groups": range(60)}, {"loss": losses.Bounded(cost, 4)}])
def test_the_other_inequalities_refuse_groups_and_losses(inequality, option):
    with pytest.raises(GengapError, match="choose disintegrated"):
        gengap.certify(network, blobs(60), replace(DRAWN, inequality=inequality), **option)


def test_a_test_set_from_elsewhere_refutes_the_bound():
    inputs, targets = line(200, 1)
    with pytest.raises(RefutedError):
        gengap.certify(
            regressor, line(600), DRAWN, loss=losses.Absolute(3), test_data=(inputs, -targets)
        )


def test_a_cap_or_smoothing_pays_for_its_digits():
    def charge(factory, data, loss):
        settings = replace(DRAWN, subspace=adam(0), posterior=adam(0))
        certified = gengap.certify(factory, data, settings, loss=loss, independent_repeats=True)
        return certified.certificate.charges["loss"]

    for factory, data, kind in [
        (regressor, line(20), losses.Absolute),
        (bigram, texts(20), losses.TokenBits),
    ]:
        assert charge(factory, data, kind(0.123456)) > charge(factory, data, kind(0.1)) + 10


def test_a_users_loss_on_bare_numbers_needs_no_settings():
    """The first steps overshoot so far that every loss is above the cap."""

    def factory():
        return nn.Sequential(regressor(), nn.Flatten(0))

    loss = losses.Bounded(lambda outputs, targets: (outputs - targets).abs(), cap=3)
    certified = gengap.certify(factory, line(1000), gengap.pacbayes.Settings(budget=15), loss=loss)
    assert not certified.certificate.vacuous
