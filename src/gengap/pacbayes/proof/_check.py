"""Checking a stored certificate by making it again from its files."""

import math
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gengap import _limits as limits
from gengap._batches import select_rows
from gengap._errors import GengapError
from gengap._pretrained_rules import first_rules
from gengap.bounds import BETS, INDEPENDENT_REPEATS, kl_inverse
from gengap.pacbayes.proof._certificate import Certificate, Counts
from gengap.pacbayes.proof._certified import Certified
from gengap.pacbayes.proof._claim import Claim, flip_tolerance
from gengap.pacbayes.proof._groups import read_groups
from gengap.pacbayes.proof._order import certified_order, require_trusted_order
from gengap.pacbayes.proof._problem import Problem
from gengap.pacbayes.proof._proof import Proof, Stored
from gengap.pacbayes.proof._storage import PRIOR, hash_files, read_files
from gengap.pacbayes.proof._subject import ONE_BY_ONE, Pair, Subject

_TERM_TOLERANCE = 1e-9
_PROBE_TOLERANCE = 1e-5
_FALSE_ALARM = 1e-6


def check(
    proof: Proof, stored: Certificate, folder: Path, subject: Subject, fresh: bool = False
) -> Certified:
    """Check every term of a stored certificate.

    Args:
        proof: The inequality that the certificate's design names.
        stored: The certificate, in any released format.
        folder: Where its files are.
        subject: The network and the examples, in the certified order.
        fresh: Whether to estimate the risk once more, with new randomness.

    Returns:
        The classifier with its certificate, or with that of the new estimate. Terms that an old
        format lacks are filled in.

    Raises:
        GengapError: If a term is wrong. The message names it.
        RefutedError: If all are right, but the test set refutes the bound.
    """
    design, counts = stored.design, stored.counts
    files = read_files(folder, [proof.file, PRIOR] if design.learnt_prior else [proof.file])
    compare({"files": stored.files}, {"files": hash_files(files)})
    compare(
        {"fingerprints": stored.fingerprints},
        {"fingerprints": subject.fingerprints},
        hint="This is not the data that was certified.",
    )
    subspace = design.seed, design.k, design.projector
    with first_rules(stored.format < 3):
        problem = Problem(subject, *subspace, design.learnt_prior, contrasts=proof.uses_contrasts)
    pins = problem.subspace.pins
    compare(
        {"pretrained": tuple(pin.sha256 for pin in stored.pretrained)},
        {"pretrained": tuple(pin.sha256 for pin in pins)},
        hint="These are not the pretrained weights that were certified.",
    )
    stored = replace(stored, pretrained=pins)  # Any copy will do, under the name that it has here.
    compare(
        {"probes": stored.probes},
        {"probes": problem.probes},
        _PROBE_TOLERANCE,
        "The network and design.seed, design.k and design.projector give other weights here.",
    )
    claim = Claim(proof, problem, Stored(design, files, stored.draw))
    compare(
        {"counts.draws": counts.draws},
        {"counts.draws": claim.draws(counts.draws)},
        hint="The draws must be whole passes over the examples that the design certifies.",
    )
    if not 0 <= counts.errors <= counts.draws or not 0 < stored.delta < 1:
        raise GengapError("counts.errors or delta is out of range.")
    limits.RISK_DRAWS.check(counts.draws - problem.n, "counts.draws")
    replayed = claim.count(counts.draws, claim.seed)
    if any(
        (a is None) != (b is None) for a, b in zip(*map(astuple, (counts, replayed)), strict=True)
    ):
        compare({"counts": asdict(counts)}, {"counts": asdict(replayed)})
    rebuilt = claim.certificate(counts, stored.delta)
    # The format stays, since it says by which rules the network is built.
    rebuilt = replace(rebuilt, format=stored.format, probes=stored.probes)
    if stored.format < 3 and ONE_BY_ONE not in stored.assumptions:  # Those formats left it unsaid.
        rebuilt = _without_assumption(rebuilt, ONE_BY_ONE)
    compare(
        asdict(stored),
        asdict(_as_it_was_stored(rebuilt, stored)),
        hint="These terms follow from delta, counts, design and the files.",
    )
    _compare_counts(counts, replayed, problem)
    certified = Certified(rebuilt, claim)
    certified.raise_if_refuted()
    return Certified(_estimate_afresh(claim, rebuilt), claim) if fresh else certified


def _as_it_was_stored(rebuilt: Certificate, stored: Certificate) -> Certificate:
    """The terms as the release that wrote `stored` stated them."""
    if stored.format < 3 and stored.constant_error is None:
        vacuous = rebuilt.error_bound >= (rebuilt.chance_error or 0)
        rebuilt = replace(rebuilt, constant_error=None, vacuous=vacuous)
    if stored.format < 2 and stored.refuted is None:
        rebuilt = replace(rebuilt, train_examples=None, distinct_examples=None, refuted=None)
    if INDEPENDENT_REPEATS not in stored.assumptions:  # Whoever verifies may vouch for repeats.
        rebuilt = _without_assumption(rebuilt, INDEPENDENT_REPEATS)
    return rebuilt


def _without_assumption(certificate: Certificate, assumption: str) -> Certificate:
    others = tuple(line for line in certificate.assumptions if line != assumption)
    return replace(certificate, assumptions=others)


def _compare_counts(stored: Counts, replayed: Counts, problem: Problem) -> None:
    sizes = {"errors": stored.draws, "prior_errors": problem.n, "picked_or_wrong": problem.n}
    if replayed.mean_logs:
        compare_logs(stored.mean_logs or (), replayed.mean_logs, problem.n)
    for name, count in asdict(replace(stored, mean_logs=None)).items():
        found = getattr(replayed, name)
        tolerance = flip_tolerance(sizes.get(name, problem.test_size))
        if count is not None and abs(found - count) > tolerance:
            raise GengapError(
                f"counts.{name} is stored as {count}, but evaluating again gives {found}. "
                f"Rounding may flip at most {tolerance} predictions."
            )


def compare_logs(stored: Sequence[float], found: Sequence[float], n: int) -> None:
    """Refuse `mean_logs` of n losses that differ by more than rounding may change them."""
    allowed = -np.log1p(-BETS) * flip_tolerance(n) / n
    if len(stored) != len(found) or not (abs(np.subtract(stored, found)) <= allowed).all():
        raise GengapError("mean_logs is not what evaluating the losses again gives.")


def in_certified_order(
    stored: Certificate, folder: Path, subject: Subject, trust_order: bool
) -> Subject:
    """The subject with its examples sorted as they were for `Certified.save`."""

    def restore(name: str, examples: Pair) -> Pair:
        if subject.fingerprints[name] == stored.fingerprints.get(name):
            return examples
        order = certified_order(folder, name, [examples])
        if name in groups:
            groups[name] = read_groups(groups[name][order], len(order))
        return select_rows(examples[0], torch.from_numpy(order)), examples[1][order]

    groups: dict[str, Any] = dict(subject.groups)
    if subject.fingerprints == stored.fingerprints:
        return subject
    train, test = restore("train", subject.train), subject.test and restore("test", subject.test)
    restored = replace(subject, train=train, test=test, groups=groups)
    was_shuffled = train is not subject.train and restored.fingerprints == stored.fingerprints
    if was_shuffled and stored.design.learnt_prior:
        require_trusted_order("prior_fraction", trust_order)
    if was_shuffled and stored.reserved:
        require_trusted_order("BatchNorm", trust_order)
    return restored


def _estimate_afresh(claim: Claim, stored: Certificate) -> Certificate:
    seed, draws = secrets.token_hex(32), stored.counts.draws
    fresh = replace(claim.certificate(claim.count(draws, seed), stored.delta), sampling_seed=seed)
    at_least = 1 - kl_inverse(1 - fresh.empirical_risk, -math.log(_FALSE_ALARM) / draws)
    if at_least > stored.risk_limit:
        raise GengapError(
            f"risk_limit is stored as {stored.risk_limit:.5f}, but new draws show that the risk "
            f"is at least {at_least:.5f}."
        )
    return fresh


def compare(
    stored: Mapping[str, Any],
    found: Mapping[str, Any],
    tolerance: float = _TERM_TOLERANCE,
    hint: str = "",
) -> None:
    """Refuse any difference beyond `tolerance`, which is relative for numbers above 1."""
    left, right = dict(_leaves(stored)), dict(_leaves(found))

    def agree(a: object, b: object) -> bool:
        if isinstance(a, float) and isinstance(b, float):
            return math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance)
        return a == b

    problems = [
        f"{term} is stored as {left.get(term)!r}, but is {right.get(term)!r}."
        for term in left | right
        if not agree(left.get(term), right.get(term))
    ]
    if problems:
        raise GengapError("\n".join([*problems, hint]).strip())


def _leaves(value: object, term: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, Mapping | tuple | list):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(part, f"{term}.{key}".lstrip("."))
    else:
        yield term, value
