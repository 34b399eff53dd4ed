"""The spectrum as a value: its effective dimension, its properties and its file."""

import json
import math

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from gengap import GengapError, Spectrum, fisher_spectrum
from gengap.fisher import BlockSpectrum
from tests.fisher import reference
from tests.fisher.builders import labelled, mlp

POSITIVE = st.floats(1e-9, 1e3)
FACTOR = st.tuples(POSITIVE, *[st.just(0.0) | POSITIVE] * 3)
SETTINGS = st.tuples(st.integers(10**4, 10**12), st.floats(0.01, 1))
TINY_RESOLUTION = pytest.mark.filterwarnings("ignore:The effective dimension is .* times")


def spectrum_of(**factors):
    blocks = tuple(
        BlockSpectrum(f"{name}.weight", np.array([outputs]), np.array([inputs]))
        for name, (outputs, inputs) in factors.items()
    )
    return Spectrum(blocks, 1000, "exact", "native", "categorical", False, 0.0, 1.0)


def test_a_spectrum_worked_by_hand():
    spectrum = spectrum_of(a=([1.0, 0.0], [1.0, 3.0]), b=([2.0], [2.0]))
    kappa = 1000 / (2 * math.pi * math.log(1000))
    terms = [math.log(1 + kappa * value * 5 / 8) for value in (1, 3, 4)]
    assert spectrum.eigenvalues().tolist() == [4, 3, 1, 0, 0]
    assert (spectrum.num_parameters, spectrum.trace) == (5, 8)
    assert spectrum.effective_dimension() == pytest.approx(sum(terms) / math.log(kappa))
    share = terms[2] / sum(terms)
    assert spectrum.layer_shares() == pytest.approx({"a": 1 - share, "b": share})


def test_a_block_that_is_summed_in_slices():
    rng = np.random.default_rng(0)
    spectrum = spectrum_of(a=(rng.exponential(size=1500), rng.exponential(size=1501)))
    expected = reference.effective_dimension(spectrum.eigenvalues(), 5e5, 0.003)
    assert spectrum.effective_dimension(5e5, 0.003) == pytest.approx(expected, rel=1e-12)


@TINY_RESOLUTION
@given(FACTOR, FACTOR, st.floats(-100, 100), SETTINGS)
def test_scaling_the_fisher_changes_nothing(outputs, inputs, exponent, settings):
    scaled = spectrum_of(a=(np.array(outputs) * 10**exponent, inputs))
    expected = spectrum_of(a=(outputs, inputs)).effective_dimension(*settings)
    assert scaled.effective_dimension(*settings) == pytest.approx(expected, rel=1e-12)


@TINY_RESOLUTION
@given(FACTOR, FACTOR, FACTOR, st.floats(1e-9, 1), SETTINGS)
def test_the_effective_dimension_is_continuous(outputs, inputs, change, step, settings):
    moved = np.array(outputs) + step * np.array(change)
    pair = spectrum_of(a=(outputs, inputs)), spectrum_of(a=(moved, inputs))
    first, second = (s.eigenvalues() / s.eigenvalues().mean() for s in pair)
    n, gamma = settings
    kappa = gamma * n / (2 * math.pi * math.log(n))
    difference = abs(pair[0].effective_dimension(n, gamma) - pair[1].effective_dimension(n, gamma))
    assert difference <= kappa * float((first - second).abs().sum()) / math.log(kappa) + 1e-12


@given(
    st.integers(1, 25),
    st.integers(1, 25),
    st.sampled_from(["native", "backpack"]),
    st.sampled_from(["exact", "empirical"]),
)
def test_batch_sizes_change_nothing(theirs, ours, backend, fisher):
    torch.manual_seed(theirs)
    model = nn.Sequential(nn.Conv1d(1, 2, 2), nn.ReLU(), nn.Flatten(), mlp(6, 4, 3)).double()
    inputs, targets = labelled(23, 1, 4)
    batches = zip(inputs.split(theirs), targets.split(theirs), strict=True)
    split = fisher_spectrum(model, batches, fisher, backend, tolerance=0, batch_size=ours)
    whole = fisher_spectrum(model, (inputs, targets), fisher, tolerance=0)
    reference.assert_spectrum(split, whole.eigenvalues())


@pytest.mark.parametrize("dense", [False, True])
def test_a_saved_spectrum_comes_back_whole(tmp_path, dense):
    model = nn.Sequential(nn.Conv1d(2, 4, 2, groups=2), nn.Flatten(), nn.Linear(8, 3))
    spectrum = fisher_spectrum(model, labelled(20, 2, 3), dense=dense)
    spectrum.save(tmp_path / "new" / "spectrum.safetensors")
    loaded = Spectrum.load(str(tmp_path / "new" / "spectrum.safetensors"))
    assert repr(loaded) == repr(spectrum)
    assert loaded.block_kinds == spectrum.block_kinds
    assert torch.equal(loaded.eigenvalues(), spectrum.eigenvalues())
    if dense:
        with pytest.raises(GengapError, match="no single layer"):
            loaded.layer_shares()
    else:
        assert loaded.layer_shares() == spectrum.layer_shares()


def format_one(number=1, outputs=(1.0, 2.0)):
    """A file as the first release wrote it."""
    header = {
        "format": number,
        "parameters": ["a.weight"],
        "num_examples": 50,
        "fisher": "exact",
        "backend": "native",
        "likelihood": "categorical",
        "dense": False,
        "dropped_mass": 0.0,
        "directions_per_example": 1.0,
    }
    tensors = {"0.outputs": np.array([outputs]), "0.inputs": np.array([[3.0]])}
    return safetensors.numpy.save(tensors, {"gengap.spectrum": json.dumps(header)})


def test_format_one_stays_readable(tmp_path):
    (tmp_path / "file").write_bytes(format_one())
    assert Spectrum.load(tmp_path / "file").eigenvalues().tolist() == [6, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no readable spectrum"),
        (format_one()[:-4], "no readable spectrum"),
        (safetensors.numpy.save({"weights": np.ones(2)}), "lacks 'gengap.spectrum'"),
        (format_one(outputs=(1.0, math.nan)), "not those of a Fisher"),
        (format_one(number=4), "format 4.*Upgrade gengap"),
    ],
    ids=["missing", "cut short", "foreign", "corrupt", "newer"],
)
def test_an_unreadable_file_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(GengapError, match=message):
        Spectrum.load(tmp_path / "file")


@pytest.mark.parametrize("spread", [0, 0.01, 3, 30])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_the_log_determinant_of_a_large_block_is_the_sum_over_all_its_products(spread, scale):
    outputs, inputs = np.exp(spread * np.random.default_rng(0).normal(size=(2, 1, 700)))
    outputs[0, :5] = 0
    expected = math.fsum(np.log1p(scale * np.outer(outputs, inputs)).sum(1))
    found = BlockSpectrum("weight", outputs, inputs).log_determinant(2 * scale, trace=2)
    assert found == pytest.approx(expected, rel=1e-12)
