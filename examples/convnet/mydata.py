"""A user's data: any two Datasets of (input, class)."""

import torch
from sklearn.datasets import load_digits
from torch.utils.data import Dataset, TensorDataset


def load(test_size: int = 600) -> tuple[Dataset, Dataset]:
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
    labels = torch.tensor(digits.target)
    train = TensorDataset(images[:-test_size], labels[:-test_size])
    return train, TensorDataset(images[-test_size:], labels[-test_size:])
