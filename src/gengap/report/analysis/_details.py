"""The parts of a record that are no cell in the table of runs, checked once as it is read."""

from dataclasses import dataclass
from typing import Any, Self

import pydantic

from gengap.bounds import (
    bound_family,
    certificate_warnings,
    certified_error,
    class_bounds,
    round_up,
)
from gengap.runs.store import Record


class _Resolution(pydantic.BaseModel):
    """The effective dimension at one n and γ."""

    model_config = pydantic.ConfigDict(extra="allow")

    n: int
    gamma: float
    local_ed: float
    log_theorem_rhs: float | None


@dataclass(frozen=True)
class StoredCertificate:
    """A run's certificate.

    Attributes:
        terms: Its entry in the record.
        kind: Its proof, loss, prior, classifier and δ, by the headings that a table gives them.
            Only certificates of one kind are ranked together.
        void: The reasons why it proves nothing, if there are any.
        holdout: The hold-out bound of its prior's own network, as text.
        classes: Each class's name with its bound as text, if it has such bounds.
    """

    terms: dict[str, Any]
    kind: dict[str, str]
    void: list[str]
    holdout: str
    classes: list[tuple[str, str]]

    @classmethod
    def of(cls, terms: dict[str, Any]) -> Self:
        round_up(certified_error(terms))  # Damaged terms raise here, and not in a table.
        classes = []
        if terms.get("class_bounds"):
            texts = map(round_up, class_bounds(terms))
            classes = list(zip(terms["class_names"], texts, strict=True))
        loss, holdout = terms.get("loss"), terms.get("holdout_bound")
        of_groups = ", over groups" if terms.get("grouped") else ""
        kind = {
            "Proof": bound_family(terms),
            "Loss": _loss_in_words(loss) + of_groups,
            "Prior": str(terms["prior"]),
            "Classifier": str(terms["classifier"]),
            "δ": str(terms["delta"]),
        }
        holdout = round_up(holdout) if holdout else "–"
        return cls(terms, kind, certificate_warnings(terms), holdout, classes)


def _loss_in_words(loss: dict[str, Any] | None) -> str:
    """Its label and the options that define it. How the targets were scaled does not matter."""
    if loss is None:
        return "error"
    options = [f"{k} {v:,.12g}" for k, v in loss["options"].items() if k in ("cap", "smoothing")]
    return ", ".join([loss["label"], *options])


@dataclass(frozen=True)
class Details:
    """What the report shows of a run, besides its settings and metrics.

    Attributes:
        resolutions: The effective dimension at each n and γ.
        class_errors: For `train` and `test`, the error on each class, by the class's name.
    """

    certificate: StoredCertificate | None
    resolutions: list[dict[str, Any]]
    class_errors: dict[str, dict[str, float | None]]

    @classmethod
    def of(cls, record: Record) -> Self:
        """Raises one of the errors that `explaining_damage` knows, if the record is damaged."""
        points = (record.effective_dimension or {}).get("midpoint", ())
        names = (record.data or {}).get("classes")
        return cls(
            StoredCertificate.of(record.certificate) if record.certificate else None,
            [_Resolution.model_validate(point).model_dump() for point in points],
            {
                split: dict(zip(map(str, names or range(len(errors))), errors, strict=False))
                for split, errors in record.class_errors.items()
            },
        )
