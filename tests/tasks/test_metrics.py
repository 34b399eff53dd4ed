"""Each task's loss and metrics, against scikit-learn's and torch's own."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import entropy
from sklearn import metrics
from torch import nn

from gengap import GengapError
from gengap.tasks import PADDING, Language, MultiLabel, Regression


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def means(task, logits, targets):
    return {name: values.mean().item() for name, values in task.evaluate(logits, targets).items()}


@pytest.mark.parametrize("scale", [True, False])
def test_regression_reports_in_the_targets_own_units(scale):
    targets = normal(51, 2) * torch.tensor([1e5, 0.1]) + torch.tensor([3e5, -2])
    task = Regression.for_targets(targets, scale=scale)
    network, inputs = nn.Linear(3, 2).double(), normal(51, 3, seed=1)
    predicted = task.predictor(network)(inputs).detach()
    assert means(task, network(inputs), task.encode(targets)) == pytest.approx(
        {
            "mae": metrics.mean_absolute_error(targets, predicted),
            "mse": metrics.mean_squared_error(targets, predicted),
        }
    )
    medians = np.broadcast_to(np.median(targets, axis=0), targets.shape)
    expected = metrics.mean_absolute_error(targets, medians)
    assert task.best_constant(task.encode(targets)) == pytest.approx(expected)


def test_regression_trains_on_standard_targets_even_if_one_is_constant():
    targets = torch.cat([normal(50, 1) * 1e5 + 1e9, torch.full((50, 1), 7.0)], dim=1)
    encoded = Regression.for_targets(targets).encode(targets)
    assert encoded.mean(0).tolist() == pytest.approx([0, 0], abs=1e-9)
    assert encoded.std(0, correction=0).tolist() == pytest.approx([1, 0])


def test_multilabel_metrics():
    logits, targets = normal(60, 4), (normal(60, 4, seed=1) > 0.8).double()
    task, predicted = MultiLabel(), logits > 0
    assert means(task, logits, targets) == pytest.approx(
        {
            "label_error": metrics.hamming_loss(targets, predicted),
            "set_error": 1 - metrics.accuracy_score(targets, predicted),
        }
    )
    per_label = metrics.log_loss(targets.flatten(), logits.sigmoid().flatten())
    assert task.loss(logits, targets).mean() == pytest.approx(4 * per_label)
    assert task.best_constant(targets) == pytest.approx(targets.mean())


def test_language_metrics_are_means_over_the_real_tokens():
    logits = normal(6, 5, 7)
    targets = torch.arange(30).view(6, 5) % 7
    targets[:4, 2:] = PADDING
    task, real = Language.for_targets(targets), targets != PADDING
    nats = metrics.log_loss(targets[real], logits[real].softmax(1), labels=range(7))
    accuracy = metrics.accuracy_score(targets[real], logits[real].argmax(1))
    assert task.loss(logits, targets).mean() == pytest.approx(nats)
    assert means(task, logits, targets) == pytest.approx(
        {"bits": nats / math.log(2), "token_error": 1 - accuracy}
    )
    assert task.best_constant(targets) == pytest.approx(entropy(targets[real].bincount(), base=2))


@pytest.mark.parametrize(
    ("task", "targets"),
    [
        (Regression([0.0], [1.0]), torch.zeros(2, 1)),
        (MultiLabel(), torch.tensor([[0.0], [1.0]])),
        (Language(), torch.zeros(2, 1, dtype=torch.int64)),
    ],
)
def test_nan_has_the_highest_bounded_loss(task, targets):
    logits = torch.full(
        task.logits_shape(targets, 3 if targets.dtype == torch.int64 else 1), math.nan
    )
    assert task.bounded_loss(logits, targets).tolist() == [1, 1]


class Recurrent(nn.Module):
    def __init__(self, bidirectional):
        super().__init__()
        self.embed, self.gru = (
            nn.Embedding(8, 4),
            nn.GRU(4, 8 // (1 + bidirectional), batch_first=True, bidirectional=bidirectional),
        )

    def forward(self, tokens):
        return self.gru(self.embed(tokens))[0]


def test_a_leak_at_one_place_in_each_patch_is_refused():
    class Patches(nn.Embedding):
        def forward(self, tokens):
            places = torch.arange(tokens.shape[1])
            return super().forward(tokens[:, places + (places % 4 == 2)])

    with pytest.raises(GengapError, match="depends on later tokens"):
        Language().check_network(Patches(8, 8), torch.arange(132).view(2, 66) % 8)


def test_a_language_model_that_reads_ahead_is_refused():
    tokens = torch.arange(12).view(2, 6) % 8
    Language().check_network(Recurrent(bidirectional=False), tokens)
    with pytest.raises(GengapError, match="depends on later tokens"):
        Language().check_network(Recurrent(bidirectional=True), tokens)
