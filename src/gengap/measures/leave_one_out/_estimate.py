"""The approximate leave-one-out error of a trained network, and each example's part in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gengap._batches import Batch
from gengap._errors import GengapError
from gengap._memory import require_memory
from gengap.fisher import check_count
from gengap.measures._evaluation import Evaluation
from gengap.measures.leave_one_out._gradients import Gradients, Sketcher, at_outputs
from gengap.measures.leave_one_out._newton_step import NewtonStep, SketchTooSmallError
from gengap.measures.norms import start_weights
from gengap.tasks import Task

# A prime, so that the weights of one input do not all fold onto the same few places.
_SKETCH_SIZE = 4093
# Each further doubling would take eight times as long, which nobody should get unasked.
_GROWTHS = (1, 2, 4)
# The rows as they are gathered, joined, weighted and rotated, in float32.
_BYTES_PER_ENTRY = 16
# These options give each parameter its own gradient, and set no memory aside for K-FAC's factors.
_FOR_GRADIENTS = {"backend": "native", "dense": False, "curvature": "ekfac", "diagonal_above": 1}


@dataclass(frozen=True)
class LeaveOneOut:
    """The result of `leave_each_out`.

    The arrays follow the order of the data, rank after rank, without examples that are all padding.

    Attributes:
        error: The estimate of the task's first test metric: the error of a classifier, or the mean
            absolute error of a regression.
        metrics: The estimates of all the task's metrics, by name.
        errors: Each example's first metric, had it been left out of training.
        losses: Each example's loss, had it been left out: the cross-entropy, or half the squared
            error. The highest point to wrong labels.
        training_losses: Each example's present loss. One far below its `losses` is memorised.
        precision: The δ that was given, or estimated.
        effective_parameters: Σ λ/(λ + δ), over the eigenvalues λ of the summed Fisher.
    """

    error: float
    metrics: dict[str, float]
    errors: np.ndarray = field(repr=False)
    losses: np.ndarray = field(repr=False)
    training_losses: np.ndarray = field(repr=False)
    precision: float
    effective_parameters: float


def leave_one_out_error(
    model: nn.Module, data: Any, start: Mapping[str, Tensor] | None = None, **options: Any
) -> float:
    """Estimate the test error from the training set alone.

    Args:
        model: As for `leave_each_out`, like all other arguments.

    Returns:
        The `error` of `leave_each_out`.

    Raises:
        GengapError: As `leave_each_out` does.
    """
    return leave_each_out(model, data, start, **options).error


def leave_each_out(
    model: nn.Module,
    data: Any,
    start: Mapping[str, Tensor] | None = None,
    *,
    precision: float | None = None,
    sketch_size: int = _SKETCH_SIZE,
    task: Task | None = None,
    **options: Any,
) -> LeaveOneOut:
    """Score each training example as if the network had been trained without it.

    One Newton step removes the example (Rad and Maleki, 2020). Its outputs z then move to
    z + g · xᵀ(F′ + δ)⁻¹x, where g is the loss's gradient in z, x the gradient in the parameters of
    z's part along g, and F′ the summed Fisher of the other examples. That is exact for ridge
    regression. For a network it is an estimate, and no bound.

    Args:
        model: The trained network.
        data: The whole training set, as for `compute_measures`, like `task` and `options`. It is
            held in memory.
        start: The `state_dict` from before training. Frozen parameters may be missing.
        precision: δ, if training reached the minimum of the summed loss plus δ‖θ‖²/2. A squared
            error counts half. Default: the δ with which a fit from `start` is as good as this one.
        sketch_size: Longer gradients are projected to this many random directions, or to two or
            four times as many if the network's effective parameters fill over 60% of them.

    Returns:
        The estimated metrics, and each example's error and loss.

    Raises:
        GengapError: Without `start` or `precision`, if the sketch is too small or does not fit in
            memory, and for what `gengap.fisher_spectrum` cannot read.
    """
    check_count("sketch_size", sketch_size, least=1)
    if precision is None and start is None:
        raise GengapError("Pass `start`, the weights from before training, or else `precision`.")
    if precision is not None and not 0 <= precision < np.inf:
        raise GengapError(f"precision={precision}. Use a finite number, 0 or more.")
    with Evaluation.of(model, data, task, **options | _FOR_GRADIENTS) as evaluation:
        measurement, names = evaluation.measurement, [m.name for m in evaluation.task.metrics]
        movement = _movement(model, evaluation.network.parameters, start)
        batches: list[Batch] = []

        def read() -> list[int]:
            batches.extend(batch.copy() for batch in evaluation.batches())
            return [sum(batch.size for batch in batches)]

        counts = evaluation.of_all_ranks(read)
        for growth in _GROWTHS:
            sketch = Sketcher(evaluation, movement, growth * sketch_size)
            require_memory(
                sum(counts) * sketch.size * _BYTES_PER_ENTRY,
                f"Leaving out each of {sum(counts):,} examples, in {sketch.size:,} directions,",
                "Choose fewer `layers`, or hold out some examples instead.",
            )
            measurement.show_progress("Leave one out", counts[0])
            if solved := _solve(evaluation, sketch, batches, precision):
                break
        else:
            raise GengapError(
                f"The network has too many effective parameters for {sketch.size:,} directions. "
                "Call leave_each_out with a larger `sketch_size`, whose time grows with its cube."
            )
        distances, delta, effective = solved
        ours = distances.split(counts)[measurement.ranks.rank]
        pairs = zip(batches, ours.split([batch.size for batch in batches] or 1), strict=False)
        scores = evaluation.of_all_ranks(lambda: [_left_out(evaluation, *x) for x in pairs])
    losses, training_losses, predictions, *sums = torch.cat(scores).numpy().T
    metrics = {
        name: float(x.sum() / predictions.sum()) for name, x in zip(names, sums, strict=True)
    }
    errors = sums[0] / predictions
    return LeaveOneOut(
        metrics[names[0]], metrics, errors, losses, training_losses, delta, effective
    )


def _solve(
    evaluation: Evaluation, sketch: Sketcher, batches: list[Batch], precision: float | None
) -> tuple[Tensor, float, float] | None:
    """The distances, δ and the effective parameters; None if they need a larger sketch."""
    gradients = Gradients.joined(evaluation.of_all_ranks(lambda: list(map(sketch, batches))))

    def solve() -> tuple[Tensor, float, float] | None:
        step = NewtonStep(gradients, evaluation.network.num_parameters)
        try:
            ridge = step.implied_ridge() if precision is None else step.ridge_for(precision)
        except SketchTooSmallError:
            return None
        return step.distances(ridge), step.precision(ridge), step.effective_parameters(ridge)

    return evaluation.measurement.ranks.on_first(solve)


def _movement(
    model: nn.Module, theta: Mapping[str, Tensor], start: Mapping[str, Tensor] | None
) -> Tensor:
    """θ as one vector, less what weight decay has left of each tensor's start."""
    parts = [weight.detach().flatten() for weight in theta.values()]
    if start is not None:
        for index, before in enumerate(start_weights(model, start, theta).values()):
            before = before.detach().flatten().to(now := parts[index])
            parts[index] = (
                now - (now @ before / (before @ before)).nan_to_num(0).clamp(0, 1) * before
            )
    return torch.cat(parts)


def _left_out(evaluation: Evaluation, batch: Batch, distances: Tensor) -> Tensor:
    """The `_scores` of `batch`, once each example's outputs have moved by its distance."""
    output, gradient, *_ = at_outputs(evaluation, batch)
    moves = gradient.reshape(batch.size, -1) * distances.to(gradient.device)[:, None]
    return _scores(evaluation, batch, output + moves.view(output.shape), output)


def _scores(evaluation: Evaluation, batch: Batch, moved: Tensor, output: Tensor) -> Tensor:
    """For each example, its two losses, its number of predictions, and each metric's sum."""
    values = evaluation.task.evaluate(*evaluation.predictions(moved, batch))
    metrics = [values[metric.name] for metric in evaluation.task.metrics]
    losses = [evaluation.losses(x, batch)[0] for x in (moved, output)]
    columns = [*losses, torch.ones_like(metrics[0]), *metrics]
    if batch.size == 1 or all(len(column) == batch.size for column in columns):
        return torch.stack([x.reshape(batch.size, -1).sum(1).cpu().double() for x in columns], 1)
    # The values belong to tokens or labels, so each example is scored alone.
    pairs = enumerate(zip(moved.chunk(batch.size), output.chunk(batch.size), strict=True))
    return torch.cat([_scores(evaluation, batch[i : i + 1], *pair) for i, pair in pairs])
