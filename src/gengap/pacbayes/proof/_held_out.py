"""A trained model's losses on examples that it never saw, and the certificate that follows."""

import copy
import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gengap import bounds
from gengap._display import ShownAsText
from gengap._errors import GengapError
from gengap._progress import progress_bar
from gengap.losses import ERROR, Loss, LossTerms, TokenBits
from gengap.pacbayes.proof._arithmetic import full_precision
from gengap.pacbayes.proof._groups import count_groups, group_means, row_weights, whole_groups
from gengap.pacbayes.proof._scores import check_not_probabilities, check_outputs
from gengap.pacbayes.proof._start import some_of
from gengap.pacbayes.proof._subject import count_distinct, refuse_copies, sample_assumptions

_MOST_OVERLAP = 0.01


@dataclass(frozen=True)
class HeldOutCounts:
    """All that a bound needs of n losses, which are in units of their limit.

    Attributes:
        errors: Their sum.
        mean_logs: For the betting bound. It is empty where every loss must be 0 or 1.
    """

    n: int
    errors: int | float
    mean_logs: tuple[float, ...]


@dataclass(frozen=True)
class HoldoutCertificate(ShownAsText):
    """With probability at least 1 − delta, the model's error or mean loss is at most `error_bound`.

    Attributes:
        errors: The model's errors on the `n` held-out examples, or the sum of its losses.
        n: The number of examples. If they are `grouped`, a group is one.
        distinct_examples: The number of different inputs among those.
        best_of: The number of models for whose comparison the bound pays.
        assumptions: What nobody can check.
        seen: The examples with an input that is in `trained_on` too. They count as errors.
        constant_error: That of the best prediction that ignores the inputs, if it is known.
        empirical_risk: `errors` / `n`.
        loss: What is bounded, in which units. None stands for the error.
        class_bounds: With `per_class`, the bound on each class, by its number. They all hold at
            once with probability 1 − delta. That is another claim than `error_bound`.
        class_names: What the printed certificate calls those classes.
        counts, class_counts: What the bounds are computed from.
        fingerprints, files: In a run, the SHA-256 of the examples and of the weights.
    """

    error_bound: float
    delta: float
    errors: float
    n: int
    distinct_examples: int
    best_of: int
    assumptions: tuple[str, ...]
    seen: int
    constant_error: float | None
    empirical_risk: float
    loss: LossTerms | None
    grouped: bool
    class_bounds: tuple[float, ...]
    class_names: tuple[str, ...]
    counts: HeldOutCounts
    class_counts: tuple[HeldOutCounts, ...]
    fingerprints: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    @property
    def vacuous(self) -> bool:
        """Whether the bound is no better than the best constant prediction."""
        limit = self.loss.limit if self.loss else 1.0
        return self.error_bound >= (limit if self.constant_error is None else self.constant_error)

    def __str__(self) -> str:
        return bounds.describe_certificate(self.to_record())

    def with_counts(
        self, counts: HeldOutCounts, class_counts: tuple[HeldOutCounts, ...]
    ) -> "HoldoutCertificate":
        """The same certificate, with all the terms that follow from these counts."""
        limit = self.loss.limit if self.loss else 1
        errors = self.errors + limit * (counts.errors - self.counts.errors)
        counted = replace(self, counts=counts, class_counts=class_counts, errors=errors)
        record = counted.to_record()
        return replace(
            counted,
            empirical_risk=errors / self.n,
            error_bound=bounds.certified_error(record),
            class_bounds=bounds.class_bounds(record),
        )

    def to_record(self) -> dict[str, Any]:
        """The terms as plain JSON values, which `gengap.bounds.certified_error` takes."""
        kind = {"inequality": bounds.HOLDOUT, "classifier": "deterministic", "prior": "none"}
        terms = {"format": bounds.CERTIFICATE_FORMAT, **kind, "vacuous": self.vacuous}
        return json.loads(json.dumps(terms | asdict(self), allow_nan=False))


class HeldOut:
    """Examples that played no part in making a model.

    Args:
        take: Gives the inputs at these places, so that they need not all be in memory.
        targets: As `loss` reads them.
        groups: Each row's group, or None.
        digests: A hash of each input.
        is_seen: Whether each input was trained on.
        independent_repeats: Whether the user vouches that equal inputs are no copies.

    Raises:
        GengapError: If too many inputs are copies of each other, or of training inputs.
    """

    def __init__(
        self,
        take: Callable[[Tensor], Tensor],
        targets: Tensor,
        loss: Loss,
        groups: Tensor | None,
        digests: Sequence[Hashable],
        is_seen: Tensor,
        independent_repeats: bool,
    ) -> None:
        self.take, self.targets, self.loss, self.groups = take, targets, loss, groups
        self._sizes = loss.sizes(targets)
        self._distinct = count_distinct(digests, groups)
        is_seen = is_seen & (not independent_repeats)
        # One row that was trained on makes the model depend on all of its group.
        self._is_seen = whole_groups(is_seen, groups)
        self._seen = count_groups(None if groups is None else groups[is_seen], int(is_seen.sum()))
        self._vouched = [bounds.INDEPENDENT_REPEATS] if independent_repeats else []
        if not independent_repeats:
            refuse_copies(digests, groups)
        # Giving these the largest loss is sound whether they leaked or were drawn again by chance.
        # A large overlap is refused all the same, since it shows that the data was split wrongly.
        if (count := int(is_seen.sum())) > _MOST_OVERLAP * len(targets):
            raise GengapError(
                f"{count:,} of the {len(targets):,} held-out inputs are in the training data, "
                "which makes the certificate void. Hold out other examples. "
                + bounds.VOUCH_FOR_REPEATS
            )

    def certify(
        self,
        model: nn.Module,
        delta: float,
        assumptions: Iterable[str],
        *,
        best_of: int = 1,
        per_class: bool = False,
        class_names: Sequence[str] = (),
        batch_size: int = 256,
    ) -> HoldoutCertificate:
        """Evaluate a copy of the model, and bound its loss. See `certify_holdout`."""
        targets, loss, groups = self.targets, self.loss, self.groups
        if per_class and (targets.ndim != 1 or targets.is_floating_point() or targets.min() < 0):
            raise GengapError("per_class needs targets that are classes, counted from 0.")
        shares, width = self._evaluate(model, batch_size)
        terms, means = loss.terms(width), group_means(shares, groups, self._sizes)
        shares = shares.masked_fill(self._is_seen, 1)
        # The network says how many classes there are. A single output stands for two.
        classes = range(max(2, width, int(targets.max()) + 1) if per_class else 0)
        total = int(means.sum()) if self._is_binary else terms.limit * float(means.sum())
        found = HoldoutCertificate(
            error_bound=terms.limit,
            delta=delta,
            errors=total,
            n=len(means),
            distinct_examples=self._distinct,
            best_of=best_of,
            assumptions=(
                *sample_assumptions(loss, groups is not None),
                *assumptions,
                *self._vouched,
            ),
            seen=self._seen,
            constant_error=loss.best_constant(targets, row_weights(groups, self._sizes), width),
            empirical_risk=total / len(means),
            loss=None if loss == ERROR else terms,
            grouped=groups is not None,
            class_bounds=(),
            class_names=tuple(class_names[c] if class_names else f"class {c}" for c in classes),
            counts=self._count(shares, torch.ones_like(self._is_seen)),
            class_counts=tuple(self._count(shares, targets == c) for c in classes),
        )
        return found.with_counts(found.counts, found.class_counts)

    @property
    def _is_binary(self) -> bool:
        return self.loss == ERROR and self.groups is None

    def _count(self, shares: Tensor, is_counted: Tensor) -> HeldOutCounts:
        """A group counts if any of its rows does, with the mean over those rows."""
        if not is_counted.any():
            return HeldOutCounts(0, 0, ())
        groups = None if self.groups is None else self.groups[is_counted]
        losses = group_means(shares[is_counted], groups, self._sizes[is_counted])
        if self._is_binary:
            return HeldOutCounts(len(losses), int(losses.sum()), ())
        return HeldOutCounts(len(losses), float(losses.sum()), bounds.mean_logs(losses.numpy()))

    def _evaluate(self, model: nn.Module, batch_size: int) -> tuple[Tensor, int]:
        """Each row's loss as a share of the limit, and the width of the model's outputs."""
        loss, targets, device = self.loss, self.targets, typical_weight(model).device
        shares, scores = torch.ones(len(targets), dtype=torch.float64), []
        with full_precision(device), progress_bar("Counting", len(targets)) as advance:
            # Here, rounding coarser than float32 would look like a dependence on the batch.
            exact = partial(self._logits, copy.deepcopy(model).float().eval())
            # A whole batch shows a dependence that touches few rows. Texts' logits would not fit.
            rows = torch.arange(len(targets))
            few = some_of(rows) if isinstance(loss, TokenBits) else some_of(rows, batch_size)
            width = check_outputs(loss, exact, self.take(few), targets[few])
            loss.check_targets(targets, width)
            model = copy.deepcopy(model).eval()
            for batch in loss.batches(targets, batch_size):
                inputs, truth = loss.trim(self.take(batch), targets[batch])
                logits = self._logits(model, inputs)
                shares[batch] = loss.shares(logits, truth.to(device)).cpu().double()
                if loss == ERROR:
                    scores.append(logits.cpu())
                advance(len(batch))
        if scores:
            check_not_probabilities(torch.cat(scores))
        return shares, width

    def _logits(self, model: nn.Module, batch: Tensor) -> Tensor:
        weight = typical_weight(model)
        dtype = weight.dtype if batch.is_floating_point() else batch.dtype
        logits = self.loss.logits(model(batch.to(weight.device, dtype, copy=True)), len(batch))
        return logits.to(torch.promote_types(logits.dtype, torch.float32))


def typical_weight(model: nn.Module) -> Tensor:
    """A tensor with the model's type, on its device."""
    return next((w for w in model.parameters() if w.is_floating_point()), torch.zeros(()))
