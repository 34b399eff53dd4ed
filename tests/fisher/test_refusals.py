"""Every parameter is covered, left out on request, or named in an error."""

import ast
import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from gengap import GengapError, fisher_spectrum
from tests.fisher.builders import Custom, labelled, mlp
from tests.fisher.reference import examples_of, kfac_eigenvalues


def around(forward, **parts):
    """`forward` maps four features to four; a linear head follows."""
    return Custom(lambda m, x: m.head(forward(m, x)), head=nn.Linear(4, 3), **parts)


def through(layer):
    return around(lambda m, x: m.a(x), a=layer)


def frozen(value):
    return nn.Parameter(torch.tensor(value), requires_grad=False)


def tied_embedding():
    model = around(lambda m, x: m.out(m.a(x.argmax(1))), a=nn.Embedding(4, 2), out=nn.Linear(2, 4))
    model.out.weight = model.a.weight
    return model


def with_hidden_reference():
    layer = nn.Linear(4, 4)
    return around(lambda m, x: m.a(x) * m.kept[0].sum(), a=layer, kept=[layer.weight])


UNCOVERED = {
    "bare": (lambda: around(lambda m, x: x * m.gain, gain=nn.Parameter(torch.ones(4))), ["gain"]),
    "no rule": (lambda: through(nn.PReLU()), ["a.weight"]),
    "recurrent": (
        lambda: around(lambda m, x: m.a(x[None])[0][0], a=nn.RNN(4, 4, bias=False)),
        ["a.weight_hh_l0", "a.weight_ih_l0"],
    ),
    "also used outside its layer": (
        lambda: around(lambda m, x: F.linear(m.a(x), m.a.weight.T), a=nn.Linear(4, 4)),
        ["a.weight"],
    ),
    "also kept in a list": (with_hidden_reference, ["a.weight"]),
    "parametrized": (
        lambda: through(nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))),
        ["a.parametrizations.weight.original"],
    ),
    "tied to an embedding": (tied_embedding, ["a.weight"]),
    "unused": (
        lambda: around(lambda m, x: x, spare=nn.Linear(2, 2)),
        ["spare.bias", "spare.weight"],
    ),
    "detached": (
        lambda: around(lambda m, x: m.a(x).detach(), a=nn.Linear(4, 4)),
        ["a.bias", "a.weight"],
    ),
}


@pytest.mark.parametrize("name", UNCOVERED)
def test_the_error_names_the_parameters_and_its_remedy_works(name):
    make, names = UNCOVERED[name]
    model, data = make(), labelled(8, 4)
    with pytest.raises(GengapError) as error:
        fisher_spectrum(model, data)
    assert ast.literal_eval(re.search(r"exclude=(\[.*?\])", str(error.value))[1]) == names
    rest = sum(p.numel() for key, p in model.named_parameters() if key not in names)
    assert fisher_spectrum(model, data, exclude=names).num_parameters == rest


@pytest.mark.parametrize("name", ["also kept in a list", "unused", "detached"])
def test_dense_names_what_it_cannot_differentiate(name):
    make, names = UNCOVERED[name]
    with pytest.raises(GengapError, match=re.escape(f"exclude={names}")):
        fisher_spectrum(make(), labelled(8, 4), dense=True)


@pytest.mark.parametrize("backend", ["native", "backpack"])
def test_frozen_and_chosen_parts_add_up_to_the_whole(backend):
    model, data = mlp(4, 5, 4, 3).double(), labelled(8, 4)
    chosen = fisher_spectrum(model, data, backend=backend, layers=["2", "*.bias"], exclude="4")
    model[0].bias.requires_grad_(False)
    model[2].requires_grad_(False)
    rest = fisher_spectrum(model, data, backend=backend)
    assert (chosen.num_parameters, rest.num_parameters) == (29, 35)
    together = torch.cat([chosen.eigenvalues(), rest.eigenvalues()]).sort(descending=True).values
    expected = kfac_eigenvalues(model.requires_grad_(), examples_of(*data))
    torch.testing.assert_close(together, expected)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: through(nn.Sequential(nn.Linear(4, 4), nn.GELU())), r"layer a.1 \(GELU\)"),
        (lambda: through(nn.LayerNorm(4)), r"layer a \(LayerNorm\)"),
        (lambda: around(lambda m, x: m.a(x).relu_(), a=nn.Linear(4, 4)), "branch before head"),
        (lambda: around(lambda m, x: m.a(x) + x, a=nn.Linear(4, 4)), "branch before head"),
        (lambda: around(lambda m, x: m.a(m.a(x)), a=nn.Linear(4, 4)), "second use"),
        (lambda: Custom(lambda m, x: 2 * m.a(x), a=nn.Linear(4, 3)), "the model's output"),
        (
            lambda: Custom(lambda m, x: m.a(x) / m.heat, a=nn.Linear(4, 3), heat=frozen(2.0)),
            "the model's output",
        ),
    ],
)
def test_backpack_refuses_a_graph_that_it_cannot_follow(model, message):
    with pytest.raises(GengapError, match=f'{message}.*backend="native"'):
        fisher_spectrum(model(), labelled(8, 4), backend="backpack")


@pytest.mark.parametrize("backend", ["native", "backpack"])
def test_a_huge_output_layer_is_refused_at_once(backend):
    model, (inputs, targets) = mlp(4, 2, 50_000), labelled(100, 4)
    batches = iter([(inputs, targets)] * 50)
    with pytest.raises(
        GengapError, match=r"50,000×50,000 \(30 GB\).*exclude=\['2.bias', '2.weight'"
    ):
        fisher_spectrum(model, batches, backend=backend)
    assert len(list(batches)) == 49
    body = fisher_spectrum(model, (inputs[:8], targets[:8]), "mc", backend, exclude="2")
    assert body.num_parameters == 10


@pytest.mark.parametrize(
    "model",
    [
        lambda: through(nn.BatchNorm1d(4, track_running_stats=False)),
        lambda: around(lambda m, x: F.dropout(x)),
    ],
    ids=["batch statistics", "dropout left on"],
)
def test_examples_must_have_outputs_of_their_own(model):
    with pytest.raises(GengapError, match="changes with the rest of the batch"):
        fisher_spectrum(model(), labelled(8, 4))


@pytest.mark.parametrize("way", [{"backend": "native"}, {"backend": "backpack"}, {"dense": True}])
@pytest.mark.parametrize(
    ("value", "message"), [(0.0, "The Fisher is zero"), (torch.nan, "0.weight holds NaN")]
)
def test_degenerate_weights_are_refused(value, message, way):
    model = mlp(4, 5, 3, bias=False)
    for parameter in model.parameters():
        nn.init.constant_(parameter, value)
    with pytest.raises(GengapError, match=message):
        fisher_spectrum(model, labelled(8, 4), **way)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fisher": "true"}, "Choose from exact, empirical, mc"),
        ({"backend": "torch"}, "Choose from auto, backpack, native"),
        ({"likelihood": "poisson"}, "no likelihood 'poisson'"),
        ({"likelihood": "gaussian"}, "do not fit gaussian outputs"),
        ({"class_dim": 0}, "no dimension of classes"),
        ({"tolerance": float("nan")}, "no fraction"),
        ({"draws": 2}, 'Pass fisher="mc"'),
        ({"batch_size": 0}, "no count"),
        ({"dense": True, "backend": "backpack"}, "no dense Fisher"),
        ({"dense": True, "memory_limit_gb": 1e-6}, "dense Fisher of 43 parameters"),
        ({"layers": "head"}, "'head' in `layers` names no parameter"),
        ({"exclude": "*"}, "No trainable parameter is left"),
        ({"distributed": True}, "needs a process group"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(GengapError, match=message):
        fisher_spectrum(mlp(4, 5, 3), labelled(8, 4), **options)
