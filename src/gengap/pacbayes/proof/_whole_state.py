"""A file of weights holds the `state_dict`, so that has to be all of a certified network."""

import copy

import torch
from torch import Tensor, nn

from gengap._compat import tree_leaves
from gengap._errors import GengapError
from gengap.pacbayes.proof._start import ModelFactory, seeded


@torch.no_grad()
def refuse_unstored_draws(factory: ModelFactory, inputs: Tensor) -> None:
    """Refuse a factory that draws something at random and keeps it outside the `state_dict`.

    Stored weights would load into a new network without complaint, and compute something else.
    So this loads one new network's state into another, and compares them on a few `inputs`.
    """
    with seeded(0, "stored"):
        stored = copy.deepcopy(factory())  # The factory may share a part with its caller.
        _outputs(stored, inputs)  # Lazy layers get their weights here.
        for weight in stored.parameters():
            if not weight.any():  # A layer that starts at zero would hide all that lies before it.
                weight.normal_(std=0.1)
    with seeded(0, "loaded"):
        loaded = copy.deepcopy(factory())
    loaded.load_state_dict(stored.state_dict())
    pairs = zip(_outputs(stored, inputs), _outputs(loaded, inputs), strict=True)
    if not all(torch.allclose(first, second, atol=1e-6, equal_nan=True) for first, second in pairs):
        raise GengapError(
            "The network draws something at random that its state_dict leaves out, so a file of "
            "its weights would not be the certified network. Keep random arrays and indices as "
            "tensors with register_buffer, and lists of layers in an nn.ModuleList."
        )


def _outputs(network: nn.Module, inputs: Tensor) -> list[Tensor]:
    with seeded(0, "outputs"):
        outputs = network.cpu().float().eval()(inputs.clone())
    return [leaf for leaf in tree_leaves(outputs) if isinstance(leaf, Tensor)]
