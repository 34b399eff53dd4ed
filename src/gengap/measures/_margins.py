"""Capacity measures from a classifier's margins on its training set."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gengap._batches import Batch
from gengap.fisher.model import Network
from gengap.measures.classifier import Stream, isolated, logits_and_labels
from gengap.measures.norms import spectral_complexity

_MARGIN_QUANTILE = 0.1


def inverse_margin(model: nn.Module, data: Any, *, distributed: bool = False) -> float:
    """1/γ, where γ is the 10th percentile of (true logit − highest other logit).

    NaN if γ ≤ 0, which is when the network gets a tenth of `data` wrong. With `distributed`, each
    rank passes its own share of the data; that holds for all measures on data.
    """
    return 1 / margin(model, Stream(data, distributed))


def spectral_margin(model: nn.Module, data: Any, *, distributed: bool = False) -> float:
    """∏‖W‖₂ · √(Σ ‖W‖_F² / ‖W‖₂²) / γ (Neyshabur et al., 2018), with γ of `inverse_margin`."""
    examples = Stream(data, distributed)
    return spectral_complexity(model, examples.input_shape()) / margin(model, examples)


def margin(model: nn.Module, examples: Stream) -> float:
    """γ, or NaN if it is not positive."""
    with isolated(model) as network:
        margins = examples.for_each_example(partial(batch_margins, network))
    quantile = float(np.quantile(margins, _MARGIN_QUANTILE))
    return quantile if quantile > 0 else math.nan


@torch.no_grad()
def batch_margins(network: Network, batch: Batch) -> Tensor:
    logits, labels = logits_and_labels(network, batch)
    true = labels[:, None]
    return logits.gather(1, true)[:, 0] - logits.scatter(1, true, -math.inf).amax(dim=1)
