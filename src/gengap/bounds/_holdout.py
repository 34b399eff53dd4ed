"""From the counts on a hold-out set to their bounds, and to the sentences that state them."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from gengap.bounds._betting import best_bet
from gengap.bounds._inequalities import kl_inverse, occam
from gengap.bounds._numbers import confidence, round_up, shown
from gengap.bounds._void import loss_limit

#: What a hold-out certificate has as its `inequality`.
HOLDOUT = "holdout"


def holdout_bound(certificate: Mapping[str, Any], best_of: int = 1) -> float:
    """The bound of a hold-out certificate, as the best of so many."""
    return _bound(certificate, certificate["counts"], best_of)


def class_bounds(certificate: Mapping[str, Any], best_of: int = 1) -> tuple[float, ...]:
    """Each class's bound in a hold-out certificate, when that was picked as the best of several.

    Given how many examples a class has, they are an i.i.d. sample of it. Each class gets an equal
    share of δ, so all the bounds hold at once.

    Args:
        certificate: Its terms, as they stand in `result.json`.
        best_of: The number of certificates that were compared.

    Returns:
        The bounds by class number. There are none unless `per_class` asked for them.
    """
    classes = certificate["class_counts"]
    return tuple(_bound(certificate, counts, best_of * len(classes)) for counts in classes)


def describe_holdout(certificate: Mapping[str, Any]) -> str:
    """The claim of a hold-out certificate, with each class's if it has those."""
    loss, constant = certificate["loss"], certificate["constant_error"]
    opening = f"With probability at least {confidence(certificate['delta'])}"
    units = "groups" if certificate["grouped"] else "examples"
    what = f"a {loss['label']}" if loss else "an error"
    text = f"{opening}, the model has {what} of at most {round_up(certificate['error_bound'])}"
    text += f" ({loss['units']})" if loss else ""
    weighting = ", as a mean over groups that each count once" if certificate["grouped"] else ""
    text += f"{weighting}."
    if certificate["counts"]["mean_logs"]:
        mean = shown(certificate["empirical_risk"])
        text += f" The mean over {certificate['n']:,} held-out {units} is {mean}."
    else:
        text += f" It errs on {certificate['errors']} of {certificate['n']} held-out examples."
    if seen := certificate["seen"]:
        text += f" The bound counts the {seen} that it was trained on as errors."
    if constant is not None and (loss or certificate["vacuous"]):
        text += " This is vacuous: the" if certificate["vacuous"] else " The"
        text += f" best constant prediction has {shown(constant)}."
    lines = [text]
    if bounds := certificate["class_bounds"]:
        lines.append(f"{opening}, as a claim of its own, all of these hold{weighting}:")
        classes = zip(certificate["class_names"], bounds, certificate["class_counts"], strict=True)
        for name, bound, counts in classes:
            limit = round_up(bound)
            recall = "" if loss else f", so a recall of at least {1 - Decimal(limit)}"
            lines.append(f"- {name}: {what} of at most {limit}{recall} ({counts['n']:,} {units})")
    return "\n".join(lines)


def _bound(certificate: Mapping[str, Any], counts: Mapping[str, Any], rivals: int) -> float:
    delta, limit = certificate["delta"] / (certificate["best_of"] * rivals), loss_limit(certificate)
    if not counts["n"]:
        return limit
    if counts["mean_logs"]:
        # Losses that are nearly all 0 or 1 gain nothing from the bets, and still pay for their
        # grid. So half of δ goes to Hoeffding's kl inversion, which has no grid.
        n = counts["n"]
        inverted = kl_inverse(counts["errors"] / n, math.log(2 / delta) / n)
        return limit * min(inverted, best_bet(counts["mean_logs"], 0, n, delta / 2)[0])
    return occam(counts["errors"], counts["n"], 0, delta)
