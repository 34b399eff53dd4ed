"""How much noise the weights tolerate, and the PAC-Bayes measures that follow from it."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gengap._seeds import derive_seed
from gengap.measures._margins import batch_margins
from gengap.measures.classifier import Stream, isolated
from gengap.measures.norms import distance_from_start

_ERROR_INCREASE = 0.1
_NOISE_DRAWS = 5
_NOISE_RANGE = (1e-6, 1e2)
_BISECTIONS = 12  # which leaves σ known to 0.5%
_LEAST_VARIANCE = 1e-6  # of magnitude-aware noise


def sharpness(model: nn.Module, data: Any, *, seed: int = 0, distributed: bool = False) -> float:
    """1/σ², for the σ at which noise N(0, σ²I) on the weights adds 0.1 to the error on `data`.

    This is the PAC-Bayes flatness of Jiang et al. (2020). σ comes from a bisection on the mean
    error of five draws, the same at every σ. NaN if no σ from 1e-6 to 100 is the threshold.
    """
    return tolerated_noise(model, Stream(data, distributed), seed, magnitude_aware=False) ** -2


def tolerated_noise(model: nn.Module, examples: Stream, seed: int, magnitude_aware: bool) -> float:
    """σ, or NaN. Weight w gets noise of variance σ², or if `magnitude_aware` of σ²w² + 10⁻⁶."""
    with isolated(model) as network, torch.no_grad():
        weights = [parameter.clone() for parameter in network.parameters.values()]

        def error() -> float:
            margins = examples.for_each_example(partial(batch_margins, network))
            return float(np.mean(~(margins > 0)))

        def noisy_error(sigma: float, draw: int) -> float:
            generator = torch.Generator().manual_seed(derive_seed(seed, "sharpness", draw))
            for target, weight in zip(network.parameters.values(), weights, strict=True):
                noise = torch.randn(weight.shape, generator=generator).to(weight)
                std = ((sigma * weight) ** 2 + _LEAST_VARIANCE).sqrt() if magnitude_aware else sigma
                target.copy_(weight + std * noise)
            return error()

        limit = error() + _ERROR_INCREASE
        low, high = _NOISE_RANGE
        for _ in range(_BISECTIONS):
            sigma = math.sqrt(low * high)
            too_noisy = np.mean([noisy_error(sigma, draw) for draw in range(_NOISE_DRAWS)]) > limit
            low, high = (low, sigma) if too_noisy else (sigma, high)
    return math.nan if low == _NOISE_RANGE[0] or high == _NOISE_RANGE[1] else math.sqrt(low * high)


def pacbayes_init(model: nn.Module, start: Mapping[str, Tensor], sigma: float, n: int) -> float:
    """√((‖θ − θ₀‖²/4σ² + ln(n/σ) + 10) / n), as Dziugaite et al. (2020) report it."""
    distance = distance_from_start(model, start)
    return math.sqrt((distance**2 / (4 * sigma**2) + math.log(n / sigma) + 10) / n)


def pacbayes_orig(model: nn.Module, sigma: float, n: int) -> float:
    """`pacbayes_init` with θ₀ = 0."""
    origin = {name: torch.zeros_like(weight) for name, weight in model.named_parameters()}
    return pacbayes_init(model, origin, sigma, n)
