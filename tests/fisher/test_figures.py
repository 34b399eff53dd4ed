"""A spectrum as a figure, a table and a line of text."""

import math
import subprocess
import sys

import pytest
import torch
from matplotlib.figure import Figure

import gengap
from tests.fisher import reference
from tests.fisher.builders import labelled, mlp

N = 50_000
KAPPA = N / (2 * math.pi * math.log(N))


def measured(*sizes):
    model, data = mlp(*sizes).double(), labelled(12, sizes[0])
    expected = reference.kfac_eigenvalues(model, reference.examples_of(*data))
    return gengap.local_effective_dimension(model, data, n=N, tolerance=0), expected


def test_spectra_lie_over_each_other_on_logarithmic_axes():
    ax, results = Figure().subplots(), {"small": measured(4, 5, 3), "large": measured(9, 90, 3)}
    for name, (result, _) in results.items():
        assert result.spectrum.plot(ax, label=name) is ax
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    lines = {line.get_label(): line for line in ax.lines}
    for name, (_, expected) in results.items():
        ranks, values = map(torch.tensor, lines.pop(name).get_data())
        assert ranks[:20].tolist() == list(range(1, 21))
        torch.testing.assert_close(values, (expected / expected.mean())[ranks - 1])
    (threshold,) = lines.values()
    assert threshold.get_ydata()[0] == pytest.approx(1 / KAPPA)


def test_a_spectrum_of_too_few_examples_for_kappa_is_drawn_without_it():
    spectrum = gengap.fisher_spectrum(mlp(4, 5, 3), labelled(6, 4))
    assert len(spectrum.plot(Figure().subplots()).lines) == 1


def test_each_layers_effective_dimension_as_a_table_and_as_bars():
    model, data = mlp(4, 5, 3).double(), labelled(12, 4)
    result = gengap.local_effective_dimension(model, data, n=N, tolerance=0)
    examples = reference.examples_of(*data)
    hidden = [(model[:2](x).detach(), y) for x, y in examples]
    mean = reference.kfac_eigenvalues(model, examples).mean()
    head = (KAPPA * reference.kfac_eigenvalues(model[2], hidden) / mean).log1p().sum()
    head = float(head) / math.log(KAPPA)
    frame = result.spectrum.to_frame()
    assert frame["parameters"].to_dict() == {"0": 25, "2": 18}
    assert frame["effective_dimension"].tolist() == pytest.approx([result.value - head, head])
    assert frame.loc["2", "share"] == pytest.approx(head / result.value)
    assert frame.loc["2", "normalized"] == pytest.approx(head / 18)
    ax = result.spectrum.plot_layers(Figure().subplots(), label="before")
    result.spectrum.plot_layers(ax, label="after")
    assert list(ax.lines[0].get_xdata()) == frame["effective_dimension"].tolist()
    assert [text.get_text() for text in ax.get_legend().texts] == ["before", "after"]
    assert ax.get_xlim()[0] <= 0


def test_results_print_their_value_and_its_settings():
    result, _ = measured(4, 5, 3)
    assert f"{result.value:.1f} of 43 parameters" in str(result)
    assert "n = 50,000" in str(result)
    assert "43 eigenvalues" in str(result.spectrum)


@pytest.mark.slow
def test_every_package_resolves_after_a_bare_import():
    names = "report.compare_measures", "training.Classifier", "integrations.Measurer"
    code = "import gengap; " + "; ".join(f"gengap.{name}" for name in names)
    subprocess.run([sys.executable, "-c", code], check=True)
