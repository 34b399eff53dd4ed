"""How often the stated errors of the effective dimension hold, over many seeds.

    python benchmarks/fisher_errors.py --mnist DIR

Four small networks are measured on MNIST at 7×7 pixels, with the examples sorted by class.
 Exits with 1 if an error holds for fewer than 9 seeds in 10.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gengap import local_effective_dimension
from gengap.data import load_data

N = 60_000
#: For each way to measure: the examples, its options, and the relative error that it promises.
#: `mc` makes these small models take the paths that `auto` takes for large ones.
WAYS = {
    "accuracy": (16_000, {"accuracy": 0.01, "fisher": "mc"}, 0.01),
    "extrapolation": (8_000, {"accuracy": 0.02, "fisher": "mc"}, 0.02),
    "mc": (500, {"fisher": "mc"}, 0.02),
    "full": (300, {"curvature": "full", "fisher": "mc", "accuracy": 0.1}, 0.1),
}


def perceptron() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(49, 24), nn.ReLU(), nn.Linear(24, 10))


def wide_perceptron() -> nn.Module:
    """It stays untrained. Its error is then mostly bias, so that `accuracy` often extrapolates."""
    hidden = nn.Linear(49, 384), nn.ReLU(), nn.Linear(384, 384), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(384, 10))


def convnet() -> nn.Module:
    first = nn.Unflatten(1, (1, 7)), nn.Conv2d(1, 6, 3), nn.ReLU()
    second = nn.Conv2d(6, 8, 3, stride=2), nn.BatchNorm2d(8), nn.ReLU()
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(32, 10))


def transformer() -> nn.Module:
    """Each row of pixels is a token."""
    block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    return nn.Sequential(nn.Linear(7, 8), block, nn.Flatten(), nn.Linear(56, 10))


def trained(model: nn.Module, inputs: Tensor, targets: Tensor) -> nn.Module:
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for batch in torch.randperm(len(inputs)).split(100):
        optimizer.zero_grad()
        F.cross_entropy(model(inputs[batch]), targets[batch]).backward()
        optimizer.step()
    return model


def report(model: nn.Module, inputs: Tensor, targets: Tensor, way: str, seeds: int) -> bool:
    """Print one row, and return whether both errors held for 9 seeds in 10."""
    size, options, promised = WAYS[way]
    by_class = targets[:size].argsort(stable=True)
    data, curvature = (inputs[by_class], targets[by_class]), options.get("curvature", "kfac")
    true = local_effective_dimension(model, data, N, fisher="exact", curvature=curvature).value
    results = [local_effective_dimension(model, data, N, seed=s, **options) for s in range(seeds)]
    errors = np.array([abs(result.value / true - 1) for result in results])
    stated = np.array([result.uncertainty / true for result in results])
    read = np.mean([result.spectrum.num_examples for result in results])
    # A result with nothing left to chance has only float32's rounding.
    covered, within = (errors <= 2 * stated + 1e-5).sum(), (errors <= promised).sum()
    print(
        f"  {way}: within twice the uncertainty {covered}, within {promised:.0%} {within}; "
        f"mean error {errors.mean():.2%}, uncertainty {stated.mean():.2%}, {read:,.0f} examples",
        flush=True,
    )
    return min(covered, within) >= 0.9 * seeds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mnist", type=Path, help="a data root with MNIST; default: GENGAP_DATA")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=WAYS, default=WAYS, help="ways to measure")
    args = parser.parse_args()
    mnist = load_data("mnist", args.mnist).train
    inputs, held = F.avg_pool2d(mnist.inputs, 4)[:, 0], []
    for build in (perceptron, convnet, transformer, wide_perceptron):
        torch.manual_seed(0)
        model = build() if build is wide_perceptron else trained(build(), inputs, mnist.targets)
        print(f"{build.__name__}, d = {sum(x.numel() for x in model.parameters()):,}", flush=True)
        ways = [x for x in args.only if (x == "extrapolation") == (build is wide_perceptron)]
        held += [report(model, inputs, mnist.targets, way, args.seeds) for way in ways]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
