"""Small problems that certify in a fraction of a second."""

from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import brentq
from torch import nn

from gengap.pacbayes import FIXED, Schedule
from tests.bounds.reference import invert_kl


def blobs(n, seed=0):
    """Three classes in six dimensions, which overlap a little."""
    generator = torch.Generator().manual_seed(seed)
    targets = torch.randint(3, (n,), generator=generator)
    return torch.randn(n, 6, generator=generator) + 3 * torch.eye(6)[targets], targets


def line(n, seed=0):
    """A linear function of three inputs, with a little noise."""
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(n, 3, generator=generator)
    return inputs, inputs @ torch.tensor([1, -0.5, 0]) + 0.2 * torch.randn(n, generator=generator)


def texts(n, seed=0):
    """Texts of 2 to 7 tokens that mostly count upwards, as inputs and next tokens."""
    generator = torch.Generator().manual_seed(seed)
    tokens = (1 + (torch.rand(n, 8, generator=generator) < 0.1)).cumsum(1) % 6
    is_padding = torch.arange(7) >= torch.randint(2, 8, (n, 1), generator=generator)
    return tokens[:, :-1], tokens[:, 1:].masked_fill(is_padding, -100)


def betting_oracle(losses, cost, flips=0):
    """The least mean at which one of the 20 bets has multiplied its stake by 20·exp(cost)."""

    def limit(bet):
        def excess(mean):
            wealth = np.log((1 - bet * np.asarray(losses, float)) / (1 - bet * mean)).sum()
            return wealth + flips * np.log(1 - bet) - cost - np.log(20)

        return brentq(excess, 0, 1) if excess(1) > 0 else 1

    return min(limit(1 / (1 + np.exp(-step / 2))) for step in range(-9, 11))


def holdout_oracle(losses, delta=0.05):
    """The better of the betting bound and the kl inversion, each at half of `delta`."""
    cost = np.log(2 / delta)
    return min(betting_oracle(losses, cost), invert_kl(float(np.mean(losses)), cost / len(losses)))


def network():
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))


def linear():
    return nn.Linear(6, 3, bias=False)


def adam(epochs, rate=0.3):
    return Schedule(epochs, "adam", rate, 100)


QUICK = replace(
    FIXED, k=30, inequality="maurer", subspace=adam(0), posterior=adam(5), rank=4, draws=1000
)
KINDS = {
    "low rank": replace(QUICK, learn_scales=True),
    "paper": replace(QUICK, projector="dense", inequality="catoni", rank=0, subspace=adam(3)),
    "quantised": replace(QUICK, inequality="occam", variance=1.0, subspace=adam(3, 1)),
    "drawn": replace(QUICK, inequality="disintegrated", learn_scales=True, candidates=4),
    "learnt prior": replace(QUICK, prior_fraction=0.4, subspace=adam(10, 1), variance=1e-3),
}
