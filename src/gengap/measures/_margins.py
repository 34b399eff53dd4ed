"""Capacity measures that look at a classifier's outputs on its training set."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from gengap._batches import read_tensor_pairs
from gengap._errors import GengapError
from gengap._seeds import derive_seed
from gengap.measures._norms import frobenius_norms, spectral_norms

Pairs = list[tuple[torch.Tensor, torch.Tensor]]

_BATCH_SIZE = 1000
_MARGIN_QUANTILE = 0.1
_ERROR_INCREASE = 0.1
_NOISE_DRAWS = 5
_NOISE_RANGE = (1e-6, 1e2)
_BISECTIONS = 12  # which leaves σ known to 0.5%


def inverse_margin(model: nn.Module, data: Any, *, distributed: bool = False) -> float:
    """1/γ, where γ is the 10th percentile of (true logit − highest other logit).

    NaN if γ ≤ 0, which is when the network gets a tenth of `data` wrong. With `distributed`, each
    rank passes its own share of the data; that holds for all measures here.
    """
    margins = _for_each_example(
        _frozen(model), read_examples(data, distributed), _margins, distributed
    )
    margin = float(np.quantile(margins, _MARGIN_QUANTILE))
    return 1 / margin if margin > 0 else math.nan


def spectral_margin(model: nn.Module, data: Any, *, distributed: bool = False) -> float:
    """∏‖W‖₂ · √(Σ ‖W‖_F² / ‖W‖₂²) / γ (Neyshabur et al., 2018), with γ of `inverse_margin`."""
    batches = read_examples(data, distributed)
    spectral = np.array(spectral_norms(model, input_shape(batches, distributed)))
    inverse = inverse_margin(model, batches, distributed=distributed)
    if not spectral.all():
        return 0 * inverse
    return float(spectral.prod() * np.linalg.norm(frobenius_norms(model) / spectral) * inverse)


def fisher_rao_norm(model: nn.Module, data: Any, *, distributed: bool = False) -> float:
    """√(θᵀFθ) with the true Fisher F, not K-FAC (Liang et al., 2019).

    θᵀFθ is the mean variance, under the predicted classes, of the logits' derivative along θ.
    """

    def variance(network: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        def logits_at(scale: torch.Tensor) -> torch.Tensor:
            scaled = {name: scale * weight for name, weight in network.named_parameters()}
            return torch.func.functional_call(network, scaled, (inputs,))

        one = torch.ones((), device=inputs.device)
        logits, change = torch.autograd.functional.jvp(logits_at, one, one)
        chances, change = _checked(logits).double().softmax(dim=1), change.double()
        centred = change - (chances * change).sum(dim=1, keepdim=True)
        return (chances * centred.square()).sum(dim=1)

    with torch.inference_mode(False):
        batches = read_examples(data, distributed)
        return math.sqrt(_for_each_example(_frozen(model), batches, variance, distributed).mean())


def sharpness(model: nn.Module, data: Any, *, seed: int = 0, distributed: bool = False) -> float:
    """1/σ², for the σ at which noise N(0, σ²I) on the weights adds 0.1 to the error on `data`.

    This is the PAC-Bayes flatness of Jiang et al. (2020). σ comes from a bisection on the mean
    error of five draws, the same at every σ. NaN if no σ from 1e-6 to 100 is the threshold.
    """
    noisy, batches = _frozen(model), read_examples(data, distributed)

    def error(sigma: float, draw: int) -> float:
        generator = torch.Generator().manual_seed(derive_seed(seed, "sharpness", draw))
        for target, weight in zip(noisy.parameters(), model.parameters(), strict=True):
            noise = torch.randn(weight.shape, generator=generator).to(weight)
            target.copy_(weight.detach() + sigma * noise)
        return float(np.mean(~(_for_each_example(noisy, batches, _margins, distributed) > 0)))

    limit = error(0, 0) + _ERROR_INCREASE
    low, high = _NOISE_RANGE
    for _ in range(_BISECTIONS):
        sigma = math.sqrt(low * high)
        too_noisy = np.mean([error(sigma, draw) for draw in range(_NOISE_DRAWS)]) > limit
        low, high = (low, sigma) if too_noisy else (sigma, high)
    return math.nan if low == _NOISE_RANGE[0] or high == _NOISE_RANGE[1] else 1 / (low * high)


def input_shape(batches: Pairs, distributed: bool) -> tuple[int, ...]:
    """Asks the other ranks, since this one's share may be empty."""
    return tuple(_gather([inputs.shape[1:] for inputs, _ in batches[:1]], distributed)[0])


def _margins(network: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    logits = _checked(network(inputs))
    true = targets.long()[:, None]
    return logits.gather(1, true)[:, 0] - logits.scatter(1, true, -math.inf).amax(dim=1)


def _checked(logits: object) -> torch.Tensor:
    if not isinstance(logits, torch.Tensor) or logits.ndim != 2 or logits.shape[1] < 2:
        raise GengapError("These measures need a model that returns logits as (examples, classes).")
    return logits


def _frozen(model: nn.Module) -> nn.Module:
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise GengapError("The model has NaN or infinite weights. Train with a lower rate.")
    return copy.deepcopy(model).eval().requires_grad_(False)


def read_examples(data: Any, distributed: bool) -> Pairs:
    with torch.random.fork_rng(devices=[]):  # Starting a DataLoader draws a random number.
        pairs = read_tensor_pairs(data, distributed)
    return [p for x, y in pairs for p in zip(*(t.split(_BATCH_SIZE) for t in (x, y)), strict=True)]


def _for_each_example(
    network: nn.Module,
    batches: Pairs,
    compute: Callable[[nn.Module, torch.Tensor, torch.Tensor], torch.Tensor],
    distributed: bool,
) -> np.ndarray:
    device = next(network.parameters()).device
    with torch.autocast(device.type, enabled=False):
        parts = [compute(network, x.to(device), y.to(device)).double().cpu() for x, y in batches]
    return np.concatenate(_gather([part.numpy() for part in parts], distributed))


def _gather(items: list, distributed: bool) -> list:
    if distributed:
        shares: list[list] = [[] for _ in range(dist.get_world_size())]
        dist.all_gather_object(shares, items)
        items = [item for share in shares for item in share]
    if not items:
        raise GengapError("The data is empty. Pass at least one example.")
    return items
