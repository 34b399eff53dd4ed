"""Sampled results: how many draws and examples they take, and the errors that they state."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from gengap import (
    GengapError,
    Spectrum,
    fisher_spectrum,
    kronecker_factors,
    local_effective_dimension,
)
from gengap.fisher import _examples, _extrapolation, _sampling
from tests.fisher import reference
from tests.fisher.builders import Custom, labelled, mlp

N = 50_000


def dimension(model, data, **options):
    return local_effective_dimension(model, data, N, **options)


def batches(inputs, targets, size=50):
    return zip(inputs.split(size), targets.split(size), strict=True)


def many_classes():
    return mlp(16, 24, 120), labelled(100, 16, classes=120, dtype=torch.float32)


def tagger():
    model = Custom(
        lambda m, x: m.head(m.norm(m.body(m.table(x).cumsum(1)).tanh())),
        table=nn.Embedding(20, 8),
        body=nn.Linear(8, 24),
        norm=nn.LayerNorm(24),
        head=nn.Linear(24, 30),
    )
    return model, (torch.randint(20, (8, 5)), torch.randint(30, (8, 5)))


def sorted_by_class(examples=8000):
    """Each class has a mean of its own, so any one class gives far too low a dimension."""
    targets = torch.arange(examples) * 5 // examples
    inputs = 3 * torch.randn(5, 8)[targets] + torch.randn(examples, 8)
    return mlp(8, 10, 5), (inputs, targets)


def convolutions(examples=3000):
    layers = nn.Conv1d(2, 4, 3), nn.Tanh(), nn.Conv1d(4, 4, 3), nn.Flatten(), nn.Linear(16, 6)
    return nn.Sequential(*layers), labelled(examples, 2, 8, classes=6, dtype=torch.float32)


def confident(examples=4000):
    """Like a trained network, it is certain about most examples."""
    model, data = convolutions(examples)
    with torch.no_grad():
        model[-1].weight *= 400
    return model, data


def attention(examples=3000):
    block = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    model = nn.Sequential(block, nn.Flatten(), nn.Linear(24, 4))
    return model, labelled(examples, 3, 8, classes=4, dtype=torch.float32)


@pytest.mark.parametrize("serve", [lambda *pair: pair, batches], ids=["tensors", "one-shot"])
@pytest.mark.parametrize("problem", [many_classes, tagger])
def test_mc_draws_until_it_is_within_two_percent(problem, serve):
    model, data = problem()
    exact = dimension(model, data, fisher="exact")
    one, settled = (dimension(model, serve(*data), fisher="mc", draws=d) for d in (1, None))
    assert (exact.uncertainty, one.spectrum.draws) == (0, 1)
    assert one.spectrum.directions_per_example == pytest.approx(1, abs=0.05)
    assert 0.03 * exact.value < exact.value - one.value < 2 * one.uncertainty
    assert (settled.spectrum.fisher, settled.spectrum.num_examples) == ("mc", len(data[0]))
    for n in (1000, N, 10**8):
        expected = exact.spectrum.effective_dimension(n)
        assert settled.spectrum.effective_dimension(n) == pytest.approx(expected, rel=0.02)


def test_one_draw_is_enough_for_many_examples():
    assert fisher_spectrum(*sorted_by_class(), "mc").draws == 1


def test_an_iterator_that_is_too_large_for_a_second_pass_is_refused():
    inputs, targets = labelled(20, 5000, classes=100, dtype=torch.float32)
    model = Custom(lambda m, x: m.head(x[:, :4]), head=nn.Linear(4, 100))
    with pytest.raises(GengapError, match=r"another pass.*20 examples"):
        fisher_spectrum(model, batches(inputs, targets), "mc", memory_limit_gb=2e-4)
    assert fisher_spectrum(model, list(batches(inputs, targets, 5)), "mc", memory_limit_gb=2e-4)


def test_auto_samples_where_that_is_much_cheaper():
    model, data = mlp(8, 8, 400), labelled(3000, 8, classes=400, dtype=torch.float32)
    with torch.no_grad():  # A few classes hold nearly all the probability, so `exact` is quick.
        model[2].bias[20:] -= 100
    sampled = dimension(model, data)
    assert sampled.spectrum.fisher == "mc"
    assert sampled.value == pytest.approx(dimension(model, data, fisher="exact").value, rel=0.01)
    assert fisher_spectrum(model, (data[0][:10], data[1][:10])).fisher == "exact"


class Counting(Dataset):
    def __init__(self, inputs, targets):
        self.inputs, self.targets, self.reads = inputs, targets, 0

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        self.reads += 1
        return self.inputs[index], self.targets[index]


@pytest.mark.parametrize(
    "serve",
    [lambda *pair: pair, Counting, lambda *pair: DataLoader(Counting(*pair), 100), batches],
    ids=["tensors", "data set", "loader", "one-shot"],
)
def test_accuracy_reads_a_random_part_of_sorted_data(serve):
    model, data = sorted_by_class()
    exact = local_effective_dimension(model, data)
    first_class = local_effective_dimension(model, (data[0][:1600], data[1][:1600]), 8000)
    result = local_effective_dimension(model, served := serve(*data), accuracy=0.02)
    assert first_class.value < 0.9 * exact.value
    assert result.value == pytest.approx(exact.value, rel=0.02)
    assert result.n == result.spectrum.data_size == 8000
    assert result.spectrum.num_examples <= 2000
    assert getattr(getattr(served, "dataset", served), "reads", 0) <= 2100
    assert 0 < result.uncertainty < 0.02 * result.value


def test_a_wide_layers_bias_is_extrapolated_away(tmp_path, monkeypatch):
    # So small a layer follows the law less closely, and the plain rule would stop just as soon.
    monkeypatch.setattr(_extrapolation, "_LARGEST_MISS", 1 / 4)
    monkeypatch.setattr(_sampling, "_excess", lambda *_: 2)
    model, data = mlp(200, 200, 3), labelled(12_000, 200, dtype=torch.float32)
    exact = dimension(model, data).value
    factors = kronecker_factors(model, data, "exact", accuracy=0.02, evaluated_at=[(N, 1)])
    factors.spectrum().save(tmp_path / "spectrum")
    spectrum = Spectrum.load(tmp_path / "spectrum")
    read = spectrum.num_examples
    shortfall = exact - dimension(model, (data[0][:read], data[1][:read])).value
    error = abs(spectrum.effective_dimension(N) - exact)
    assert read <= 3000
    assert error < min(shortfall / 3, 2 * spectrum.uncertainty(N))


def test_an_accuracy_out_of_reach_reads_everything_once():
    model, data = mlp(3, 4, 3).double(), labelled(70, 3)
    spectrum = fisher_spectrum(model, data, accuracy=1e-9, tolerance=0)
    reference.assert_spectrum(
        spectrum, reference.kfac_eigenvalues(model, reference.examples_of(*data))
    )
    assert spectrum.uncertainty() == 0


def test_accuracy_sends_back_few_of_a_confident_networks_examples():
    model, data = confident()
    exact = kronecker_factors(model, data, "exact")
    screened = kronecker_factors(model, data, "mc", accuracy=0.03)
    spectrum, true = screened.spectrum(), exact.spectrum().effective_dimension()
    assert spectrum.directions_per_example < 0.5
    assert abs(spectrum.effective_dimension() - true) < min(2 * spectrum.uncertainty(), 0.03 * true)
    assert spectrum.trace == pytest.approx(exact.spectrum().trace, rel=0.3)

    everything = kronecker_factors(model, data, "mc", accuracy=1e-9)
    torch.testing.assert_close(everything.dense(), exact.dense(), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("accuracy", [0, 1, -0.1, "0.01", float("nan")])
def test_a_bad_accuracy_is_refused(accuracy):
    with pytest.raises(GengapError, match="no relative error"):
        fisher_spectrum(mlp(3, 3), labelled(5, 3), accuracy=accuracy)


def test_the_drift_shows_that_the_examples_are_too_few():
    model, (inputs, targets) = mlp(40, 40, 3), labelled(4000, 40)
    few, half = (dimension(model, (inputs[:size], targets[:size])) for size in (20, 10))
    assert few.drift == pytest.approx(few.value - half.value, rel=0.15)
    assert few.drift > 0.4 * few.value
    many = dimension(model, (inputs, targets))
    assert abs(many.drift) < 0.01 * many.value
    assert dimension(model, (inputs[:1], targets[:1])).drift is None


@pytest.mark.parametrize("size", [7, 600])
def test_large_data_is_held_back_only_in_part_and_still_read_whole(size, monkeypatch):
    model, data = mlp(20, 20, 3).double(), labelled(600, 20)
    whole = fisher_spectrum(model, data, tolerance=0)
    monkeypatch.setattr(_examples, "_MOST_BYTES_HELD_BACK", 20_000)
    streamed = fisher_spectrum(model, batches(*data, size), tolerance=0)
    reference.assert_spectrum(streamed, whole.eigenvalues())
    assert 600 - 120 <= streamed._stages[0].examples < 600
    assert abs(streamed.drift() - whole.drift()) < 0.02 * whole.effective_dimension()


def test_a_results_spectrum_keeps_its_n_its_gamma_and_its_errors_in_a_file(tmp_path):
    model, data = many_classes()
    result = local_effective_dimension(model, data, 10**6, 0.5, fisher="mc", draws=2)
    plain = fisher_spectrum(model, data, "mc", draws=2)
    result.spectrum.save(tmp_path / "spectrum")
    for spectrum in (result.spectrum, Spectrum.load(tmp_path / "spectrum")):
        assert spectrum.layer_shares() == plain.layer_shares(10**6, 0.5) != plain.layer_shares()
        assert spectrum.effective_dimension() == pytest.approx(result.value)
        assert spectrum.effective_dimension(N) == plain.effective_dimension(N, 0.5)
        assert (spectrum.uncertainty(), spectrum.drift()) == (result.uncertainty, result.drift)


@pytest.mark.slow
@pytest.mark.parametrize("problem", [sorted_by_class, confident, attention])
def test_the_stated_errors_hold_for_nine_seeds_in_ten(problem):
    """benchmarks/fisher_errors.py does this with more seeds, on trained models."""
    model, data = problem()
    exact = dimension(model, data, fisher="exact").value
    results = [dimension(model, data, fisher="mc", accuracy=0.02, seed=seed) for seed in range(20)]
    assert sum(abs(r.value - exact) <= 2 * r.uncertainty + 1e-6 * exact for r in results) >= 18
    assert sum(abs(r.value - exact) <= 0.02 * exact for r in results) >= 18
