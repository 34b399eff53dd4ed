import math

import pytest

from gengap import GengapError, effective_dimension_bound

D = 99_440


@pytest.mark.parametrize(
    ("n", "dimension", "gap", "log_rhs"),
    [
        (5e5, 23_474, 0.00132, 34_055),
        (1e6, 25_285, 0.00068, 44_795),
        (2e6, 27_594, 0.00034, 57_773),
        (5e6, 31_106, 0.00014, 78_424),
        (1e7, 33_933, 0.00007, 96_565),
    ],
)
def test_the_settings_of_table_2_give_its_gaps_and_a_vacuous_bound(n, dimension, gap, log_rhs):
    bound = effective_dimension_bound(dimension, D, n, 0.003, log_constant=math.log(2 * D**0.5))
    assert bound.gap == pytest.approx(gap, abs=1e-5)
    assert bound.log_rhs == pytest.approx(log_rhs, abs=1)
    assert bound.vacuous
    assert "vacuous. The theorem does not apply: it needs a Fisher of full rank" in str(bound)
    assert "ε strictly above" in bound.failed_assumptions[1]


@pytest.mark.parametrize("theorem", ["4.1", "C.1"])
def test_every_constant_stands_where_the_paper_prints_it(theorem):
    dimension, d, n, gamma, epsilon, c, smoothness, m1, m2, b = (
        3,
        5,
        400,
        0.9,
        0.3,
        7,
        2,
        1.5,
        0.8,
        2.5,
    )
    m, kappa = m1 * m2, gamma * n / (2 * math.pi * math.log(n))
    if theorem == "4.1":
        gap = 4 * m * epsilon / kappa**0.5
        exponent = 16 * math.pi * m**2 * epsilon**2 * math.log(n) / (b**2 * gamma)
    else:
        log = math.log(math.e + kappa**0.5 / (m2 * epsilon))
        gap = 2 * m * epsilon / kappa**0.5 * log
        exponent = 2 * n * m**2 * epsilon**2 / (kappa * b**2) * log**2
    rhs = c * (1 + epsilon * smoothness) ** d * kappa ** (dimension / 2) * math.exp(-exponent)

    bound = effective_dimension_bound(
        dimension,
        d,
        n,
        gamma,
        epsilon,
        theorem=theorem,
        log_constant=math.log(c),
        fisher_smoothness=smoothness,
        model_lipschitz=m1,
        loss_lipschitz=m2,
        loss_range=b,
        full_rank=True,
    )
    assert (bound.gap, math.exp(bound.log_rhs)) == pytest.approx((gap, rhs))
    assert bound.vacuous == (rhs >= 1)
    assert bound.failed_assumptions == ()


def test_only_theorem_c1_limits_the_radius():
    settings = {"epsilon": 2, "log_constant": 0, "full_rank": True}
    assert "not vacuous" in str(effective_dimension_bound(3, 5, 400, **settings))
    bound = effective_dimension_bound(3, 5, 400, theorem="C.1", **settings)
    assert bound.failed_assumptions == ("it needs ε ≤ 1",)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"theorem": "4.2"}, "no theorem"),
        ({"gamma": 0.01}, "κ > 1"),
        ({"epsilon": 0.01}, "at least 1/√n"),
        ({"loss_range": 0}, "loss_range=0 must be positive"),
        ({"fisher_smoothness": -1}, "0 or more"),
    ],
)
def test_bad_constants_are_refused(settings, message):
    with pytest.raises(GengapError, match=message):
        effective_dimension_bound(3, 5, 400, log_constant=0, **settings)
