"""Independent random streams from one seed."""

import hashlib
import random

import numpy as np
import torch


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed that depends on `seed` and `purpose` alone, on any machine and version."""
    text = "/".join(str(part) for part in (seed, *purpose))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big") >> 1


def stable_generator(seed: int, *purpose: str | int) -> np.random.RandomState:
    """NumPy has frozen `RandomState`, whereas torch's streams and `Generator`'s may change."""
    return np.random.RandomState(divmod(derive_seed(seed, *purpose), 2**32))


def seed_all(seed: int) -> None:
    """Seed the global streams that users' models and data sets draw from."""
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)
