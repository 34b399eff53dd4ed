"""EKFAC against curvlinops, and the whole Fisher against plain autograd."""

import pytest
import torch
from curvlinops import EKFACLinearOperator
from torch import nn
from torch.nn import functional as F

from gengap import (
    GengapError,
    Spectrum,
    fisher_spectrum,
    kronecker_factors,
    local_effective_dimension,
)
from gengap.fisher import _sampling, open_measurement
from gengap.fisher.curvature import _exact
from gengap.fisher.curvature._products import FisherProducts, WeighedExamples
from tests.fisher import reference
from tests.fisher.builders import Custom, labelled, mlp, randomised
from tests.fisher.reference import assert_spectrum, examples_of

N = 50_000


def perceptron(examples):
    return mlp(6, 7, 3).double(), labelled(examples, 6)


def convnet(examples):
    layers = nn.Conv2d(2, 3, 2, padding=1), nn.Tanh(), nn.Conv2d(3, 2, 2, 2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8, 3)).double(), labelled(examples, 2, 3, 3)


def transformer(examples):
    """Written with linear layers alone, which curvlinops needs."""

    def forward(m, x):
        x = x + m.out(F.scaled_dot_product_attention(*m.qkv(x).chunk(3, -1)))
        return m.head((x + m.down(F.gelu(m.up(F.layer_norm(x, (4,)))))).mean(1))

    sizes = {"qkv": (4, 12), "out": (4, 4), "up": (4, 5), "down": (5, 4), "head": (4, 3)}
    model = Custom(forward, **{name: nn.Linear(*pair) for name, pair in sizes.items()})
    return model.double(), labelled(examples, 3, 4)


def every_layer(examples):
    def forward(m, tokens):
        x = m.attention((m.table(tokens) * m.gain).transpose(0, 1)).permute(1, 2, 0)
        x = m.norm(m.up(m.grouped(x))).mT
        return m.twice(m.twice(m.rnn(x)[0][:, -1]).tanh()) @ m.table.weight.T

    model = Custom(
        forward,
        table=nn.Embedding(5, 4),
        gain=nn.Parameter(torch.ones(4)),
        attention=nn.TransformerEncoderLayer(4, 2, 3),
        grouped=nn.Conv1d(4, 4, 2, groups=2),
        up=nn.ConvTranspose1d(4, 2, 2, groups=2),
        norm=nn.BatchNorm1d(2),
        rnn=nn.GRU(2, 4, batch_first=True),
        twice=nn.Linear(4, 4),
    )
    return randomised(model), (torch.randint(5, (examples, 3)), torch.randint(5, (examples,)))


def computed_weight(examples):
    first = nn.utils.parametrizations.weight_norm(nn.Linear(3, 4))
    return randomised(nn.Sequential(first, nn.Tanh(), nn.Linear(4, 3))), labelled(examples, 3)


def masked_tokens(examples):
    model, targets = mlp(3, 4, 4).double(), torch.randint(4, (examples, 3))
    targets[::2, -1] = -100
    return model, (torch.randn(examples, 3, 3).double(), targets)


PEERS_COVER = [perceptron, convnet, transformer]
ALL = [*PEERS_COVER, every_layer, computed_weight, masked_tokens]


@pytest.fixture
def estimating(monkeypatch):
    monkeypatch.setattr(_exact, "_LARGEST_SIDE", 0)


@pytest.mark.parametrize(("fisher", "fisher_type"), [("exact", "type-2"), ("empirical",) * 2])
@pytest.mark.parametrize("problem", PEERS_COVER)
def test_ekfac_equals_that_of_curvlinops(problem, fisher, fisher_type):
    model, data = problem(40)
    operator = EKFACLinearOperator(
        model, nn.CrossEntropyLoss(), list(model.parameters()), [data], fisher_type=fisher_type
    )
    matrix = operator @ torch.eye(operator.shape[0], dtype=torch.float64)
    spectrum = fisher_spectrum(model, data, fisher, curvature="ekfac", tolerance=0, batch_size=9)
    assert_spectrum(spectrum, torch.linalg.eigvalsh(matrix).flip(0), 1e-6)
    assert (spectrum.curvature, spectrum.uncertainty()) == ("ekfac", 0)


@pytest.mark.parametrize("problem", ALL)
def test_ekfac_has_each_true_blocks_trace_and_a_larger_dimension(problem):
    model, data = problem(12)
    result = local_effective_dimension(model, data, N, curvature="ekfac", tolerance=0)
    blocks = reference.true_blocks(model, examples_of(*data))
    for name, block in blocks.items():
        trace = sum(own.trace for own in result.spectrum.blocks if own.parameter == name)
        assert trace == pytest.approx(float(block.trace()), abs=1e-12)
    eigenvalues = torch.linalg.eigvalsh(torch.block_diag(*blocks.values())).clamp_min(0)
    assert result.value >= reference.effective_dimension(eigenvalues, N)
    assert sum(result.spectrum.layer_shares().values()) == pytest.approx(1)


@pytest.mark.parametrize("route", ["few gradients", "few parameters"])
@pytest.mark.parametrize("problem", ALL)
def test_the_whole_fisher_is_exact_where_a_matrix_fits(problem, route):
    model, data = problem(3 if route == "few gradients" else 90)
    spectrum = fisher_spectrum(model, data, curvature="full", tolerance=0)
    assert_spectrum(spectrum, reference.dense_eigenvalues(model, examples_of(*data)))
    assert (spectrum.curvature, spectrum.dense, spectrum.uncertainty(N)) == ("full", True, 0)
    assert spectrum.drift(N) is not None


def test_auto_keeps_the_whole_fisher_exact_where_kfac_would_sample(monkeypatch):
    monkeypatch.setattr(_sampling, "_LITTLE_WORK", 0)
    model, data = mlp(2, 3, 12).double(), labelled(20, 2, classes=12)
    spectrum = fisher_spectrum(model, data, curvature="full", tolerance=0)
    assert_spectrum(spectrum, reference.dense_eigenvalues(model, examples_of(*data)))
    assert (spectrum.fisher, spectrum.uncertainty()) == ("exact", 0)


def product(model, data, vector, share=0, **options):
    """The whole Fisher times `vector`, as Lanczos gets it."""
    with open_measurement(model, data, **options) as measurement:
        names = list(measurement.network.parameters)
        examples = WeighedExamples(measurement, measurement.examples.again)
        return FisherProducts(measurement, names, examples, share)([vector])[0]


@pytest.mark.parametrize("memory_limit_gb", [8, 1e-9], ids=["graphs kept", "graphs rebuilt"])
@pytest.mark.parametrize("fisher", ["exact", "empirical"])
@pytest.mark.parametrize("problem", ALL)
def test_products_with_the_whole_fisher_are_exact(problem, fisher, memory_limit_gb):
    model, data = problem(5)
    matrix = reference.dense_fisher(model, examples_of(*data), empirical=fisher == "empirical")
    vector = torch.randn(len(matrix), dtype=torch.float64)
    found = product(
        model, data, vector, fisher=fisher, batch_size=3, memory_limit_gb=memory_limit_gb
    )
    torch.testing.assert_close(found, matrix @ vector)


@pytest.mark.parametrize("memory_limit_gb", [8, 1e-9], ids=["graphs kept", "graphs rebuilt"])
def test_a_product_counts_the_lightest_examples_as_zero(memory_limit_gb):
    model, (inputs, targets) = mlp(3, 4, 3).double(), labelled(12, 3, classes=3)
    with torch.no_grad():
        model[-1].weight *= 40
        probabilities = model(inputs.double()).softmax(1)
    weights, order = (probabilities * (1 - probabilities)).sum(1).sort()
    share, heavy = float(weights[:7].sum() / weights.sum()) * 1.001, order[7:]
    matrix = reference.dense_fisher(model, examples_of(inputs[heavy], targets[heavy])) * 5 / 12
    vector = torch.randn(len(matrix), dtype=torch.float64)
    options = {"batch_size": 3, "memory_limit_gb": memory_limit_gb}
    found = product(model, (inputs, targets), vector, share, **options)
    torch.testing.assert_close(found, matrix @ vector, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("likelihood", ["bernoulli", "gaussian"])
def test_so_are_those_of_the_other_likelihoods(likelihood):
    model, data = mlp(3, 4, 2).double(), (torch.randn(5, 3), torch.randint(2, (5, 2)))
    matrix = reference.dense_fisher(model, examples_of(*data), likelihood)
    vector = torch.randn(len(matrix), dtype=torch.float64)
    torch.testing.assert_close(product(model, data, vector, likelihood=likelihood), matrix @ vector)


def test_a_backward_pass_that_hides_from_autograd_is_refused(estimating):
    class Opaque(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, gradient: 2 * gradient.detach())

    model = Custom(lambda m, x: m.b(Opaque.apply(m.a(x))), a=nn.Linear(3, 3), b=nn.Linear(3, 3))
    with pytest.raises(GengapError, match="differentiates the backward pass"):
        fisher_spectrum(model, labelled(30, 3), curvature="full")


def wide(examples=60):
    model = nn.Sequential(nn.Linear(20, 30), nn.Tanh(), nn.Linear(30, 4))
    return model, labelled(examples, 20, classes=4, dtype=torch.float32)


def test_lanczos_estimates_the_dimension_its_drift_and_the_density(monkeypatch, tmp_path):
    model, data = wide()
    eigenvalues = reference.dense_eigenvalues(model, examples_of(*data)).clamp_min(0)
    exact = local_effective_dimension(model, data, N, curvature="full")
    monkeypatch.setattr(_exact, "_LARGEST_SIDE", 0)
    batches = zip(*(tensor.split(25) for tensor in data), strict=True)
    result = local_effective_dimension(model, batches, N, curvature="full", accuracy=0.05)
    result.spectrum.save(tmp_path / "spectrum")
    spectrum = Spectrum.load(tmp_path / "spectrum")

    assert spectrum.block_kinds == {"": "estimated"}
    assert spectrum.trace == pytest.approx(float(eigenvalues.sum()))
    assert result.value == pytest.approx(reference.effective_dimension(eigenvalues, N), rel=0.05)
    assert 0 < spectrum.uncertainty() == result.uncertainty < 0.05 * result.value
    assert result.drift == pytest.approx(exact.drift, rel=0.25)
    for n in (300, 10_000, N):
        error = spectrum.effective_dimension(n) - reference.effective_dimension(eigenvalues, n)
        assert abs(error) < 2 * spectrum.uncertainty(n)
    shares, ends = spectrum.density(bins=8, least=1e-3)
    assert shares.sum() == pytest.approx(1)
    for bin in (1, 2, 3):
        true = float((eigenvalues / eigenvalues.mean() >= ends[bin]).double().mean())
        assert shares[bin:].sum() == pytest.approx(true, rel=0.25)
    with pytest.raises(GengapError, match="Measure again with this n"):
        spectrum.effective_dimension(10 * N)


@pytest.mark.parametrize("options", [{"fisher": "mc"}, {"accuracy": 0.02}], ids=str)
def test_a_sampled_ekfac_states_its_error(options):
    model, data = mlp(5, 6, 12), labelled(3000, 5, classes=12, dtype=torch.float32)
    exact = local_effective_dimension(model, data, N, fisher="exact", curvature="ekfac")
    sampled = local_effective_dimension(model, data, N, curvature="ekfac", **options)
    assert abs(sampled.value - exact.value) < 2 * sampled.uncertainty < 0.04 * exact.value
    assert (sampled.spectrum.num_examples < 3000) == ("accuracy" in options)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (fisher_spectrum, {"curvature": "hessian"}, "Choose from kfac, ekfac, full"),
        (fisher_spectrum, {"curvature": "ekfac", "dense": True}, "is the whole Fisher"),
        (fisher_spectrum, {"curvature": "full", "backend": "backpack"}, 'backend="auto"'),
        (kronecker_factors, {"curvature": "ekfac"}, "Only curvature"),
    ],
)
def test_what_does_not_go_together_is_refused(call, options, message):
    with pytest.raises(GengapError, match=message):
        call(*perceptron(5), **options)


@pytest.mark.slow
@pytest.mark.parametrize("problem", PEERS_COVER)
def test_lanczos_is_within_its_accuracy_and_its_uncertainty(problem, estimating):
    model, data = problem(60)
    eigenvalues = reference.dense_eigenvalues(model, examples_of(*data)).clamp_min(0)
    true = reference.effective_dimension(eigenvalues, N)
    result = local_effective_dimension(model, data, N, curvature="full", accuracy=0.1)
    assert result.spectrum.block_kinds == {"": "estimated"}
    assert abs(result.value - true) <= min(2 * result.uncertainty, 0.1 * true)
