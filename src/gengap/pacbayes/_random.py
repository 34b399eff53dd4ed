"""Random numbers that are the same on every machine and in every version."""

import numpy as np

from gengap._seeds import derive_seed


def stable_generator(seed: int, *purpose: str | int) -> np.random.RandomState:
    """NumPy has frozen `RandomState`, whereas torch's streams and `Generator`'s may change."""
    return np.random.RandomState(divmod(derive_seed(seed, *purpose), 2**32))
