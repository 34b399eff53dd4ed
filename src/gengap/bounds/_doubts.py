"""Signs, in a certificate's own terms, that one of its assumptions is broken."""

from collections.abc import Mapping
from typing import Any

from scipy.stats import binom

_CHANCE = 1e-3
_LEAST_DISTINCT_SHARE = 0.95


def certificate_warnings(certificate: Mapping[str, Any]) -> list[str]:
    """Why this certificate may be false, gravest first. Show these before its bound."""
    found = []
    if is_refuted(certificate):
        found.append(
            f"The test set REFUTES this certificate: a test error of "
            f"{certificate['test_error']:.4f} is beyond chance under a bound of "
            f"{certificate['error_bound']:.4f}. Do not use the bound. Look for copied or grouped "
            "examples, a network or preprocessing that saw the data, or a test set from another "
            "distribution."
        )
    # Format 1 did not count them.
    if (distinct := certificate.get("distinct_examples")) is not None:
        found += copy_warnings(distinct, certificate["train_examples"])
    return found


def copy_warnings(distinct: int, examples: int) -> list[str]:
    """Only a warning, since independent examples repeat too if their values are few."""
    if distinct >= _LEAST_DISTINCT_SHARE * examples:
        return []
    return [
        f"Only {distinct} of the {examples} inputs are distinct. If examples were copied, as by "
        "oversampling, they are not independent and the certificate is void. Remove the copies."
    ]


def is_refuted(certificate: Mapping[str, Any]) -> bool:
    """Whether a true bound would give so many test errors less than once in a thousand."""
    errors, noise = certificate["counts"].get("test_errors"), certificate["label_noise"]
    if not errors or noise == 1:
        return False
    # The bound is on noisy labels, and the test labels are clean.
    limit = (certificate["error_bound"] - noise * certificate["chance_error"]) / (1 - noise)
    examples = round(errors / certificate["test_error"])
    return bool(binom.sf(errors - 1, examples, min(1, max(0, limit))) < _CHANCE)
