"""From the terms of a certificate to its bound, and to the sentence that states it."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from gengap._errors import GengapError
from gengap.bounds._betting import best_bet
from gengap.bounds._holdout import HOLDOUT, describe_holdout, holdout_bound
from gengap.bounds._inequalities import catoni, maurer, monte_carlo, occam, sample_compression
from gengap.bounds._numbers import confidence, round_up, shown
from gengap.bounds._void import certificate_warnings, loss_limit

CERTIFICATE_FORMAT = 3

Terms = Mapping[str, Any]


def certified_error(certificate: Terms, best_of: int = 1) -> float:
    """The bound of a stored certificate, when it was picked as the best of several.

    Args:
        certificate: Its terms, as they stand in `result.json` or `certificate.json`.
        best_of: The number of certificates that were compared. Every share of δ is divided by it,
            so that all of them hold at once, even if their data or their priors differ.

    Returns:
        The limit on the classifier's error, or on its mean loss in that loss's units.

    Raises:
        GengapError: If `best_of` is below 1, or a newer gengap wrote the certificate.
    """
    if best_of < 1:
        raise GengapError(f"best_of is {best_of}. Give the number of candidates, 1 or more.")
    if _is_holdout(certificate):
        return holdout_bound(certificate, best_of)
    formula = _formula(certificate)
    nats = certificate["kl"] + math.fsum(certificate["charges"].values())
    delta = certificate["delta_shares"]["bound"] / best_of
    return loss_limit(certificate) * formula.bound(certificate, nats, delta, best_of)


def risk_limit(certificate: Terms, best_of: int = 1) -> float:
    """The most that the error on the n examples can be, allowing for rounding and sampling."""
    draws = certificate["counts"]["draws"]
    risk = _with_flips(certificate, "errors") / draws
    if certificate["classifier"] == "deterministic":
        return loss_limit(certificate) * risk
    share = certificate["delta_shares"]["sampling"] / certificate["estimates_paid_for"]
    return monte_carlo(risk, draws, share / best_of)


def bound_family(certificate: Terms) -> str:
    """The kind of proof behind a certificate, as tables label it."""
    return "hold-out" if _is_holdout(certificate) else _formula(certificate).family


def describe_certificate(certificate: Terms) -> str:
    """The claim with the test errors, then what it assumes. A void one gets its reasons instead."""
    claim = describe_holdout(certificate) if _is_holdout(certificate) else _claim(certificate)
    if reasons := certificate_warnings(certificate):
        return "\n".join(["VOID: it proves nothing.", *reasons])
    lines = [claim]
    if not _is_holdout(certificate) and did_not_fit(certificate):
        lines.append(
            "The bound is poor because the network did not fit: its training loss, "
            f"{shown(certificate['empirical_risk'])}, is little better than a constant's. Raise "
            "the budget, scale numeric inputs to about 1, or try a smaller network. With few "
            "examples, train as usual and certify on a hold-out set instead."
        )
    if assumptions := certificate.get("assumptions"):
        lines += ["It assumes:", *(f"- {assumption}" for assumption in assumptions)]
    return "\n".join(lines)


def check_format(certificate: Terms) -> None:
    """Raise a `GengapError` unless this gengap can read the certificate's format."""
    if certificate.get("format") not in range(1, CERTIFICATE_FORMAT + 1):
        raise GengapError(
            f"The certificate has format {certificate.get('format')!r}, and this gengap reads "
            f"formats 1 to {CERTIFICATE_FORMAT}. If it is newer, upgrade gengap."
        )


class _Formula(NamedTuple):
    """An inequality on plain numbers. `pacbayes.inequalities` has all that needs a network."""

    #: From the terms, the KL plus the charges, the bound's share of δ, and `best_of`.
    bound: Callable[[Terms, float, float, int], float]
    classifier: str
    family: str = "PAC-Bayes"


def _stochastic(
    inequality: Callable[..., float], terms: Terms, nats: float, delta: float, best_of: int
) -> float:
    return inequality(risk_limit(terms, best_of), nats, terms["n"], delta)


def _drawn(terms: Terms, nats: float, delta: float, _: int) -> float:
    # ln Q(w)/P(w) takes the KL's place in either formula (Rivasplata et al. 2020).
    delta /= terms["estimates_paid_for"]
    if logs := terms["counts"].get("mean_logs"):
        return best_bet(logs, nats, terms["n"], delta, terms["flip_tolerance"])[0]
    return maurer(risk_limit(terms), nats, terms["n"], delta)


def _coded(terms: Terms, nats: float, delta: float, _: int) -> float:
    return occam(_with_flips(terms, "errors"), terms["n"], nats / math.log(2), delta)


def _compressed(terms: Terms, nats: float, delta: float, _: int) -> float:
    size = _with_flips(terms, "picked_or_wrong")
    return sample_compression(size, terms["n"], nats / math.log(2), delta)


_STOCHASTIC = "the stochastic classifier (fresh weights from the posterior for each input)"
_FORMULAS = {
    "disintegrated": _Formula(
        _drawn, "the deterministic network that was drawn from the posterior"
    ),
    "maurer": _Formula(partial(_stochastic, maurer), _STOCHASTIC),
    "catoni": _Formula(partial(_stochastic, catoni), _STOCHASTIC),
    "occam": _Formula(_coded, "the deterministic network in the code file"),
    "compression": _Formula(
        _compressed, "the deterministic network from sample compression", "sample compression"
    ),
}


def _is_holdout(certificate: Terms) -> bool:
    check_format(certificate)
    return certificate["inequality"] == HOLDOUT


def _formula(certificate: Terms) -> _Formula:
    if (name := certificate["inequality"]) not in _FORMULAS:
        raise GengapError(f"This gengap has no inequality {name!r}. Upgrade gengap.")
    return _FORMULAS[name]


def _with_flips(certificate: Terms, name: str) -> int:
    """A count, raised by the predictions that another machine's rounding may flip."""
    counts = certificate["counts"]
    return min(counts["draws"], counts[name] + certificate["flip_tolerance"])


def did_not_fit(certificate: Terms) -> bool:
    """Whether the bound is close to a constant's loss, and the training loss is the cause."""
    constant = certificate.get("constant_error")
    return (
        constant is not None
        and certificate.get("picked") is None
        and certificate["error_bound"] > 0.9 * constant
        and certificate["empirical_risk"] > 0.75 * constant
    )


def _claim(certificate: Terms) -> str:
    loss, classifier = certificate.get("loss"), _formula(certificate).classifier
    text = (
        f"With probability at least {confidence(certificate['delta'])}, {classifier} has "
        f"{'a ' + loss['label'] if loss else 'an error'} of at most "
        f"{round_up(certificate['error_bound'])}"
    )
    if loss:
        text += f" ({loss['units']})"
    if certificate.get("grouped"):
        text += ", as a mean over groups that each count once"
    if certificate["label_noise"]:
        text += f" on noisy labels, of which {certificate['label_noise']:.4g} are redrawn"
    if pins := certificate.get("pretrained"):
        names = "; ".join(f"{pin['name']}, SHA-256 {pin['sha256'][:12]}" for pin in pins)
        text += f", with a pretrained prior ({names})"
    if certificate["prior"].endswith("learnt"):
        text += (
            ", with a learnt prior (the hold-out bound of the prior's own network is "
            f"{round_up(certificate['holdout_bound'])})"
        )
    text += "."
    if loss and (constant := certificate["constant_error"]) is not None:
        text += " This is vacuous: the" if certificate["vacuous"] else " The"
        text += f" best constant prediction has {shown(constant)}."
    elif certificate["vacuous"] and loss:
        text += " This is vacuous: no loss is larger."
    elif certificate["vacuous"]:
        # Formats 1 and 2 knew only the error of guessing.
        constant = certificate.get("constant_error", certificate["chance_error"])
        text += f" This is vacuous: a constant answer errs on no more than {constant:.4g}."
    if certificate["test_error"] is not None:
        text += f" Test {'loss' if loss else 'error'}: {shown(certificate['test_error'])}"
        if certificate["classifier"] == "stochastic":
            text += f" (mean network, not certified: {certificate['mean_test_error']:.4f})"
        text += "."
    return text
