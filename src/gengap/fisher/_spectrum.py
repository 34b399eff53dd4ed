"""The eigenvalues of a Fisher matrix, and the effective dimension that follows from them."""

import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from gengap._display import ShownAsText
from gengap._errors import GengapError
from gengap.bounds import kappa
from gengap.fisher._blocks import BlockSpectrum, log_determinant
from gengap.fisher._figures import draw_eigenvalues, draw_layers, layer_table
from gengap.fisher._spectrum_file import read_spectrum, write_spectrum
from gengap.fisher._uncertainty import Errors, Stage, interpolated, sampling_error, warn_if_coarse

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class Spectrum(ShownAsText):
    """The eigenvalues of a model's Fisher matrix, stored as those of its Kronecker factors.

    Attributes:
        num_examples: The examples that the Fisher is averaged over.
        fisher: `exact`, `empirical` or `mc`.
        backend: `native` or `backpack`.
        likelihood: `categorical`, `bernoulli`, `gaussian`, or `custom` for a user's own.
        dense: Whether this is the whole Fisher and not a block-diagonal approximation.
        dropped_mass: The fraction of the output Hessians' trace that `tolerance` left out.
        directions_per_example: The mean number of vectors sent backwards for each example.
        draws: The directions that `mc` sampled for each output position, on average.
        sampled_vectors: The output vectors that `mc` drew; 0 if it left nothing to chance.
        skipped: The parameters that `unsupported="skip"` left out.
        data_size: The examples in the data. With an `accuracy`, not all of them may have been read.
        n: The n that the methods take by default. A result's spectrum has the result's, and any
            other has None, which stands for `data_size`.
        gamma: The γ that the methods take by default.
        curvature: `kfac`, `ekfac` or `full`.
        largest_kappa: If the whole Fisher was estimated, the largest κ that the estimate holds for.
    """

    _blocks: tuple[BlockSpectrum, ...] = field(repr=False)
    num_examples: int
    fisher: str
    backend: str
    likelihood: str
    dense: bool
    dropped_mass: float
    directions_per_example: float
    draws: int = 1
    sampled_vectors: int = 0
    skipped: tuple[str, ...] = ()
    data_size: int = 0
    n: int | None = None
    gamma: float = 1.0
    curvature: str = "kfac"
    largest_kappa: float | None = None
    #: The spectra with fewer examples or draws, from which the errors are estimated.
    _stages: tuple[Stage, ...] = field(default=(), repr=False)
    #: The errors themselves, for a curvature that keeps no stages.
    _errors: tuple[Errors, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "data_size", self.data_size or self.num_examples)

    def __str__(self) -> str:
        return (
            f"{self.num_parameters:,} eigenvalues of the {self.fisher} Fisher ({self.curvature}), "
            f"from {self.num_examples:,} examples"
        )

    @property
    def blocks(self) -> tuple[BlockSpectrum, ...]:
        """In the order of the parameters. One may have several, and a dense Fisher names none."""
        return self._blocks

    @property
    def block_kinds(self) -> dict[str, str]:
        """For each parameter, how its block relates to the true Fisher's."""
        return {block.parameter: block.kind.value for block in self._blocks}

    @property
    def num_parameters(self) -> int:
        """d: the number of parameters covered, which is the number of eigenvalues."""
        return sum(block.size for block in self._blocks)

    @property
    def trace(self) -> float:
        """The sum of the eigenvalues."""
        return math.fsum(block.trace for block in self._blocks)

    def eigenvalues(self) -> torch.Tensor:
        """All d eigenvalues, not normalised.

        Returns:
            A float64 vector on the CPU, in descending order.
        """
        values = -np.concatenate([block.eigenvalues() for block in self._blocks])
        values.sort()
        return torch.from_numpy(np.negative(values, out=values))

    def density(self, bins: int = 64, least: float = 1e-12) -> tuple[np.ndarray, np.ndarray]:
        """The spectral density of the normalised Fisher, whose eigenvalues have a mean of 1.

        Args:
            bins: The number of intervals, which are equally wide on a logarithmic scale.
            least: The lower end of the first interval, which also takes all smaller eigenvalues.
                An estimated spectrum resolves none below 1 / `largest_kappa`.

        Returns:
            The share of the eigenvalues in each interval, and the `bins` + 1 ends of the intervals.
        """
        values = self.eigenvalues().numpy() * (self.num_parameters / self.trace)
        ends = np.geomspace(least, max(values[0], 2 * least), bins + 1)
        return np.histogram(values.clip(ends[0], ends[-1]), ends)[0] / len(values), ends

    def effective_dimension(self, n: float | None = None, gamma: float | None = None) -> float:
        """Σ ln(1 + κλ̄ᵢ) / ln κ, with κ = γn / (2π ln n) and the λ̄ᵢ scaled to a mean of 1.

        This is the local effective dimension (Abbas et al. 2021, Definition 3.4) at the midpoint of
        the ball.

        Args:
            n: The number of examples in κ; by default the spectrum's own.
            gamma: γ, in (2π ln n / n, 1]; by default the spectrum's own.

        Returns:
            The effective dimension. It can exceed d slightly.

        Raises:
            GengapError: If κ is not above 1, or is above `largest_kappa`.
        """
        resolution = self._resolution(n, gamma)
        dimension = self.log_determinant(resolution, self.trace) / math.log(resolution)
        warn_if_coarse(dimension, self.num_parameters, resolution)
        return dimension

    def uncertainty(self, n: float | None = None, gamma: float | None = None) -> float | None:
        """How far `effective_dimension` may be from the value without sampling, on the same data.

        That value lies within twice the uncertainty at least 9 times out of 10.

        Args:
            n: As for `effective_dimension`, like `gamma`.

        Returns:
            The uncertainty in the units of the effective dimension, which is 0 if nothing was
            sampled. None if the examples were too few to tell, or the file is of an older format.
        """
        resolution = self._resolution(n, gamma)
        if self._errors:
            return self._recorded("uncertainty", resolution)
        if not self.sampled_vectors and self.num_examples == self.data_size:
            return 0.0
        target = math.inf if self.sampled_vectors else self.data_size
        error = sampling_error(self.series(), resolution, target)
        return None if error is None else error.uncertainty

    def drift(self, n: float | None = None, gamma: float | None = None) -> float | None:
        """How much `effective_dimension` rose from a random half of the examples to all of them.

        Twice as many examples would raise it by about half of that again, or by more while the
        drift is a large part of the value.

        Args:
            n: As for `effective_dimension`, like `gamma`. It is the same for both numbers.

        Returns:
            The change in the units of the effective dimension. None for a single example, or if
            the file is of an older format.
        """
        resolution, last = self._resolution(n, gamma), self._last_stage
        if self._errors:
            return self._recorded("drift", resolution)
        fewer = [stage for stage in self._stages if stage.examples < last.examples]
        if not fewer:
            return None
        before, after = (s.dimension(resolution, last.size) for s in (fewer[-1], last))
        # Of large data, less than half is held back. The change is then scaled as 1/examples.
        return (after - before) * fewer[-1].examples / (last.examples - fewer[-1].examples)

    def series(self) -> list[Stage]:
        """The stages that approach the result without sampling, and last this spectrum."""
        last = self._last_stage
        if self.num_examples < self.data_size:
            return [*self._stages, last]
        passes = [stage for stage in self._stages if stage.examples == last.examples]
        if len(passes) > 1:
            # Whole passes differ in their draws alone, so three of them need no other stage.
            return [*passes, last]
        # With all examples read, the factors A are exact, and only the factors G were sampled.
        first_draws = self._stages[0].draws if self._stages else self.draws
        stages = [s for s in self._stages if s.draws == first_draws or s.examples == last.examples]
        return [*(stage.with_inputs_of(last) for stage in stages), last]

    def log_determinant(self, resolution: float, trace: float) -> float:
        """ln det(I + κF̄) for κ = `resolution` and the normalised Fisher F̄ = d · F / `trace`."""
        return log_determinant(self._blocks, resolution * self.num_parameters, trace)

    def layer_shares(self, n: float | None = None, gamma: float | None = None) -> dict[str, float]:
        """The fraction of the effective dimension that each layer's eigenvalues contribute.

        Args:
            n: As for `effective_dimension`, like `gamma`.

        Returns:
            The fractions by the layers' names. They add up to 1.

        Raises:
            GengapError: For the whole Fisher, whose eigenvalues belong to no single layer.
        """
        if self.dense:
            raise GengapError(
                "A dense Fisher's eigenvalues belong to no single layer. Measure with "
                'curvature="kfac" and dense=False.'
            )
        scale, trace = self._resolution(n, gamma) * self.num_parameters, self.trace
        terms: dict[str, float] = {}
        for block in self._blocks:
            terms[block.layer] = terms.get(block.layer, 0.0) + block.log_determinant(scale, trace)
        total = math.fsum(terms.values())
        return {layer: term / total for layer, term in terms.items()}

    def to_frame(self, n: float | None = None, gamma: float | None = None) -> "DataFrame":
        """Each layer's part of the effective dimension. It takes and raises as `layer_shares`.

        Returns:
            A row for each layer, with its `parameters`, its `effective_dimension`, their ratio
            `normalized`, and its `share` of the whole.
        """
        shares = self.layer_shares(n, gamma)
        return layer_table(self._blocks, shares, self.effective_dimension(n, gamma))

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the normalised eigenvalues over their ranks, with a line at 1/κ.

        Args:
            ax: The axes to draw on, which may hold other spectra. By default a new figure's.
            **style: For Matplotlib's `plot`, such as `label`.

        Returns:
            The axes. Both are logarithmic.
        """
        normalized = self.eigenvalues().numpy() * (self.num_parameters / self.trace)
        try:
            resolution = self._resolution(None, None)
        except GengapError:  # So few examples give no κ, and no line.
            resolution = None
        return draw_eigenvalues(normalized, resolution, self.largest_kappa, ax, style)

    def plot_layers(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw each layer's effective dimension as a dot. It takes and returns as `plot`."""
        return draw_layers(self.to_frame()["effective_dimension"].to_dict(), ax, style)

    def save(self, path: str | Path) -> None:
        """Write a safetensors file.

        Args:
            path: An existing file there is replaced whole or not at all.
        """
        about = {f.name: getattr(self, f.name) for f in fields(self) if not f.name.startswith("_")}
        write_spectrum(Path(path), about, self._blocks, self._stages, self._errors)

    @classmethod
    def load(cls, path: str | Path) -> "Spectrum":
        """Read what `save` wrote, in this release or an earlier one.

        Args:
            path: The file.

        Returns:
            The spectrum.

        Raises:
            GengapError: If the file is missing, damaged or of a newer format.
        """
        names = [item.name for item in fields(cls) if not item.name.startswith("_")]
        about, blocks, stages, errors = read_spectrum(Path(path), names)
        return cls(blocks, **about, _stages=stages, _errors=errors)

    @property
    def _last_stage(self) -> Stage:
        return Stage(self.num_examples, self.draws, self._blocks)

    def _resolution(self, n: float | None, gamma: float | None) -> float:
        n = (self.n or self.data_size) if n is None else n
        resolution = kappa(n, self.gamma if gamma is None else gamma)
        if resolution > (self.largest_kappa or math.inf):
            raise GengapError(
                f"This spectrum was estimated for κ = γn/(2π ln n) up to {self.largest_kappa:.4g}, "
                f"and does not resolve the eigenvalues that count at κ = {resolution:.4g}. Measure "
                "again with this n and gamma."
            )
        return resolution

    def _recorded(self, error: str, resolution: float) -> float | None:
        share = interpolated(self._errors, error, resolution)
        return share and share * self._last_stage.dimension(resolution, self.num_parameters)
