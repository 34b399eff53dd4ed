"""The measures by name, against their definitions, and a user's own."""

import copy
import math
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.stats import norm
from torch import nn

import gengap
from gengap import measures
from gengap.measures import Measure, compute_measures
from gengap.models import MLP


@pytest.fixture
def problem():
    torch.manual_seed(0)
    start, model = (MLP(3, [12], 3, bias=True) for _ in range(2))
    inputs = torch.randn(41, 3)
    data = inputs, model(inputs).argmax(dim=1)
    return model, data, start.state_dict(), gengap.fisher_spectrum(model, data)


def value(name, *args, **options):
    result = compute_measures(*args, measures=[name], **options)
    assert result.reasons == {}
    return result.values[name]


@pytest.mark.parametrize("n", [None, 5000])
def test_the_laplace_complexity_is_the_best_gaussians_kl_and_loss(n):
    # At zero weights the chances are uniform, so the Fisher is exactly a Kronecker product.
    model, inputs = nn.Linear(4, 3, bias=False), torch.randn(30, 4, generator=torch.manual_seed(0))
    nn.init.zeros_(model.weight)
    start, size = torch.randn(3, 4), n or 30
    curvature = size * torch.kron(torch.eye(3) / 3 - 1 / 9, inputs.T @ inputs / 30).double()

    def cost(variance):
        identity, normal = torch.eye(12).double(), torch.distributions.MultivariateNormal
        posterior = normal(
            torch.zeros(12).double(), precision_matrix=curvature + identity / variance
        )
        prior = normal(start.flatten().double(), variance * identity)
        rise = (curvature @ posterior.covariance_matrix).trace() / 2
        return (torch.distributions.kl_divergence(posterior, prior) + rise).item()

    spectrum = gengap.fisher_spectrum(model, (inputs, torch.arange(30) % 3))
    found = measures.laplace_complexity(model, {"weight": start}, spectrum, n)
    assert found == pytest.approx(min(map(cost, np.geomspace(0.1, 10, 200))) / size, rel=1e-4)
    assert measures.laplace_complexity(model, model.state_dict(), spectrum) == 0


def test_the_laplace_complexity_ignores_a_rescaling_and_a_wrapper(problem):
    model, data, start, spectrum = problem
    before = measures.laplace_complexity(model, start, spectrum)
    for weights in (model.state_dict(), start):
        for name, factor in {
            "hidden1.weight": 8,
            "hidden1.bias": 8,
            "output.weight": 1 / 8,
        }.items():
            weights[name].mul_(factor)
    wrapped = gengap.fisher_spectrum(nn.Sequential(model), data)
    assert measures.laplace_complexity(model, start, wrapped) == pytest.approx(before, rel=1e-4)
    other = MLP(3, [5], 3, bias=True)
    with pytest.raises(gengap.GengapError, match="Pass the model that was measured"):
        measures.laplace_complexity(other, other.state_dict(), spectrum)


@pytest.mark.parametrize("fisher", ["exact", "empirical"])
def test_a_linear_classifiers_sensitivity_is_its_radius_times_its_norm(fisher):
    torch.manual_seed(0)
    model, data = nn.Linear(4, 3), (3 * torch.randn(30, 4), torch.arange(30) % 3)
    spectrum = gengap.fisher_spectrum(model, data, fisher)
    expected = data[0].square().sum(1).mean() * model.weight.square().sum() / 3 / 500
    found = measures.fisher_sensitivity(model, data, spectrum, n=500)
    assert found == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("fisher", ["exact", "empirical"])
def test_the_sensitivity_of_a_network_that_is_nearly_certain(fisher):
    model, data = nn.Linear(3, 3, bias=False).double(), (torch.eye(3), torch.arange(3))
    model.load_state_dict({"weight": 45 * torch.eye(3)})
    found = measures.fisher_sensitivity(model, data, gengap.fisher_spectrum(model, data, fisher))
    assert found == pytest.approx(45**2 / 3, rel=1e-4)


class Scaled(nn.Linear):
    def __init__(self, shape):
        super().__init__(4, 4)
        self.gain = nn.Parameter(torch.ones(shape))

    def forward(self, x):
        return super().forward(x) * self.gain.view(4)


def test_the_sensitivity_counts_no_gain_and_refuses_a_matrix_without_units():
    data = torch.randn(30, 4), torch.arange(30) % 4
    for shape in [(4,), (1, 4), (4, 1, 1)]:
        model = Scaled(shape)
        expected = data[0].square().sum(1).mean() * model.weight.square().sum() / 4 / 30
        assert value("fisher_sensitivity", model, data) == pytest.approx(expected.item(), rel=1e-4)
    reasons = compute_measures(Scaled((2, 2)), data, measures=["fisher_sensitivity"]).reasons
    assert "units are unknown" in reasons["fisher_sensitivity"]


def test_the_sensitivity_follows_from_autograd_and_ignores_a_rescaling(problem):
    model, (inputs, labels), _, spectrum = problem
    inputs, total = inputs.flatten(1), 0.0
    chances = model(inputs).softmax(1).detach()
    hessians = chances.diag_embed() - chances[:, :, None] * chances[:, None]
    layers = list(model)
    for place, layer in enumerate(layers):
        if isinstance(layer, nn.Linear):
            before, after = nn.Sequential(*layers[:place]), nn.Sequential(*layers[place + 1 :])
            slopes = torch.vmap(torch.func.jacrev(after))(layer(before(inputs)))
            gain = torch.einsum("nci,ncd,ndi->", slopes, hessians, slopes) / len(inputs)
            total += (
                gain * before(inputs).square().sum(1).mean() * layer.weight.square().sum(1).mean()
            )
    expected = pytest.approx((total / torch.einsum("ncc->", hessians)).item(), rel=1e-4)
    assert measures.fisher_sensitivity(model, (inputs, labels), spectrum) == expected
    for name, factor in {"hidden1.weight": 8, "hidden1.bias": 8, "output.weight": 1 / 8}.items():
        model.state_dict()[name].mul_(factor)
    found = compute_measures(model, (inputs, labels), measures=["fisher_sensitivity"])
    assert found.values["fisher_sensitivity"] == expected


def test_the_fisher_of_a_computed_weight_is_not_combined_with_its_parameter():
    model = nn.utils.parametrizations.weight_norm(nn.Linear(4, 3))
    data, names = (
        (torch.randn(30, 4), torch.arange(30) % 3),
        ["laplace_complexity", "fisher_sensitivity"],
    )
    reasons = compute_measures(model, data, model.state_dict(), measures=names).reasons
    assert all("computed from it" in reasons[name] for name in names)


def test_the_published_measures_where_the_noisy_error_is_known():
    # Each one-hot example has the weights 3 and 0 to itself, so its noisy margin is Gaussian.
    n, model = 1500, nn.Linear(1500, 2, bias=False)
    model.load_state_dict({"weight": torch.stack([torch.full((n,), 3.0), torch.zeros(n)])})
    data, z = (torch.eye(n), torch.zeros(n, dtype=torch.int64)), norm.ppf(0.9)
    names = "pacbayes_orig pacbayes_init pacbayes_flatness magnitude_flatness path_norm_over_margin"
    found = compute_measures(model, data, {"weight": model.weight - 1}, measures=names.split())
    sigma = 3 / (z * math.sqrt(2))
    squares = [
        *(distance / (4 * sigma**2) + math.log(n / sigma) + 10 for distance in (9 * n, 2 * n)),
        *(1 / sigma**2, z**2, 9 * n / 3**2),
    ]
    assert list(found.values.values()) == pytest.approx(np.sqrt(np.array(squares) / n), rel=0.05)


def test_the_hessians_measures_are_those_of_the_dense_hessian(problem):
    model, (inputs, labels), *_ = problem
    shapes = {name: weight.shape for name, weight in model.named_parameters()}

    def loss(theta):
        parts = theta.split([shape.numel() for shape in shapes.values()])
        weights = {k: part.view(shapes[k]) for k, part in zip(shapes, parts, strict=True)}
        return F.cross_entropy(torch.func.functional_call(model, weights, inputs), labels)

    theta = nn.utils.parameters_to_vector(model.parameters()).detach()
    hessian = torch.autograd.functional.hessian(loss, theta)
    batches = [(inputs[:30], labels[:30]), (inputs[30:].double(), labels[30:])]
    top = torch.linalg.eigvalsh(hessian)[-1].item()
    assert value("hessian_top_eigenvalue", model, batches) == pytest.approx(top, rel=1e-3)
    assert value("hessian_trace", model, batches) == pytest.approx(hessian.trace().item(), rel=0.1)


def test_what_does_not_apply_has_a_reason_and_the_rest_go_on(problem):
    _, (inputs, _), *_ = problem
    model = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.Dropout(), nn.Linear(8, 3))
    data = inputs, model.eval()(inputs).argmax(dim=1)
    result = compute_measures(model.train(), data)
    missing = {name for name, found in result.values.items() if math.isnan(found)}
    assert missing == set(result.reasons)
    assert missing == {
        *("frobenius_product", "spectral_product", "spectral_margin", "path_norm"),
        *("path_norm_over_margin", "distance_from_start", "pacbayes_init", "laplace_complexity"),
        "leave_one_out_error",
    }
    assert "layer_norm" in result.reasons["path_norm"]
    assert "before training are unknown" in result.reasons["laplace_complexity"]
    assert result.values["inverse_margin"] == measures.inverse_margin(model.eval(), data)


class Counted:
    """Batches that are made anew on each pass, and how many of them were ever held at once."""

    def __init__(self, count):
        self.count, self.passes, self.most_held = count, 0, 0

    def __iter__(self):
        self.passes += 1
        made = []
        for _ in range(self.count):
            inputs = np.ones((1000, 3), dtype=np.float32)
            made.append(weakref.ref(inputs))
            self.most_held = max(self.most_held, sum(ref() is not None for ref in made))
            yield inputs, torch.zeros(1000, dtype=torch.int64)


def test_inputs_are_computed_once_and_only_if_needed_from_streamed_examples():
    model, data = nn.Linear(3, 2), Counted(8)
    model.load_state_dict({"weight": torch.zeros(2, 3), "bias": torch.tensor([4.0, 0])})
    compute_measures(model, data, model.state_dict(), measures=["distance_from_start"])
    assert data.passes == 0
    both = ["inverse_margin", Measure("twice", "Twice", lambda margin: 2 * margin)]
    assert compute_measures(model, data, measures=both).values == {
        "inverse_margin": 0.25,
        "twice": 8,
    }
    assert data.passes == 2, "a look at the first examples, and one pass for both measures"
    assert measures.sharpness(model, small := Counted(1)) > 0
    assert small.passes > 1
    assert data.most_held <= 3


def test_margins_ignore_the_callers_precision(problem):
    model, data, *_ = problem
    exact, seen = measures.inverse_margin(model, data), []
    model.register_forward_hook(lambda *_: seen.append(torch.backends.mkldnn.matmul.fp32_precision))
    with torch.autocast("cpu"):
        assert measures.inverse_margin(model, data) == exact
    assert set(seen) == {"ieee"}


def test_a_users_measure_cannot_change_the_model_or_stop_the_others(problem):
    def vandal(model, data):
        assert not model.training
        model.output.weight.detach().zero_()
        return sum(len(targets) for _, targets in data)

    model, data, *_ = problem
    before = copy.deepcopy(model.state_dict())
    own = [Measure("broken", "Broken", lambda n: n / 0), Measure("vandal", "Vandal", vandal)]
    with pytest.warns(UserWarning, match="broken has no value.*ZeroDivisionError"):
        result = compute_measures(model, data, measures=own)
    assert result.values["vandal"] == 41
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_mistakes_in_a_measure_are_named():
    with pytest.raises(gengap.GengapError, match="asks for 'net'"):
        measures.register("mine")(lambda net: 0)
    with pytest.raises(gengap.GengapError, match="path_norm is a built-in"):
        measures.register("path_norm")(lambda model: 0)
    with pytest.raises(gengap.GengapError, match="no measure 'pathnorm'"):
        compute_measures(nn.Linear(1, 2), measures=["pathnorm"])
