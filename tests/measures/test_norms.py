"""The norms of networks that are no plain stacks."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models import resnet18

from gengap import GengapError, measures
from gengap.models import Architecture

NORMS = (measures.frobenius_product, measures.spectral_product, measures.path_norm)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Written(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.layers, self.compute = nn.ModuleDict(layers), forward

    def forward(self, x):
        return self.compute(x, **self.layers)


def matrix(layer):
    return layer.weight.detach().double().numpy()


def trained(norm):
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    return norm.eval()


def test_a_skip_adds_its_paths_and_its_product():
    def forward(x, a, b, c):
        x = F.relu(a(x))
        out = b(x)
        out += x
        return c(out.relu_())

    sizes = {"a": (2, 3), "b": (3, 3), "c": (3, 2)}
    model = Written(forward, **{k: nn.Linear(*size, bias=False) for k, size in sizes.items()})
    a, b, c = map(matrix, model.layers.values())
    paths = np.einsum("ji,kj,lk->", a**2, b**2, c**2) + np.einsum("ji,lj->", a**2, c**2)
    assert measures.path_norm(model, (2,)) == pytest.approx(math.sqrt(paths))
    for order, product in (("fro", measures.frobenius_product), (2, measures.spectral_product)):
        first, inner, last = (np.linalg.norm(w, order) for w in (a, b, c))
        assert product(model, (2,)) == pytest.approx(first * (1 + inner) * last)
    with pytest.raises(GengapError, match="Pass input_shape"):
        measures.frobenius_product(model)


@pytest.mark.parametrize("norm", NORMS)
def test_batch_norm_counts_as_in_the_network_that_torch_fuses(norm):
    convolution, batch_norm = nn.Conv2d(2, 3, 3).eval(), trained(nn.BatchNorm2d(3))
    rest = (nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    fused = nn.Sequential(nn.utils.fuse_conv_bn_eval(convolution, batch_norm), *rest)
    model = nn.Sequential(convolution, batch_norm, *rest).train()
    assert norm(model, (2, 5, 5)) == pytest.approx(norm(fused, (2, 5, 5)), rel=1e-5)
    assert batch_norm.training
    assert batch_norm.num_batches_tracked == 0


@pytest.mark.parametrize("norm", NORMS)
def test_batch_norm_after_an_activation_is_a_diagonal_layer(norm):
    first, batch_norm, diagonal = nn.Linear(2, 3), trained(nn.BatchNorm1d(3)), nn.Linear(3, 3)
    shift = batch_norm(torch.zeros(1, 3))
    diagonal.load_state_dict({"weight": batch_norm(torch.eye(3)) - shift, "bias": shift[0]})
    found, expected = (nn.Sequential(first, nn.ReLU(), last) for last in (batch_norm, diagonal))
    assert norm(found, (2,)) == pytest.approx(norm(expected, (2,)), rel=1e-5)


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x.mean((2, 3)),
        lambda x: F.adaptive_avg_pool2d(x, 2),
        lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda x: F.pad(x[:, :, ::2], (1, 1)).permute(0, 2, 3, 1) / 4,
        lambda x: torch.cat([x.chunk(2, dim=1)[1], 3 * x], dim=1),
    ],
)
def test_paths_through_a_linear_step_are_those_of_its_matrix(step):
    layer, x = nn.Conv2d(1, 2, 3, padding=1, bias=False), torch.zeros(1, 1, 4, 4)
    first = torch.autograd.functional.jacobian(layer, x).reshape(32, 16)
    second = torch.autograd.functional.jacobian(step, layer(x)).reshape(-1, 32)
    model = Written(lambda x, layer: step(layer(x)), layer=layer)
    expected = (second**2 @ first**2).sum().sqrt().item()
    assert measures.path_norm(model, (1, 4, 4)) == pytest.approx(expected, rel=1e-5)


def test_mirrored_padding_belongs_to_the_operator():
    layer = nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect")
    operator = torch.autograd.functional.jacobian(layer, torch.zeros(1, 4, 4)).reshape(32, 16)
    expected = torch.linalg.matrix_norm(operator, 2).item()
    assert measures.spectral_product(layer, (1, 4, 4)) == pytest.approx(expected, rel=1e-5)


def test_paths_start_after_a_fixed_front_end():
    model = Architecture("edges 8 1 4 pool 4 0.5 power 0.5 unit head").build((1, 12, 12), 3)
    head = nn.init.normal_(model[-1].weight).detach()
    assert measures.path_norm(model, (1, 12, 12)) == pytest.approx(head.norm().item())
    assert measures.frobenius_product(model, (1, 12, 12)) == pytest.approx(head.norm().item())


def test_the_path_norm_of_a_residual_network_ignores_a_rescaling():
    model = resnet18(num_classes=3)
    before = measures.path_norm(model, (3, 32, 32))
    with torch.no_grad():
        model.layer2[0].bn1.weight *= 8
        assert measures.path_norm(model, (3, 32, 32)) > 2 * before
        model.layer2[0].conv2.weight /= 8
    assert measures.path_norm(model, (3, 32, 32)) == pytest.approx(before)


def test_a_tanh_has_a_product_but_no_paths():
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2))
    expected = math.prod(np.linalg.norm(matrix(model[i]), 2) for i in (0, 2))
    assert measures.spectral_product(model, (2,)) == pytest.approx(expected)
    with pytest.raises(GengapError, match="applies tanh after a layer"):
        measures.path_norm(model, (2,))


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda x, a, b: b(a(x)), "layer_norm to its parameters"),
        (lambda x, a, b: a(x) * x, "mul to several of its activations"),
        (lambda x, a, b: x @ a.weight, "matmul to its parameters"),
    ],
)
def test_norms_refuse_what_they_are_not_defined_for(forward, cause):
    model = Written(forward, a=nn.Linear(2, 2), b=nn.LayerNorm(2))
    with pytest.raises(GengapError, match=cause):
        measures.spectral_product(model, (2,))
