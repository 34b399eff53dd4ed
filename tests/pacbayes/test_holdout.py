from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch import nn
from torch.utils.data import TensorDataset

import gengap
from gengap import GengapError, bounds, certify_holdout, losses
from tests.pacbayes.builders import QUICK, blobs, holdout_oracle, line, texts

INPUTS, TARGETS = DATA = blobs(500)


def trained():
    layer = nn.Linear(6, 3, bias=False)
    layer.weight.data = torch.eye(3, 6)
    return nn.Sequential(nn.BatchNorm1d(6), nn.Dropout(), layer)


@pytest.mark.parametrize("best_of", [1, 20])
def test_the_bound_is_clopper_and_pearsons_and_the_model_stays(best_of):
    model = trained().double()
    result = certify_holdout(model, TensorDataset(*DATA), delta=0.1, best_of=best_of, batch_size=77)
    errors = int((INPUTS[:, :3].argmax(1) != TARGETS).sum())
    expected = stats.beta.isf(0.1 / best_of, errors + 1, 500 - errors)
    assert (result.errors, result.n) == (errors, 500)
    assert result.error_bound == pytest.approx(expected, rel=1e-8)
    assert str(result).startswith("With probability at least 0.9,")
    assert model.training
    assert not model[0].running_mean.any()


def test_a_model_is_counted_in_its_own_type():
    model, close = trained()[2], torch.tensor([[1.001, 1, 0, 0, 0, 0]])
    data = close, torch.tensor([0])
    assert certify_holdout(model, data).errors == 0
    assert certify_holdout(model.bfloat16(), data).errors == 1


def test_one_logit_counts_by_its_sign():
    model = nn.Linear(6, 1)
    errors = ((model(INPUTS)[:, 0] > 0) != (TARGETS == 1)).sum()
    assert certify_holdout(model, (INPUTS, (TARGETS == 1).float())).errors == errors


def test_a_probability_is_not_taken_for_a_logit():
    def factory():
        return nn.Sequential(nn.Linear(6, 1), nn.Sigmoid())

    data = INPUTS, TARGETS > 0
    with pytest.raises(GengapError, match="final sigmoid"):
        certify_holdout(factory(), data)
    with pytest.raises(GengapError, match="final sigmoid"):
        gengap.certify(factory, data, replace(QUICK, k=None))


@pytest.mark.parametrize(
    ("data", "trained_on", "words"),
    [
        (DATA, (INPUTS[:30], TARGETS[:30]), "30 of the 500 held-out"),
        (DATA, (INPUTS.double().flatten().view(500, 2, 3), TARGETS.flip(0)), "500 of the 500"),
        ((INPUTS.repeat(2, 1), TARGETS.repeat(2)), None, "Only 500 of the 1,000"),
    ],
)
def test_seen_or_copied_examples_are_refused_unless_they_are_vouched_for(data, trained_on, words):
    with pytest.raises(GengapError, match=words):
        certify_holdout(trained(), data, trained_on=trained_on)
    vouched = certify_holdout(trained(), data, trained_on=trained_on, independent_repeats=True)
    assert "drawn independently" in str(vouched)


def test_a_few_seen_examples_count_as_errors():
    clean = certify_holdout(trained(), DATA, trained_on=blobs(50, 1))
    right = (INPUTS[:, :3].argmax(1) == TARGETS).nonzero()[:4, 0]
    result = certify_holdout(trained(), DATA, trained_on=(INPUTS[right], TARGETS[right]))
    assert (clean.seen, result.seen, result.errors) == (0, 4, clean.errors)
    expected = stats.beta.isf(0.05, clean.errors + 5, 500 - clean.errors - 4)
    assert result.error_bound == pytest.approx(expected, rel=1e-8)


def test_one_seen_row_makes_its_whole_group_an_error():
    right = INPUTS[:, :3].argmax(1)
    seen = INPUTS[[0, 1, 10]], right[[0, 1, 10]]
    groups = torch.arange(500) // 10
    result = certify_holdout(trained(), (INPUTS, right), groups=groups, trained_on=seen)
    assert (result.n, result.seen, result.counts.errors) == (50, 2, 2)


def test_names_that_would_split_a_group_are_refused():
    hospital, patient = torch.arange(500) // 250, torch.arange(500) // 50
    for groups in (zip(hospital, patient, strict=True), [(1, float("nan")) for _ in range(500)]):
        with pytest.raises(GengapError, match="tolist"):
            certify_holdout(trained(), DATA, groups=groups)
    with pytest.raises(GengapError, match="groups is a dict"):
        certify_holdout(trained(), DATA, groups=dict(enumerate(patient.tolist())))
    groups = zip(hospital.tolist(), patient.tolist(), strict=True)
    assert certify_holdout(trained(), DATA, groups=groups).n == 10


def test_a_dependence_on_the_batch_that_touches_few_rows_is_refused():
    class Imputing(nn.Linear):
        def forward(self, x):
            return super().forward(x.where(x != -9, x.mean(0)))

    inputs = INPUTS.clone()
    inputs[1::62, 0] = -9
    with pytest.raises(GengapError, match="other examples"):
        certify_holdout(Imputing(6, 3), (inputs, TARGETS))


def test_a_tiny_delta_is_not_stated_as_certainty():
    assert "at least 0.9999999999," in str(certify_holdout(trained(), DATA, delta=1e-12))


def test_a_model_no_better_than_the_commonest_class_is_vacuous():
    assert not certify_holdout(trained(), DATA).vacuous
    always_no = nn.Linear(6, 1)
    always_no.bias.data.fill_(-99)
    assert "vacuous" in str(certify_holdout(always_no, (INPUTS, torch.arange(500) < 35)))


def test_batch_statistics_and_unknown_classes_are_refused():
    model = nn.Sequential(nn.BatchNorm1d(6, track_running_stats=False), nn.Linear(6, 3))
    with pytest.raises(GengapError, match="other examples"):
        certify_holdout(model, DATA)
    with pytest.raises(GengapError, match="from 0 to 2"):
        certify_holdout(trained(), (INPUTS, TARGETS + 1))


def test_the_refusal_of_a_trained_model_points_here():
    model = trained()[2]
    for factory in (model, lambda: nn.Linear(6, 3).requires_grad_(False)):
        with pytest.raises(GengapError, match="certify_holdout"):
            gengap.certify(factory, DATA, QUICK)


@pytest.mark.parametrize("masked", [lambda x: x[:, :1] < 99, lambda x: x[:, :1] > 0])
def test_a_masked_class_hides_no_dependence_on_the_batch(masked):
    class Centring(nn.Module):
        def forward(self, x):
            return torch.cat([(x - x.mean(0))[:, :2], -1e9 * masked(x)], dim=1)

    with pytest.raises(GengapError, match="other examples in the batch"):
        certify_holdout(Centring(), DATA)


def test_a_float64_model_gets_all_digits_of_its_inputs():
    model = nn.Linear(1, 1).double()
    model.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.tensor([-1024.0])})
    inputs = 1024 + torch.arange(-49.5, 50, dtype=torch.float64)[:, None] * 1e-9
    assert certify_holdout(model, (inputs, (inputs[:, 0] > 1024).long())).errors == 0


def test_each_class_has_clopper_and_pearsons_bound_at_its_share_of_delta():
    keep = TARGETS < 2
    result = certify_holdout(trained(), (INPUTS[keep], TARGETS[keep]), per_class=True, best_of=2)
    is_wrong = INPUTS[:, :3].argmax(1) != TARGETS
    for number in range(2):
        errors, n = int(is_wrong[number == TARGETS].sum()), int((number == TARGETS).sum())
        expected = stats.beta.isf(0.05 / 6, errors + 1, n - errors)
        assert result.class_bounds[number] == pytest.approx(expected, rel=1e-8)
    assert result.class_bounds[2] == 1
    assert "class 1: an error of at most" in str(result)
    stricter = certify_holdout(trained(), (INPUTS[keep], TARGETS[keep]), per_class=True, best_of=6)
    assert bounds.class_bounds(result.to_record(), 3) == pytest.approx(stricter.class_bounds)
    assert bounds.certified_error(result.to_record(), 3) == pytest.approx(stricter.error_bound)


def test_a_group_is_one_example_overall_and_in_each_class():
    groups = np.arange(500) ** 2 // 3000
    result = certify_holdout(trained(), DATA, groups=groups.astype(str), per_class=True)
    rows = pd.DataFrame({"wrong": INPUTS[:, :3].argmax(1) != TARGETS, "y": TARGETS, "id": groups})
    means = rows.groupby("id")["wrong"].mean()
    assert (result.n, result.empirical_risk) == (len(means), pytest.approx(means.mean()))
    assert result.error_bound == pytest.approx(holdout_oracle(means))
    for number, part in rows.groupby("y"):
        expected = holdout_oracle(part.groupby("id")["wrong"].mean().to_numpy(), 0.05 / 3)
        assert result.class_bounds[number] == pytest.approx(expected)


def test_copies_are_harmless_only_inside_a_group():
    data = INPUTS.repeat(2, 1), TARGETS.repeat(2)
    assert certify_holdout(trained(), data, groups=torch.arange(1000) % 500).n == 500
    with pytest.raises(GengapError, match="Only 500 of the 1,000"):
        certify_holdout(trained(), data, groups=torch.arange(1000) // 2)


@pytest.mark.parametrize("groups", [[1, 2], [None] * 500, np.full(500, np.nan), np.ones((500, 2))])
def test_groups_that_name_no_group_for_each_row_are_refused(groups):
    with pytest.raises(GengapError, match="names its group"):
        certify_holdout(trained(), DATA, groups=groups)


@pytest.mark.parametrize(
    ("loss", "by_hand"),
    [
        (losses.Absolute(1.5), lambda r: np.minimum(abs(r), 1.5)),
        (losses.Squared(2), lambda r: np.minimum(r**2, 2)),
        (losses.Bounded(lambda out, y: (out[:, 0] - y).relu(), 0.5), lambda r: r.clip(0, 0.5)),
    ],
)
def test_a_loss_is_bounded_in_its_own_units(loss, by_hand):
    (inputs, targets), model = line(400), nn.Linear(3, 1)
    values = by_hand((model(inputs)[:, 0] - targets).detach().numpy())
    result = certify_holdout(model, (inputs, targets), loss=loss)
    expected = loss.cap * holdout_oracle(values / loss.cap)
    assert result.error_bound == pytest.approx(expected, rel=1e-5)
    assert result.empirical_risk == pytest.approx(values.mean(), rel=1e-5)
    constant = min(by_hand(c - targets.numpy()).mean() for c in np.linspace(-5, 5, 2001))
    assert result.constant_error == pytest.approx(constant, abs=1e-3)
    assert f"capped at {loss.cap}" in str(result)


def test_a_prediction_of_nan_has_the_largest_loss():
    inputs, targets = line(400)
    inputs[1], model = 1e30, nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3), nn.Linear(3, 1))
    others = torch.arange(400) != 1
    with_it, without = (
        certify_holdout(model, (inputs[rows], targets[rows]), loss=losses.Absolute(9))
        for rows in (slice(None), others)
    )
    assert model(inputs)[1].isnan()
    assert with_it.errors == pytest.approx(without.errors + 9)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda out, y: (out - y).abs(), "one loss for each example"),
        (lambda out, y: (out[:, 0] - y).abs().mean(), "one loss for each example"),
        (lambda out, y: out[:, 0] - y, "never below 0"),
        (lambda out, y: (y - y.mean()).abs(), "other examples in the batch"),
    ],
)
def test_a_function_that_is_no_loss_of_one_example_is_refused(function, words):
    with pytest.raises(GengapError, match=words):
        certify_holdout(nn.Linear(3, 1), line(100), loss=losses.Bounded(function, 5))


def test_a_recall_is_never_rounded_up_to_one():
    inputs = torch.linspace(1, 2, 100_000)[:, None]
    data = inputs, torch.ones(len(inputs), dtype=torch.long)
    printed = str(certify_holdout(nn.Identity(), data, per_class=True, batch_size=50_000))
    recall = float(printed.split("a recall of at least ")[2].split()[0])
    assert 0 <= 0.025 ** (1 / len(inputs)) - recall < 1e-8


def test_a_language_model_that_can_copy_its_targets_is_refused():
    class ReadsAhead(nn.Embedding):
        def forward(self, tokens):
            return super().forward(tokens.roll(-1, 1))

    class KnowsTheLength(nn.Embedding):
        def forward(self, tokens):
            return super().forward(tokens) * torch.linspace(0, 1, tokens.shape[1])[:, None]

    (inputs, targets), options = texts(50), {"independent_repeats": True}
    for kind, words in {ReadsAhead: "later tokens", KnowsTheLength: "number of positions"}.items():
        with pytest.raises(GengapError, match=words):
            certify_holdout(kind(6, 6), (inputs, targets), loss=losses.TokenBits(), **options)
    with pytest.raises(GengapError, match="follows its input"):
        certify_holdout(nn.Embedding(6, 6), (inputs, inputs), loss=losses.TokenBits(), **options)
