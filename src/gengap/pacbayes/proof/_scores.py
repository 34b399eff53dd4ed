"""Checks that a network's outputs suit its loss."""

from collections.abc import Callable

from torch import Tensor

from gengap._errors import GengapError
from gengap.losses import ERROR, Loss
from gengap.pacbayes.proof._start import check_independent_outputs, rounding_limits


def check_outputs(
    loss: Loss, network: Callable[[Tensor], Tensor], inputs: Tensor, targets: Tensor
) -> int:
    """Refuse a network whose losses on these few examples are not independent of each other.

    Returns:
        The size of the outputs' last dimension, or 0 if an output is a bare number.
    """
    if loss == ERROR:
        return check_independent_outputs(network, inputs)
    inputs, targets = loss.trim(inputs, targets)

    def as_scores(batch: Tensor) -> Tensor:
        flat = network(batch).reshape(len(batch), -1)
        return flat.expand(-1, max(2, flat.shape[1]))

    check_independent_outputs(as_scores, inputs)
    loss.check_network(network, inputs, targets)
    logits = network(inputs[:2])
    return logits.shape[-1] if logits.ndim > 1 else 0


def check_same_scores(loss: Loss, ordinary: Tensor, counted: Tensor) -> None:
    """Refuse unless the network as an ordinary module gives the scores that the bound counts."""
    ordinary, counted = (scores.reshape(len(scores), -1) for scores in (ordinary, counted))
    difference = ordinary - counted
    if loss == ERROR:  # Adding one number to all of an example's scores changes no prediction.
        difference -= difference.gather(1, counted.argmax(dim=1, keepdim=True))
    if (difference.abs() > rounding_limits(counted)).any():
        raise GengapError(
            "The certified network would not compute what the certificate counts. Let the factory "
            "draw only from the global random streams, and keep no second name for a parameter."
        )


def check_not_probabilities(scores: Tensor) -> None:
    """Read as a logit, a probability would make every prediction class 1."""
    if scores.shape[1] == 2 and not scores[:, 0].any() and ((scores >= 0) & (scores <= 1)).all():
        raise GengapError(
            "The network's one output always lies from 0 to 1, like a probability. Return the "
            "logit, which is negative for class 0: remove the final sigmoid."
        )
