"""The leave-one-out estimate, against fitting again without each example."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import davies_bouldin_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from gengap import GengapError, measures
from gengap.data import load_data
from gengap.measures import compute_measures, leave_each_out, leave_one_out_error
from gengap.models import MLP
from gengap.tasks import Classification, Language


def linear_problem(count, size):
    generator = np.random.default_rng(0)
    x = generator.standard_normal((count, size))
    return x, x @ generator.standard_normal(size) / size**0.5 + generator.normal(0, 0.7, count)


def as_network(fitted):
    """The fitted model as a layer, and a random start."""
    torch.manual_seed(0)
    weight = torch.tensor(fitted.coef_).view(1, -1)
    model = nn.Linear(weight.shape[1], 1, bias=False).double()
    start = measures.copy_start(model)
    model.weight.data = weight
    return model, start


@pytest.mark.parametrize(("size", "alpha"), [(15, 0.0), (15, 20.0), (70, 5.0)])
def test_ridge_regression(size, alpha):
    x, y = linear_problem(40, size)
    ridge = Ridge(alpha, fit_intercept=False)
    residuals = cross_val_predict(ridge, x, y, cv=LeaveOneOut()) - y
    model, start = as_network(ridge.fit(x, y))
    # The values come in the order of the data set, whatever its loader does.
    data = DataLoader(TensorDataset(torch.tensor(x), torch.tensor(y)), 7, shuffle=True)
    given = leave_each_out(model, data, precision=alpha)
    np.testing.assert_allclose(given.errors, abs(residuals), rtol=1e-6)
    np.testing.assert_allclose(given.training_losses, (ridge.predict(x) - y) ** 2 / 2, rtol=1e-6)
    assert given.metrics["mse"] == pytest.approx((residuals**2).mean())
    estimated = leave_each_out(model, data, start)
    assert estimated.precision == pytest.approx(alpha, rel=0.1, abs=1e-6)
    assert estimated.error == pytest.approx(abs(residuals).mean(), rel=0.01)


def test_logistic_regression():
    x, y = linear_problem(80, 20)
    y = (y > 0).astype(int)
    logistic = LogisticRegression(C=0.5, fit_intercept=False, solver="newton-cholesky", tol=1e-9)
    logits = cross_val_predict(logistic, x, y, cv=LeaveOneOut(), method="decision_function")
    margins = logits * (2 * y - 1)
    model, start = as_network(logistic.fit(x, y))
    assert (margins < 0).mean() > 1.5 * (1 - logistic.score(x, y))
    for options in ({"precision": 2}, {"start": start, "task": Classification()}):
        found = leave_each_out(model, (x, y), **options)
        np.testing.assert_allclose(found.losses, np.logaddexp(0, -margins), rtol=0.05)
        assert found.error == pytest.approx((margins < 0).mean(), abs=1.01 / 80)


@pytest.mark.parametrize("sketch_size", [41, 151, 401])
def test_a_sketch_stands_for_the_whole_gradients(sketch_size):
    x, y = linear_problem(200, 2000)
    x *= np.arange(1, 2001) ** -0.6
    ridge = RidgeCV([3], fit_intercept=False, store_cv_results=True).fit(x, y)
    model, start = as_network(ridge)
    for options in ({"start": start}, {"precision": 3}):
        found = leave_each_out(model, (x, y), sketch_size=sketch_size, **options)
        assert found.error == pytest.approx(np.sqrt(ridge.cv_results_).mean(), rel=0.05)
    with pytest.raises(GengapError, match="larger `sketch_size`"):
        leave_one_out_error(model, (x, y), start, sketch_size=7)


@pytest.mark.parametrize("task", [None, Language()])
def test_padded_tokens_against_plain_autograd(task):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(5, 3), nn.LayerNorm(3), nn.Linear(3, 5)).double()
    x, y = torch.randint(5, (2, 9, 4))
    y[torch.arange(4) > torch.arange(9)[:, None] % 4] = -100
    rows, slopes, traces = [], [], []
    for tokens, targets in zip(x, y, strict=True):
        logits, real = model(tokens), targets >= 0
        loss = F.cross_entropy(logits, targets, reduction="sum")
        slope, *parts = torch.autograd.grad(loss, [logits, *model.parameters()])
        rows.append(nn.utils.parameters_to_vector(parts) / slope.norm())
        slopes.append(slope)
        traces.append((1 - logits[real].softmax(1).square().sum(1)).sum().item())
    terms = torch.stack([trace * row.outer(row) for trace, row in zip(traces, rows, strict=True)])
    inverses = (terms.sum(0) - terms + 3 * torch.eye(len(rows[0]))).inverse()
    moves = [
        row @ inverse @ row * g for row, inverse, g in zip(rows, inverses, slopes, strict=True)
    ]
    logits = model(x).detach() + torch.stack(moves)
    found = leave_each_out(model, (x, y), precision=3, task=task, batch_size=4)
    losses = F.cross_entropy(logits.mT, y, reduction="none")
    np.testing.assert_allclose(found.losses, losses.sum(1), rtol=1e-6)
    expected = losses[y >= 0] / np.log(2) if task else (logits.argmax(2) != y)[y >= 0].double()
    assert found.error == pytest.approx(expected.mean().item())


class Attending(nn.Module):
    """Has packed and separate attention weights, a convolution, and a bare vector."""

    def __init__(self):
        super().__init__()
        self.patches, self.gain = nn.Conv1d(2, 4, 2, groups=2), nn.Parameter(torch.randn(4))
        self.packed = nn.MultiheadAttention(4, 2, batch_first=True)
        self.separate = nn.MultiheadAttention(4, 1, kdim=2, vdim=2, batch_first=True)
        self.head = nn.Linear(4, 1)

    def forward(self, x):
        tokens = self.patches(x).mT
        tokens = self.separate(self.packed(tokens, tokens, tokens)[0], x.mT, x.mT)[0]
        return self.head((tokens * self.gain).tanh().mean(1))


@pytest.mark.parametrize("computed_weight", [False, True])
def test_any_layer_against_plain_autograd(computed_weight):
    torch.manual_seed(0)
    model, x, y = Attending().double(), torch.randn(7, 2, 5).double(), torch.randn(7, 1).double()
    y[0] = model(x).detach()[0]  # It has no gradient, and still has a say in the others' errors.
    if computed_weight:
        nn.utils.parametrizations.weight_norm(model.head)
    parts = [torch.autograd.grad(model(one[None]), [*model.parameters()]) for one in x]
    rows = torch.stack([torch.cat([part.flatten() for part in some]) for some in parts])
    kernel = rows @ rows.T
    leverages = (kernel @ (kernel + 0.1 * torch.eye(7)).inverse()).diagonal()
    expected = (model(x).detach() - y)[:, 0].abs() / (1 - leverages)
    found = leave_each_out(model, (x, y), precision=0.1).errors
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-12)
    # Two directions are too few here, so the sketch doubles until it is large enough.
    grown, given = (leave_each_out(model, (x, y), precision=0.1, sketch_size=k) for k in (2, 4))
    assert grown.error == given.error


def test_what_cannot_be_estimated_is_refused():
    model, data = nn.Linear(2, 3), (torch.randn(9, 2), torch.arange(9) % 3)
    with pytest.raises(GengapError, match="Pass `start`"):
        leave_one_out_error(model, data)
    with pytest.raises(GengapError, match="0 or more"):
        leave_one_out_error(model, data, precision=-1)
    result = compute_measures(model, data, model.state_dict(), None, ["leave_one_out_error"], n=90)
    assert "all 90 training examples" in result.reasons["leave_one_out_error"]


def test_the_pgdl_winner_is_its_definition():
    # With four examples in a class, every pair of them is mixed.
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 2, 1), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(128, 3)
    )
    x, y = torch.randn(12, 1, 8, 8), torch.arange(12) % 3
    first, second = ((y[:, None] == y) & ~torch.eye(12, dtype=torch.bool)).nonzero().T
    with torch.no_grad():
        error = (model((x[first] + x[second]) / 2).argmax(1) != y[first]).double().mean().item()
        index = davies_bouldin_score(F.max_pool2d(model[0](x), 4).flatten(1), y)
    assert measures.dbi_mixup(model, (x, y)) == pytest.approx(index * error, rel=1e-5)
    with pytest.raises(GengapError, match="one class each"):
        measures.dbi_mixup(model, (x, torch.randn(12, 3)))


@pytest.mark.slow
def test_a_network_that_fits_every_label():
    digits = load_data("digits")
    x, y = digits.train.inputs[:300], digits.train.targets[:300]
    torch.manual_seed(0)
    model = MLP(64, [64], 10, bias=True)
    start, optimizer = measures.copy_start(model), torch.optim.SGD(model.parameters(), 0.1, 0.9)
    for _ in range(1000):
        rows = torch.randint(300, (50,))
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    assert torch.equal(model(x).argmax(1), y)
    unseen = model(digits.test.inputs).argmax(1) != digits.test.targets
    found = leave_one_out_error(model, (x, y), start)
    # A wrong precision gives nearly 0, or 1.
    assert 1 / 3 < found / unseen.double().mean() < 3
