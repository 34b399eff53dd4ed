"""However the data arrives, each example counts once."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    SequentialSampler,
    Subset,
    TensorDataset,
)

from gengap import GengapError, fisher_spectrum
from tests.fisher.builders import labelled, mlp
from tests.fisher.reference import assert_spectrum, examples_of, kfac_eigenvalues

SIZE = 11


class Stream(IterableDataset):
    def __init__(self, x, y):
        self.examples = examples_of(x, y)

    def __iter__(self):
        return iter(self.examples)


def pieces(x, y):
    return zip(x.split(4), y.split(4), strict=True)


def reusing_its_memory(x, y):
    inputs, targets = x[:1].clone(), y[:1].clone()
    for index in range(len(x)):
        yield inputs.copy_(x[index]), targets.copy_(y[index])


def padded_shard(x, y):
    data = TensorDataset(x, y)
    return DataLoader(data, 2, sampler=DistributedSampler(data, num_replicas=3, rank=1))


FORMS = {
    "arrays": lambda x, y: (x.numpy(), y.numpy()),
    "two batches": lambda x, y: [(x[:5], y[:5]), (x[5:], y[5:])],
    "an empty batch": lambda x, y: [(x[:0], y[:0]), (x, y), (x[:0], y[:0])],
    "iterator": pieces,
    "reused memory": reusing_its_memory,
    "tensor data set": TensorDataset,
    "data set": lambda x, y: Subset(TensorDataset(x, y), range(SIZE)),
    "stream": Stream,
    "shuffled": lambda x, y: DataLoader(TensorDataset(x, y), 3, shuffle=True),
    "drop_last": lambda x, y: DataLoader(TensorDataset(x, y), 4, drop_last=True),
    "drop_last on a stream": lambda x, y: DataLoader(Stream(x, y), 4, drop_last=True),
    "batch sampler": lambda x, y: DataLoader(
        TensorDataset(x, y), batch_sampler=BatchSampler(SequentialSampler(x), 4, True)
    ),
    "indexed by batches": lambda x, y: DataLoader(
        TensorDataset(x, y), None, sampler=BatchSampler(SequentialSampler(x), 4, True)
    ),
    "distributed sampler": padded_shard,
    "a third item": lambda x, y: DataLoader(TensorDataset(x, y, torch.arange(SIZE)), 4),
    "one batch with a third item": lambda x, y: [x, y, torch.arange(SIZE)],
    "dict": lambda x, y: {"input": x, "labels": y, "index": torch.arange(SIZE)},
    "dicts with file names": lambda x, y: [
        {"image": a, "label": b, "file": ["name"] * len(a)} for a, b in pieces(x, y)
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_spectrum(form):
    model, data = mlp(3, 4, 3).double(), labelled(SIZE, 3)
    spectrum = fisher_spectrum(model, FORMS[form](*data), "empirical", batch_size=5)
    assert spectrum.num_examples == SIZE
    assert_spectrum(spectrum, kfac_eigenvalues(model, examples_of(*data), empirical=True))


class TwoInputs(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, left, right, gain=1.0):
        return self.inner(gain * torch.cat([left, right], 1))


def test_several_inputs_go_by_position_or_by_name():
    inner, (x, y) = mlp(3, 4, 3).double(), labelled(SIZE, 3)
    expected = kfac_eigenvalues(inner, examples_of(x, y))
    left, right = x[:, :1], x[:, 1:]
    common = torch.full((3,), 2.0)
    for inputs in ((left, right), {"right": right, "left": left}, (left / 2, right / 2, common)):
        assert_spectrum(fisher_spectrum(TwoInputs(inner), (inputs, y), batch_size=4), expected)
    with pytest.raises(GengapError, match=r"holds \['scale'\].*lacks \['gain'\]"):
        fisher_spectrum(TwoInputs(inner), ({"left": left, "right": right, "scale": left}, y))


@pytest.mark.parametrize("form", [TensorDataset, lambda x: DataLoader(x, 4), lambda x: (x,)])
def test_the_exact_fisher_needs_no_targets(form):
    model, (x, y) = mlp(3, 4, 3).double(), labelled(SIZE, 3)
    spectrum = fisher_spectrum(model, form(x), likelihood="categorical")
    assert_spectrum(spectrum, kfac_eigenvalues(model, examples_of(x, y)))


def test_the_signature_tells_a_second_input_from_a_third_item():
    class Pair(TwoInputs):
        def forward(self, left, right):
            return super().forward(left, right)

    inner, (x, y) = mlp(3, 4, 3).double(), labelled(SIZE, 3)
    data = TensorDataset(x[:, :1], x[:, 1:], y)
    assert_spectrum(fisher_spectrum(Pair(inner), data), kfac_eigenvalues(inner, examples_of(x, y)))
    with pytest.raises(GengapError, match=r"3 items.*\(\(x1, x2\), targets\)"):
        fisher_spectrum(TwoInputs(inner), data)


class OwnBatches(BatchSampler):
    pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x, y: (x[:0], y[:0]), "no examples"),
        (lambda x, y: iter([]), "no examples"),
        (lambda x, y: (x, torch.full_like(y, -100)), "only padding"),
        (lambda x, y: x, "The data is a Tensor"),
        (lambda x, y: [(x, x, y)], "3 items"),
        (lambda x, y: (x, y[:-1]), "10 targets but inputs of length 11"),
        (lambda x, y: examples_of(x, y), "wrap it in a DataLoader"),
        (lambda x, y: (x, np.array(["cat"] * SIZE)), "must be a tensor"),
        (lambda x, y: (["text"] * SIZE, y), "holds no tensor"),
        (lambda x, y: (x, y + 1), "3 is not a label from 0 to 2"),
        (lambda x, y: (x, y / 2), "0.5 is not a label"),
        (lambda x, y: (x.index_fill(0, torch.tensor(9), torch.nan), y), "NaN or infinite"),
        (
            lambda x, y: DataLoader(
                TensorDataset(x, y), batch_sampler=OwnBatches(range(9), 4, True)
            ),
            "drops or repeats",
        ),
    ],
)
def test_bad_data_is_refused(make, message):
    with pytest.raises(GengapError, match=message):
        fisher_spectrum(mlp(3, 4, 3), make(*labelled(SIZE, 3)))
