"""The certificate of a user's model that is already trained."""

import torch
from torch import nn
from torch.utils.data import Dataset

from gengap._errors import GengapError
from gengap.losses import ERROR, Bounded, Loss
from gengap.pacbayes.proof._groups import GroupNames, read_groups
from gengap.pacbayes.proof._held_out import HeldOut, HoldoutCertificate, typical_weight
from gengap.pacbayes.proof._subject import (
    Pair,
    own_code_assumptions,
    read_examples,
    read_loss,
    row_digests,
)


def certify_holdout(
    model: nn.Module,
    data: Pair | Dataset,
    *,
    loss: Loss | None = None,
    groups: GroupNames | None = None,
    per_class: bool = False,
    delta: float = 0.05,
    best_of: int = 1,
    trained_on: Pair | Dataset | None = None,
    batch_size: int = 256,
    independent_repeats: bool = False,
) -> HoldoutCertificate:
    """Prove a limit on a trained model's error or loss, from examples that it never saw.

    For the error it is the exact binomial limit of Clopper and Pearson, at delta / best_of. With a
    loss or with groups it is `gengap.bounds.betting`.

    Args:
        model: Returns class scores or one logit, or else what `loss` takes. A copy of it runs in
            eval mode.
        data: `(inputs, targets)` or a `Dataset`, which played no part in making the model.
        loss: One of `gengap.losses`, whose mean is bounded in place of the error. Fix it, and its
            cap, before you look at `data`.
        groups: A name for each row, equal for rows that are not independent, such as a patient's.
            A group counts as one example, whose loss is the mean over its rows. None of its rows
            may have been trained on.
        per_class: Whether to bound each class's error too. For two classes, 1 minus those bounds
            are lower limits on the specificity and the sensitivity.
        delta: The probability with which the limit may be wrong.
        best_of: The number of models, all made without `data`, that were compared on it.
        trained_on: The training data, only to be searched for the held-out inputs. Up to 1% of
            those may be found there, and the bound then counts them, or their groups, as errors.
        batch_size: The examples that go through the model at once.
        independent_repeats: Vouches that equal inputs, within `data` or shared with `trained_on`,
            were drawn independently. This becomes a listed assumption.

    Returns:
        The certificate. Printing it states the claim and its assumptions.

    Raises:
        GengapError: If `data` holds copies or overlaps `trained_on`, or if a model's output is seen
            to depend on anything but its own example.
    """
    if not isinstance(model, nn.Module):
        raise GengapError(f"Got a {type(model).__name__}. Pass the trained nn.Module itself.")
    if not (best_of >= 1 and batch_size >= 1):
        raise GengapError(f"best_of is {best_of} and batch_size {batch_size}. Give 1 or more.")
    if not 0 < delta < 1:
        raise GengapError(f"delta is {delta}. Give a probability between 0 and 1, such as 0.05.")
    loss, floats = read_loss(loss), torch.promote_types(typical_weight(model).dtype, torch.float32)
    inputs, targets = read_examples(data, floats, loss)
    is_seen = torch.zeros(len(targets), dtype=torch.bool)
    if trained_on is not None:
        # The two sets are compared in float32, whatever their own types.
        seen = set(row_digests(read_examples(trained_on, loss=loss)[0].float()))
        is_seen = torch.tensor([digest in seen for digest in row_digests(inputs.float())])
    numbers, digests = read_groups(groups, len(targets)), row_digests(inputs)
    held_out = HeldOut(
        inputs.__getitem__, targets, loss, numbers, digests, is_seen, independent_repeats
    )
    units = "examples" if groups is None else "groups"
    unseen = (
        f"These {units} played no part in training, stopping or choosing the model"
        if best_of == 1
        else f"The model is one of at most {best_of} that were all made without these {units}"
    )
    assumptions = [f"{unseen}, and none in its preprocessing.", *own_code_assumptions(loss)]
    if loss != ERROR and not isinstance(loss, Bounded):  # `sample_assumptions` covers that one.
        assumptions.append(f"The loss's cap or smoothing was fixed without these {units}.")
    return held_out.certify(
        model, delta, assumptions, best_of=best_of, per_class=per_class, batch_size=batch_size
    )
