"""Measuring leaves the model, and everything around it, as it was."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from gengap import fisher_spectrum, global_effective_dimension, local_effective_dimension
from tests.fisher.builders import Custom, labelled, mlp
from tests.fisher.reference import assert_spectrum, examples_of, kfac_eigenvalues

WAYS = pytest.mark.parametrize(
    "way", [{"backend": "native"}, {"backend": "backpack"}, {"dense": True}], ids=str
)


def fingerprint(model):
    modules = [
        {
            name: [(k, id(v)) for k, v in value.items()] if isinstance(value, dict) else id(value)
            for name, value in vars(module).items()
        }
        for module in model.modules()
    ]
    parameters = [
        (p.requires_grad, p.grad if p.grad is None else p.grad.tolist(), dict(vars(p)))
        for p in model.parameters()
    ]
    return modules, parameters, {k: v.tolist() for k, v in model.state_dict().items()}


def random_states():
    return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()


def unruly(self, x):
    self.calls += 1
    self.last_input = x.mul_(2)
    random.random(), np.random.rand(), torch.rand(1)
    return self.inner(x)


@WAYS
@pytest.mark.parametrize("fails", [False, True])
def test_nothing_is_changed(way, fails):
    model = Custom(unruly, inner=nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.Linear(4, 3)))
    model.register_buffer("calls", torch.zeros(()))
    inputs, targets = labelled(200, 3, dtype=torch.float32)
    model(inputs).sum().backward()
    model.inner[0].eval().bias.requires_grad_(False)
    generator = torch.Generator()
    loader = DataLoader(TensorDataset(inputs, targets), 50, shuffle=True, generator=generator)

    def failing():
        yield inputs, targets
        raise OSError("the disk is gone")

    def state():
        return fingerprint(model), random_states(), generator.get_state().tolist(), inputs.tolist()

    before = state()
    with pytest.raises(OSError, match="disk") if fails else nullcontext():
        fisher_spectrum(model, failing() if fails else loader, "mc", **way)
    assert state() == before


def test_an_embedding_that_renormalises_itself_keeps_its_weights():
    model = nn.Sequential(nn.Embedding(5, 4, max_norm=0.5), nn.Linear(4, 3)).double()
    data, before = (torch.randint(5, (9,)), torch.randint(3, (9,))), fingerprint(model)
    assert_spectrum(fisher_spectrum(model, data), kfac_eigenvalues(model, examples_of(*data)))
    fisher_spectrum(model, data, dense=True)
    assert fingerprint(model) == before


@WAYS
@pytest.mark.parametrize(
    "context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_changes_nothing(context, way):
    model, data = mlp(3, 4, 3), labelled(9, 3, dtype=torch.float32)
    expected = fisher_spectrum(model, data, **way).eigenvalues()
    with context():
        # Under inference_mode, these copies are tensors that autograd refuses.
        spectrum = fisher_spectrum(copy.deepcopy(model), [t.clone() for t in data], **way)
    assert torch.equal(spectrum.eigenvalues(), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_measured_in_float32(dtype):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 3)).to(dtype)
    data = labelled(9, 3, dtype=dtype)
    assert_spectrum(fisher_spectrum(model, data), kfac_eigenvalues(model, examples_of(*data)), 1e-4)
    assert {parameter.dtype for parameter in model.parameters()} == {dtype}


@pytest.mark.parametrize("backend", ["native", "backpack"])
def test_compiled_models_run_as_they_were_written(backend):
    def compiler(graph, inputs):
        raise AssertionError("nothing should be compiled")

    plain, data = mlp(3, 4, 3).double(), labelled(9, 3)
    in_place = copy.deepcopy(plain)
    in_place.compile(backend=compiler)
    wrapped = torch.compile(plain, backend=compiler)
    expected = kfac_eigenvalues(plain, examples_of(*data))
    for model in (wrapped, in_place, Custom(lambda m, x: m.net(x), net=wrapped)):
        spectrum = fisher_spectrum(model, data, backend=backend)
        assert_spectrum(spectrum, expected)
        assert [name.removeprefix("net.") for name in spectrum.layer_shares(100)] == ["0", "2"]


def test_threads_that_share_a_model_get_what_one_thread_gets():
    model, data = mlp(3, 4, 3), labelled(200, 3)
    spectrum = fisher_spectrum(model, data)
    calls = [
        lambda: fisher_spectrum(model, data, "mc", exclude="0").trace,
        lambda: local_effective_dimension(model, data, samples=3, spectrum=spectrum).value,
        lambda: global_effective_dimension(model, data, samples=3).value,
    ]
    expected, before = [call() for call in calls], (fingerprint(model), random_states())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda call: call(), calls * 8)) == expected * 8
    assert (fingerprint(model), random_states()) == before


def test_the_callers_reduced_precision_is_set_aside_and_put_back(request):
    kernel, seen = torch.backends.mkldnn.matmul, set()
    inner, data = mlp(64, 64, 3), labelled(100, 64, dtype=torch.float32)
    model = Custom(lambda m, x: (seen.add(kernel.fp32_precision), m.inner(x))[1], inner=inner)
    expected = fisher_spectrum(model, data).eigenvalues()
    request.addfinalizer(partial(setattr, kernel, "fp32_precision", kernel.fp32_precision))
    kernel.fp32_precision = "bf16"
    assert torch.equal(fisher_spectrum(model, data).eigenvalues(), expected)
    assert (seen, kernel.fp32_precision) == ({"ieee"}, "bf16")


def test_a_recurrent_layer_runs_without_cudnn():
    """cuDNN refuses its backward pass in eval mode."""
    seen = set()
    model = Custom(
        lambda m, x: (seen.add(torch.backends.cudnn.enabled), m.rnn(x)[0][:, -1])[1],
        rnn=nn.GRU(1, 3, batch_first=True),
    )
    fisher_spectrum(model, labelled(4, 2, 1), dense=True)
    assert (seen, torch.backends.cudnn.enabled) == ({False}, True)
