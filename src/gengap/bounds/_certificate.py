"""From the terms of a certificate to its bound, and to the sentence that states it."""

import math
from collections.abc import Mapping
from typing import Any

from gengap._errors import GengapError
from gengap.bounds._doubts import certificate_warnings
from gengap.bounds._inequalities import catoni, maurer, monte_carlo, occam

CERTIFICATE_FORMAT = 2


def certified_error(certificate: Mapping[str, Any], best_of: int = 1) -> float:
    """The bound of a stored certificate, when it was picked as the best of `best_of`.

    Every share of δ is divided by `best_of`, so that all the candidates hold at once, even if their
    data or their priors differ.
    """
    check_format(certificate)
    if best_of < 1:
        raise GengapError(f"best_of is {best_of}. Give the number of candidates, 1 or more.")
    n, delta = certificate["n"], certificate["delta_shares"]["bound"] / best_of
    cost = certificate["kl"] + math.fsum(certificate["charges"].values())
    if certificate["inequality"] == "occam":
        return occam(_errors_allowed(certificate), n, cost / math.log(2), delta)
    if certificate["inequality"] == "disintegrated":
        # Maurer's formula, with ln Q(w)/P(w) in the KL's place (Rivasplata et al. 2020).
        return maurer(risk_limit(certificate), cost, n, delta / certificate["estimates_paid_for"])
    inequality = {"maurer": maurer, "catoni": catoni}[certificate["inequality"]]
    return inequality(risk_limit(certificate, best_of), cost, n, delta)


def risk_limit(certificate: Mapping[str, Any], best_of: int = 1) -> float:
    """The most that the risk on the n examples can be, after flipped predictions and sampling."""
    draws = certificate["counts"]["draws"]
    risk = _errors_allowed(certificate) / draws
    if certificate["inequality"] in ("occam", "disintegrated"):
        return risk
    share = certificate["delta_shares"]["sampling"] / certificate["estimates_paid_for"]
    return monte_carlo(risk, draws, share / best_of)


def describe_certificate(certificate: Mapping[str, Any]) -> str:
    """Any warnings, then the claim with the test errors, then what it assumes."""
    check_format(certificate)
    lines = [f"WARNING: {warning}" for warning in certificate_warnings(certificate)]
    lines.append(_claim(certificate))
    if assumptions := certificate.get("assumptions"):
        lines += ["It assumes:", *(f"- {assumption}" for assumption in assumptions)]
    return "\n".join(lines)


def _claim(certificate: Mapping[str, Any]) -> str:
    stochastic = certificate["classifier"] == "stochastic"
    if stochastic:
        classifier = "the stochastic classifier (fresh weights from the posterior for each input)"
    elif certificate["inequality"] == "disintegrated":
        classifier = "the deterministic network that was drawn from the posterior"
    else:
        classifier = "the deterministic network in the code file"
    text = (
        f"With probability at least {1 - certificate['delta']:.10g}, {classifier} has an error of "
        f"at most {round_up(certificate['error_bound'])}"
    )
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
    if certificate["vacuous"]:
        text += f" This is vacuous: guessing has an error of {certificate['chance_error']:.4g}."
    if certificate["test_error"] is not None:
        text += f" Test error: {certificate['test_error']:.4f}"
        if stochastic:
            text += f" (mean network, not certified: {certificate['mean_test_error']:.4f})"
        text += "."
    return text


def check_format(certificate: Mapping[str, Any]) -> None:
    if certificate.get("format") not in range(1, CERTIFICATE_FORMAT + 1):
        raise GengapError(
            f"The certificate has format {certificate.get('format')!r}, and this gengap reads "
            f"formats 1 to {CERTIFICATE_FORMAT}. If it is newer, upgrade gengap."
        )


def _errors_allowed(certificate: Mapping[str, Any]) -> int:
    counts = certificate["counts"]
    return min(counts["draws"], counts["errors"] + certificate["flip_tolerance"])


def round_up(bound: float) -> str:
    return f"{math.ceil(bound * 10_000) / 10_000:.4f}"
