"""A spectrum as figures and as a table. Matplotlib and pandas load only when they are needed."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gengap.fisher._blocks import BlockSpectrum

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

# Normalised eigenvalues below this add nothing to the effective dimension for any real n.
_FLOOR = 1e-12
_POINTS = 500


def draw_eigenvalues(
    normalized: np.ndarray,
    resolution: float | None,
    largest_kappa: float | None,
    ax: "Axes | None",
    style: Mapping[str, Any],
) -> "Axes":
    """Draw descending eigenvalues over their ranks, and the line 1/κ for κ = `resolution`.

    An estimated spectrum resolves no eigenvalue below 1 / `largest_kappa`, so those are left out.
    """
    ax = ax or _new_axes()
    shown = max(1, int((normalized > (1 / largest_kappa if largest_kappa else _FLOOR)).sum()))
    # These ranks include each of the first few dozen, and keep a figure of millions small.
    ends = (1, shown, _POINTS)
    ranks = np.union1d(np.geomspace(*ends).round(), np.linspace(*ends).round()).astype(int)
    ax.loglog(ranks, normalized[ranks - 1], **style)
    if resolution is not None and not any(x.get_gid() == str(resolution) for x in ax.lines):
        label = f"1/κ = {1 / resolution:.2g}: those below add little"
        ax.axhline(1 / resolution, color="0.4", linestyle="--", label=label, gid=str(resolution))
    ax.set(xlabel="Rank", ylabel="Eigenvalue / mean eigenvalue")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="lower left")
    return ax


def draw_layers(
    dimensions: Mapping[str, float], ax: "Axes | None", style: Mapping[str, Any]
) -> "Axes":
    """Draw a dot for each layer, the first at the top. Two spectra's bars would overlap."""
    ax = ax or _new_axes(height=1 + 0.25 * len(dimensions))
    ax.plot(list(dimensions.values()), list(dimensions), "o", **style)
    ax.update_datalim([(0, 0)])
    ax.yaxis.set_inverted(True)
    ax.grid(axis="y")
    ax.locator_params(axis="x", nbins=4)  # Long names of layers leave little room for numbers.
    ax.set(xlabel="Effective dimension", ylabel="Layer")
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax


def layer_table(
    blocks: Iterable[BlockSpectrum], shares: Mapping[str, float], dimension: float
) -> "DataFrame":
    """The table of `Spectrum.to_frame`, from the layers' `shares` of the whole `dimension`."""
    import pandas as pd

    sizes = Counter[str]()
    for block in blocks:
        sizes[block.layer] += block.size
    table = pd.DataFrame({"parameters": sizes}).rename_axis("layer")
    table["effective_dimension"] = pd.Series(shares) * dimension
    table["normalized"] = table["effective_dimension"] / table["parameters"]
    return table.assign(share=pd.Series(shares))


def _new_axes(height: float = 3.5) -> "Axes":
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(5.5, height), layout="constrained")[1]
