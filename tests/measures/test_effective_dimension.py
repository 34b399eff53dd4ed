"""The local and global effective dimension, against integrals worked out by quadrature."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from gengap import (
    GengapError,
    fisher_spectrum,
    global_effective_dimension,
    local_effective_dimension,
)
from gengap.measures.effective_dimension import check_settings, point_in_ball
from tests.fisher import reference
from tests.fisher.builders import labelled, mlp

N = 1000
KAPPA = N / (2 * math.pi * math.log(N))
# Few examples keep these tests quick; tests/fisher/test_cautions.py checks the warning.
pytestmark = pytest.mark.filterwarnings("ignore:The effective dimension is .* times")


@pytest.fixture
def problem():
    torch.manual_seed(0)
    return mlp(3, 4, 3).double(), labelled(30, 3)


@pytest.fixture
def logistic():
    """p = sigmoid(w·x) at x = 1, whose Fisher is p(1 − p); w = 2."""
    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, 2.0)
    return model, (torch.ones(1, 1), torch.ones(1, dtype=torch.long))


def logistic_quadrature(low, high):
    """The definition's value, and the standard deviation of 2z / ln κ."""
    p = 1 / (1 + np.exp(-np.linspace(low, high, 10_001)))
    roots = np.sqrt(1 + KAPPA * p * (1 - p) / np.mean(p * (1 - p)))
    return np.array([np.log(roots.mean()), np.log(roots).std()]) * 2 / math.log(KAPPA)


def test_the_midpoint_follows_the_formula(problem):
    model, data = problem
    eigenvalues = reference.kfac_eigenvalues(model, reference.examples_of(*data))
    result = local_effective_dimension(model, data)
    assert result.value == pytest.approx(reference.effective_dimension(eigenvalues, 30))
    assert result.normalized == result.value / 31
    assert (result.n, result.epsilon, result.samples, result.std) == (30, 30**-0.5, 0, None)
    again = local_effective_dimension(model, [], 5e5, 0.003, spectrum=result.spectrum)
    assert again.value == pytest.approx(reference.effective_dimension(eigenvalues, 5e5, 0.003))


def test_the_ball_matches_its_integral(logistic):
    value, std = logistic_quadrature(-4, 8)
    result = local_effective_dimension(*logistic, N, samples=300, epsilon=6)
    assert result.value == pytest.approx(value, abs=0.03)
    assert result.std == pytest.approx(std, rel=0.15)
    assert abs(result.spectrum.effective_dimension(N) - value) > 0.06
    assert logistic[0].weight.item() == 2


@pytest.mark.slow
def test_the_box_matches_its_integral(logistic):
    value, std = logistic_quadrature(-9, 0)
    result = global_effective_dimension(*logistic, N, samples=300, box=(-9, 0))
    assert result.value == pytest.approx(value, abs=0.04)
    assert result.std == pytest.approx(std, rel=0.15)


def test_points_are_uniform_in_the_ball():
    centre, generator = torch.ones(3, dtype=torch.float64), torch.Generator().manual_seed(0)
    offsets = torch.stack([point_in_ball(2.0, centre, generator) - centre for _ in range(2000)])
    radii = offsets.norm(dim=1)
    # In three dimensions, both the enclosed volume and a direction's height are uniform.
    for uniform in ((radii / 2) ** 3, (offsets[:, 0] / radii + 1) / 2):
        assert stats.kstest(uniform, "uniform").pvalue > 1e-3


def test_samples_follow_the_seed_with_one_pass_data_and_in_inference_mode(problem):
    model, data = problem
    first = local_effective_dimension(model, data, samples=3, layers="0")
    with torch.inference_mode():
        second = local_effective_dimension(model, iter([data]), samples=3, layers="0")
    assert first.value == second.value
    assert (
        first.value != local_effective_dimension(model, data, samples=3, layers="0", seed=1).value
    )


def test_a_large_determinant_does_not_overflow():
    torch.manual_seed(0)
    result = local_effective_dimension(mlp(50, 50, 3).double(), labelled(200, 50), 10**9, samples=2)
    assert result.value > 1000
    assert result.value == pytest.approx(result.spectrum.effective_dimension(10**9), rel=1e-3)


def test_a_midpoint_measured_otherwise_is_refused(problem):
    spectrum = fisher_spectrum(*problem, "empirical")
    with pytest.raises(GengapError, match="same options"):
        local_effective_dimension(*problem, samples=1, spectrum=spectrum)
    on_other_examples = fisher_spectrum(problem[0], labelled(20, 3))
    with pytest.raises(GengapError, match="same examples"):
        local_effective_dimension(*problem, samples=1, spectrum=on_other_examples)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n": 18}, "needs κ > 1. Raise n to 19"),
        ({"n": 1000, "gamma": 0.04}, "gamma above 0.0434"),
        ({"n": 100.5}, "no number of examples"),
        ({"n": 1}, "no number of examples"),
        ({"gamma": 1.5}, r"outside \(0, 1\]"),
        ({"gamma": math.nan}, r"outside \(0, 1\]"),
        ({"n": 100, "epsilon": 0.0999}, "at least 1/√n = 0.1"),
        ({"samples": -1}, "no count"),
    ],
)
def test_bad_settings_are_refused_before_the_data_is_read(settings, message):
    with pytest.raises(GengapError, match=message):
        local_effective_dimension(mlp(3, 3), None, **settings)


@pytest.mark.parametrize("n", [19, 60_000, 5e5, 10**7 + 1])
def test_epsilon_may_equal_its_lower_limit_however_it_is_rounded(n, problem):
    for epsilon in (n**-0.5, 1 / math.sqrt(n), math.sqrt(1 / n)):
        check_settings(n, 1.0, 0, epsilon)
        assert local_effective_dimension(*problem, n, epsilon=epsilon).epsilon == epsilon


@pytest.mark.parametrize(
    ("settings", "message"), [({"box": (1, -1)}, "no interval"), ({"samples": 0}, "1 or more")]
)
def test_a_bad_box_is_refused(settings, message, problem):
    with pytest.raises(GengapError, match=message):
        global_effective_dimension(*problem, **settings)


def test_a_spectrum_of_another_model_or_other_options_is_refused(problem):
    model, data = problem
    spectrum = fisher_spectrum(model, data)
    with pytest.raises(GengapError, match="num_parameters"):
        local_effective_dimension(mlp(3, 5, 3).double(), data, spectrum=spectrum)
    for option in ({"fisher": "empirical"}, {"dense": True}, {"likelihood": "gaussian"}):
        with pytest.raises(GengapError, match=f"has {next(iter(option))}="):
            local_effective_dimension(model, data, spectrum=spectrum, **option)


def test_float_labels_of_minus_one_and_one_are_not_taken_for_regression():
    inputs, targets = labelled(30, 3, classes=2)
    with pytest.raises(GengapError, match="−1 and 1"):
        local_effective_dimension(mlp(3, 4, 1).double(), (inputs, 2.0 * targets - 1))
