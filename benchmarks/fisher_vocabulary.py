"""The error of the vocabulary's approximations, in a language model small enough for the truth.

python benchmarks/fisher_vocabulary.py TEXT_FILE
"""

import argparse
import copy
import math
from collections import Counter
from pathlib import Path

import torch
from torch import Tensor, nn

import gengap

WORDS, WIDTH, LENGTH, EXAMPLES, N = 60, 8, 4, 64, 50_000


class WordModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        self.mix = nn.Conv1d(WIDTH, WIDTH, 2)
        self.table.weight = self.head.weight

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.mix(nn.functional.pad(self.table(tokens).mT, (1, 0))).mT.tanh())


def windows(text: str) -> Tensor:
    """The text's commonest words in order, the others left out."""
    words = text.lower().split()
    numbers = {word: i for i, (word, _) in enumerate(Counter(words).most_common(WORDS))}
    tokens = torch.tensor([numbers[word] for word in words if word in numbers])
    return tokens.unfold(0, LENGTH + 1, LENGTH)


def trained(inputs: Tensor, targets: Tensor) -> nn.Module:
    model = WordModel()
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs).mT, targets).backward()
        optimizer.step()
    return model.double()


def dimension(matrix: Tensor) -> float:
    values, kappa = torch.linalg.eigvalsh(matrix).clamp_min(0), gengap.bounds.kappa(N, 1)
    return float((kappa * values / values.mean()).log1p().sum()) / math.log(kappa)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path)
    rows = windows(parser.parse_args().text.read_text(encoding="utf-8"))
    torch.manual_seed(0)
    tied = trained(rows[:, :-1], rows[:, 1:])
    untied = copy.deepcopy(tied)
    untied.head.weight = nn.Parameter(tied.table.weight.detach())
    data = rows[:EXAMPLES, :-1], rows[:EXAMPLES, 1:]
    table, head = gengap.kronecker_factors(untied, data, layers=["table", "head"]).blocks
    cases = {
        "output layer": (untied, "head", head.dense()),
        "tied table": (tied, "table", table.dense() + head.dense()),
    }
    print(f"ED of {WORDS * WIDTH} values at n = {N:,}: approximation, full factors, dense Fisher")
    for title, (model, layer, full) in cases.items():
        short = gengap.fisher_spectrum(model, data, layers=layer, diagonal_above=WIDTH)
        dense = gengap.fisher_spectrum(model, data, layers=layer, dense=True, batch_size=1)
        values = short.effective_dimension(N), dimension(full), dense.effective_dimension(N)
        print(f"  {title:<14}", *(f"{value:8.1f}" for value in values))


if __name__ == "__main__":
    main()
