"""A certificate neither depends on torch's global settings nor changes them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import gengap
from gengap.pacbayes.inequalities import Certification
from gengap.pacbayes.proof import seeded, user_subject
from tests.pacbayes.builders import KINDS, QUICK, adam, blobs, network

DATA = blobs(200)


def certificate(seed=0, settings=QUICK):
    return gengap.certify(network, DATA, settings, seed=seed).certificate


def test_concurrent_calls_give_the_results_of_single_ones():
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(certificate, range(4)))
    assert together == [certificate(seed) for seed in range(4)]


@pytest.mark.parametrize("kind", KINDS)
def test_float64_as_the_default_type_changes_nothing(kind, tmp_path):
    expected = certificate(settings=KINDS[kind])
    torch.set_default_dtype(torch.float64)
    try:
        gengap.certify(network, DATA, KINDS[kind]).save(tmp_path)
        verified = gengap.verify(tmp_path, network, DATA)
        assert verified.predict(DATA[0].double()).shape == (200,)
        assert verified.network()(DATA[0]).dtype == torch.float32
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert verified.certificate == expected


@pytest.mark.parametrize("kernel", [torch.backends.cuda.matmul, torch.backends.cudnn.rnn])
@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_the_tf32_setting_changes_nothing_and_stays(kernel, precision, request):
    expected = certificate()
    request.addfinalizer(partial(setattr, kernel, "fp32_precision", kernel.fp32_precision))
    kernel.fp32_precision = precision
    assert certificate() == expected
    assert kernel.fp32_precision == precision


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_call_shows_bars_in_a_terminal_and_not_in_a_log(is_terminal, monkeypatch, capsys):
    monkeypatch.setattr("gengap._progress._QUIET_SECONDS", 0)
    monkeypatch.setattr("rich.console.Console.is_terminal", is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    certificate(settings=KINDS["drawn"])
    shown = capsys.readouterr().err
    for label in ("Training the posterior", "Drawing networks", "Counting the errors"):
        assert (label in shown) == is_terminal


def test_no_seed_is_left_waiting_for_cuda(monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    with seeded(1):
        assert not seeds
        torch.manual_seed(5)
    assert seeds == [5]


def test_recurrent_layers_are_differentiated_without_cudnn():
    enabled = []

    class Recurrent(nn.GRU):
        def forward(self, x):
            if torch.is_grad_enabled():
                enabled.append(torch.backends.cudnn.enabled)
            return super().forward(x[:, None])[1][0]

    settings = replace(QUICK, posterior=adam(1), rank=0, draws=1)
    gengap.certify(lambda: Recurrent(6, 3, batch_first=True), blobs(20), settings)
    assert set(enabled) == {False}
    assert torch.backends.cudnn.enabled


@pytest.mark.parametrize(("kind", "waits"), [("low rank", 1), ("quantised", 1), ("paper", 0)])
def test_a_step_reads_from_the_device_at_most_once(kind, waits):
    reads = []

    class Reads(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func.__name__ in ("item", "tolist", "__bool__", "__int__", "__float__", "cpu"):
                reads.append(func)
            return func(*args, **(kwargs or {}))

    subject = user_subject(network, DATA, None, 0, ())
    certification = Certification(subject, KINDS[kind], 0)
    objective = certification.inequality.objective(certification.problem, KINDS[kind])
    with Reads():
        objective(*blobs(100))
    assert len(reads) == waits
