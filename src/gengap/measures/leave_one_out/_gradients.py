"""Each example's gradient, shortened by a random projection that keeps inner products."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from gengap._batches import Batch
from gengap._seeds import derive_seed
from gengap.fisher.backends.native import BlockGradients
from gengap.fisher.outputs import model_root, residual_root
from gengap.measures._evaluation import Evaluation

_VALUES_PER_SLICE = 2**22


@dataclass(frozen=True)
class Gradients:
    """Example i's loss has the gradient `residuals[i]` · uᵢ in its outputs, for a unit vector uᵢ.

    Attributes:
        rows: The gradients of the outputs along uᵢ in the parameters, projected.
        residuals: The lengths of the loss's gradients in the outputs.
        curvatures: The traces of the outputs' Fishers.
        changes: How far training has moved the outputs along uᵢ, to first order.
    """

    rows: Tensor
    residuals: Tensor
    curvatures: Tensor
    changes: Tensor

    @classmethod
    def joined(cls, parts: Sequence["Gradients"]) -> "Gradients":
        return cls(*(torch.cat([getattr(part, x.name) for part in parts]) for x in fields(cls)))


class Sketcher:
    """Takes the `Gradients` of batches, with at most `size` numbers in a row.

    A longer gradient gets random signs and is folded onto itself, which is a count sketch.

    Args:
        evaluation: The network and its likelihood.
        movement: How training has changed the parameters, as one vector.
        size: The longest row.
    """

    def __init__(self, evaluation: Evaluation, movement: Tensor, size: int) -> None:
        self._evaluation, self._movement = evaluation, movement
        self.size = min(size, len(movement))
        seed = derive_seed(evaluation.measurement.options.seed, "leave one out")
        bits = torch.randint(2, movement.shape, generator=torch.Generator().manual_seed(seed))
        self._signs = (2 * bits - 1).to(movement)
        self._sizes = {name: x.numel() for name, x in evaluation.network.parameters.items()}

    def _project(self, vectors: Tensor) -> Tensor:
        """The short form of vectors of the parameters."""
        signed, whole = vectors * self._signs, len(self._signs) // self.size * self.size
        folded = signed[..., :whole].unflatten(-1, (-1, self.size)).sum(-2)
        folded[..., : len(self._signs) - whole] += signed[..., whole:]
        return folded

    def __call__(self, batch: Batch) -> Gradients:
        _, gradient, directions, curvatures = at_outputs(self._evaluation, batch)
        residuals = gradient.reshape(batch.size, -1).norm(dim=1)
        measurement, rows, changes = self._evaluation.measurement, [], []
        for count, blocks in measurement.gradient_backend.along(batch, directions):
            for whole in self._joined(blocks, count):
                changes.append(whole @ self._movement)
                rows.append(self._project(whole))
        measurement.advance(batch.size)
        columns = torch.cat(rows), residuals, curvatures, torch.cat(changes).double()
        return Gradients(*(column.cpu() for column in columns))

    def _joined(self, blocks: BlockGradients, count: int) -> Iterator[Tensor]:
        """The gradients of `count` examples in all parameters, a few rows at a time."""
        step = max(1, _VALUES_PER_SLICE // len(self._signs))
        for first in range(0, count, step):
            whole = self._signs.new_zeros(min(step, count - first), len(self._signs))
            places = dict(zip(self._sizes, whole.split([*self._sizes.values()], 1), strict=True))
            for (name, part), gradients in blocks.items():
                # A query, key or value is a part of one packed parameter, or has one of its own.
                start = part * gradients.size % self._sizes[name]
                matrices = gradients[first : first + step].matrices()
                places[name][:, start : start + gradients.size] = matrices.flatten(1)
            yield whole


def at_outputs(evaluation: Evaluation, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """What the loss does at the model's output.

    Returns:
        That output in float64; the loss's gradient in it; each example's unit vector along that,
        arranged as the Fisher reads the logits; and each example's trace of the outputs' Fisher.
    """
    with torch.no_grad():
        output = evaluation.network(batch).double()
    outputs, kind = (
        evaluation.likelihood.read(output.requires_grad_(), batch),
        evaluation.likelihood.kind,
    )
    residuals = residual_root(outputs, kind).all_vectors * outputs.measured[..., None]
    (gradient,) = torch.autograd.grad(outputs.logits, output, residuals)
    traces = (model_root(outputs, kind).weights.sum(2) * outputs.measured).sum(1)
    # An example that is fitted exactly has no gradient, and still belongs in the Fisher.
    has_gradient = residuals.flatten(1).any(1)[:, None, None]
    directions = residuals.where(has_gradient, outputs.measured[..., None].to(residuals))
    directions /= directions.flatten(1).norm(dim=1)[:, None, None]
    return output.detach(), gradient, directions.nan_to_num(0, 0, 0), traces
