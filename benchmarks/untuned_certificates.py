"""Certify five architectures with no settings, and with each of a grid of twelve.

Usage: .venv/bin/python benchmarks/untuned_certificates.py MNIST_FOLDER RESULTS.json [NETWORK...]

The data is MNIST's first 4,000 training images, averaged down to 14×14. The grid varies k, the
variance and the learning rate around `pacbayes=fixed`. Times are CPU seconds on one thread. Each
result goes into RESULTS.json at once, so repeating the command goes on where it stopped.
"""

import json
import sys
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import gengap
from gengap.data import load_data
from gengap.pacbayes import FIXED, Settings

EXAMPLES, SIDE, CLASSES = 4000, 14, 10
GRID = {
    f"k={k} variance={variance} rate={rate}": replace(
        FIXED, k=k, variance=variance, posterior=replace(FIXED.posterior, learning_rate=rate)
    )
    for k, variance, rate in product((256, 1024, None), (0.01, 0.25), (0.1, 0.4))
}


def mlp() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(SIDE**2, 32), nn.ReLU(), nn.Linear(32, CLASSES))


def convnet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 4 * 4, CLASSES)),
    )


class ResNet(nn.Module):
    """A strided stem and one residual block, with BatchNorm after each convolution."""

    def __init__(self, width: int = 12) -> None:
        super().__init__()

        def normalised(*sizes: int) -> nn.Module:
            return nn.Sequential(nn.Conv2d(*sizes, bias=False), nn.BatchNorm2d(width))

        self.stem = nn.Sequential(normalised(1, width, 5, 3), nn.ReLU())
        first, second = (normalised(width, width, 3, 1, 1) for _ in range(2))
        self.block = nn.Sequential(first, nn.ReLU(), second)
        self.head = nn.Linear(width * 4 * 4, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        features = self.stem(images)
        return self.head((features + self.block(features)).relu().flatten(1))


class ViT(nn.Module):
    """One transformer block on four patches."""

    def __init__(self, width: int = 24) -> None:
        super().__init__()
        self.patches = nn.Conv2d(1, width, 7, stride=7)
        self.positions = nn.Parameter(0.02 * torch.randn(4, width))
        self.block = nn.TransformerEncoderLayer(
            width, 2, 2 * width, dropout=0, batch_first=True, norm_first=True
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, CLASSES))

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.patches(images).flatten(2).mT + self.positions
        return self.head(self.block(tokens).mean(1))


class Recurrent(nn.Module):
    """An Elman network that reads two rows of the image at a time."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.rnn = nn.RNN(2 * SIDE, width, batch_first=True)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.rnn(images.reshape(len(images), SIDE // 2, -1))[0][:, -1])


NETWORKS = {"mlp": mlp, "convnet": convnet, "resnet": ResNet, "vit": ViT, "recurrent": Recurrent}


def main(root: str, file: Path, names: list[str]) -> None:
    torch.set_num_threads(1)
    train = load_data("mnist", root).train.take(np.arange(EXAMPLES))
    data = nn.functional.avg_pool2d(train.inputs, 2), train.targets
    results = json.loads(file.read_text()) if file.exists() else {}
    print("| Network | Untuned | Best of the grid | Ratio | Seconds | The grid's seconds | Ratio |")
    for name in names or NETWORKS:
        found = results.setdefault(name, {})
        for label, settings in ({"untuned": Settings()} | GRID).items():
            if label not in found:
                start = time.process_time()
                bound = gengap.certify(NETWORKS[name], data, settings).certificate.error_bound
                found[label] = {"bound": bound, "seconds": time.process_time() - start}
                file.write_text(json.dumps(results, indent=1))
        bound, seconds = found["untuned"]["bound"], found["untuned"]["seconds"]
        best = min(found[label]["bound"] for label in GRID)
        total = sum(found[label]["seconds"] for label in GRID)
        print(
            f"| {name} | {bound:.4f} | {best:.4f} | {bound / best:.2f} | {seconds:.0f} "
            f"| {total:.0f} | {seconds / total:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
