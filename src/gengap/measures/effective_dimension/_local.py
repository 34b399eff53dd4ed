"""The local effective dimension (Abbas et al., arXiv:2112.04807, Definition 3.4)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gengap import _limits as limits
from gengap._batches import rereadable
from gengap._display import ShownAsText
from gengap._errors import GengapError
from gengap._threads import GLOBAL_STATE
from gengap.bounds import ball_radius, check_gamma, kappa
from gengap.fisher import Spectrum, check_count, fisher_spectrum, likelihood_name
from gengap.fisher.model import num_inputs, select_parameters, unwrap
from gengap.measures.effective_dimension._region import check_comparable, integrate, sample_spectra

_NOTABLE_DRIFT = 0.01


@dataclass(frozen=True)
class LocalDimension(ShownAsText):
    """The local effective dimension and the settings that it holds for.

    Attributes:
        value: The effective dimension.
        normalized: `value` divided by the number of parameters. It can exceed 1 slightly.
        std: The standard deviation over the samples in the ball; None with fewer than two.
        spectrum: The spectrum at the ball's midpoint, the model's own weights. Its methods take
            this result's n and γ by default.
        uncertainty: How far `value` may be from the result without any sampling, on the same data.
            It is 0 if nothing was sampled, and None if the sample is too small to tell.
        drift: How much `value` rose from a random half of the examples to all of them.
    """

    value: float
    normalized: float
    n: int
    gamma: float
    epsilon: float
    samples: int
    std: float | None
    spectrum: Spectrum
    uncertainty: float | None
    drift: float | None

    def __str__(self) -> str:
        error = f" ± {self.uncertainty:.2g}" if self.uncertainty else ""
        where = f", over {self.samples} points within ε = {self.epsilon:.3g}" * bool(self.samples)
        if abs(self.drift or 0) >= _NOTABLE_DRIFT * self.value:
            where += f"; the second half of the examples moved it by {self.drift:+,.1f}"
        return (
            f"Local effective dimension: {self.value:,.1f}{error} of "
            f"{self.spectrum.num_parameters:,} parameters (ED / d = {self.normalized:.4g}), at "
            f"n = {self.n:,} and γ = {self.gamma:g}{where}"
        )


def local_effective_dimension(
    model: nn.Module,
    data: Any,
    n: float | None = None,
    gamma: float = 1.0,
    samples: int = 0,
    epsilon: float | None = None,
    fisher: str = "auto",
    backend: str = "auto",
    *,
    seed: int = 0,
    spectrum: Spectrum | None = None,
    **options: Any,
) -> LocalDimension:
    """2 ln mean √det(I + κF̄) / ln κ over the ball of radius ε around the model's weights.

    Here κ = γn / (2π ln n), and F̄ is the Fisher scaled so that its mean trace over the ball is d.

    Args:
        model: As for `fisher_spectrum`, like `data`, `fisher` and `backend`.
        n: The number of examples in κ; by default, those in `data`.
        gamma: γ, in (2π ln n / n, 1].
        samples: How many points to draw, independently and uniformly, from the ball. Each costs a
            pass over the data. With 0, the midpoint stands for the ball.
        epsilon: The ball's radius, at least 1/√n, which is the default.
        seed: Decides the points, and is passed on to `fisher_spectrum`.
        spectrum: The midpoint's spectrum, if it has been measured already.
        **options: Passed on to `fisher_spectrum`, such as `accuracy` and `curvature`.

    Returns:
        The effective dimension, its uncertainty, and the midpoint's spectrum.

    Raises:
        GengapError: For settings that give κ ≤ 1, and for what `fisher_spectrum` refuses.
    """
    check_settings(n, gamma, samples, epsilon)
    options |= {"fisher": fisher, "backend": backend, "seed": seed}
    options.setdefault("evaluated_at", [(n, gamma)])
    data = rereadable(data, num_inputs(unwrap(model))) if samples else data
    if spectrum:
        _check_belongs(spectrum, model, options)
    midpoint = spectrum or fisher_spectrum(model, data, **options)
    n = midpoint.data_size if n is None else int(n)
    radius = ball_radius(n, epsilon)
    spectra = [midpoint]
    if samples:
        spectra = sample_spectra(model, data, partial(point_in_ball, radius), samples, options)
        check_comparable([midpoint, *spectra])
    value, std, uncertainty, drift = integrate(spectra, n, gamma, is_sample=samples > 0)
    normalized, own = value / midpoint.num_parameters, replace(midpoint, n=n, gamma=gamma)
    return LocalDimension(
        value, normalized, n, gamma, radius, samples, std, own, uncertainty, drift
    )


def _check_belongs(spectrum: Spectrum, model: nn.Module, options: dict[str, Any]) -> None:
    with GLOBAL_STATE:
        selected = select_parameters(model, options.get("layers"), options.get("exclude"))
    skipped = spectrum.skipped if options.get("unsupported") == "skip" else ()
    # `auto` chooses between the two that estimate the same matrix.
    fisher = "exact" if (options["fisher"], spectrum.fisher) == ("auto", "empirical") else None
    wanted = {
        "num_parameters": sum(x.numel() for name, x in selected.items() if name not in skipped),
        "fisher": fisher or options["fisher"],
        "dense": options.get("dense", False) or options.get("curvature") == "full",
        "curvature": "full" if options.get("dense") else options.get("curvature", "kfac"),
        "likelihood": likelihood_name(options.get("likelihood", "auto")),
    }
    for name, value in wanted.items():
        if value not in ("auto", getattr(spectrum, name)):
            raise GengapError(
                f"`spectrum` has {name}={getattr(spectrum, name)!r}, but this call has {value!r}. "
                "Pass the same model and the same options as for the spectrum, or leave it out."
            )


def check_settings(n: float | None, gamma: float, samples: int, epsilon: float | None) -> None:
    """Refuse bad settings without computing anything. κ and ε are checked if `n` is known."""
    check_count("samples", samples, least=0)
    limits.SAMPLES.check(samples, "samples")
    check_gamma(gamma)
    if n is not None:
        kappa(n, gamma)
        ball_radius(n, epsilon)


def point_in_ball(radius: float, centre: Tensor, generator: torch.Generator) -> Tensor:
    """A uniform draw: a random direction, at the distance radius · U^(1/d)."""
    direction = torch.randn(len(centre), generator=generator, dtype=torch.float64)
    uniform = torch.rand((), generator=generator, dtype=torch.float64)
    return centre + direction * (radius * uniform ** (1 / len(centre)) / direction.norm())
