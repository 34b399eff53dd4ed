"""A file of weights holds the `state_dict`, so that has to be all of a certified network."""

import torch

from gengap._errors import GengapError
from gengap.pacbayes.proof._ownership import fixed_arrays
from gengap.pacbayes.proof._start import ModelFactory, seeded


def refuse_unstored_draws(factory: ModelFactory) -> None:
    """Refuse a factory that draws random arrays and keeps them outside the `state_dict`.

    Stored weights would load into a new network without complaint, and meet other arrays there.
    """
    with seeded(0, "stored"):
        stored = factory()
    arrays, state = fixed_arrays(stored), stored.state_dict()
    # An array with a gradient is computed from the parameters, as under `weight_norm`.
    names = [n for n, a in arrays.items() if n not in state and not getattr(a, "grad_fn", None)]
    if not names:
        return
    with seeded(0, "loaded"):
        loaded = factory()
    loaded.load_state_dict(state)
    again = fixed_arrays(loaded)
    for name in names:
        first, second = torch.as_tensor(arrays[name]), torch.as_tensor(again[name])
        if not torch.isclose(first, second, equal_nan=True).all():
            raise GengapError(
                f"The network draws {name} at random, and its state_dict leaves that out. So a "
                "file of its weights would not be the certified network. Keep it as a persistent "
                "buffer, with register_buffer."
            )
