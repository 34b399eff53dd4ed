"""What a network's output means, and when it is wrong."""

import torch.nn.functional as F
from torch import Tensor

from gengap._errors import GengapError


def class_scores(output: Tensor, examples: int) -> Tensor:
    """One logit z for each example stands for the scores (0, z)."""
    if isinstance(output, Tensor) and output.ndim <= 2 and output.numel() == examples:
        return F.pad(output.reshape(examples, 1), (1, 0))
    return output


def count_wrong(scores: Tensor, targets: Tensor) -> Tensor:
    """Ties and NaN count as errors."""
    beaten = (scores < scores.gather(1, targets[:, None])).sum(1)
    return (beaten < scores.shape[1] - 1).sum()


def check_not_probabilities(scores: Tensor) -> None:
    """Read as a logit, a probability would make every prediction class 1."""
    if scores.shape[1] == 2 and not scores[:, 0].any() and ((scores >= 0) & (scores <= 1)).all():
        raise GengapError(
            "The network's one output always lies from 0 to 1, like a probability. Return the "
            "logit, which is negative for class 0: remove the final sigmoid."
        )


def check_targets(targets: Tensor, classes: int) -> None:
    if targets.min() < 0 or targets.max() >= classes:
        raise GengapError(
            f"The targets run from {targets.min()} to {targets.max()}, but the network tells "
            f"{classes} classes apart. Count them from 0 to {classes - 1}, and return one logit "
            "for two classes, or scores as (batch, classes ≥ 2)."
        )
