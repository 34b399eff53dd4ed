"""The global random streams, from which transforms and users' Datasets draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from gengap._threads import GLOBAL_STATE


def seed_streams(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def borrowed_streams() -> Iterator[None]:
    """Leaves torch's, Python's and NumPy's streams as they were."""
    with GLOBAL_STATE:
        states = torch.get_rng_state(), random.getstate(), np.random.get_state()
        try:
            yield
        finally:
            torch.set_rng_state(states[0])
            random.setstate(states[1])
            np.random.set_state(states[2])
