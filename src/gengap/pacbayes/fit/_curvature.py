"""The top eigenvectors of the empirical Fisher in the subspace."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from gengap.pacbayes.proof import Subspace

_DRAWS = 32
_EXAMPLES_PER_DRAW = 1024
_KEPT_PER_DRAW = 128
_MEMORY = 0.7


def steepest_directions(
    subspace: Subspace,
    examples: tuple[Tensor, Tensor],
    draw: Callable[[], Tensor],
    scales: Tensor,
    loss: Callable[[Tensor, Tensor], Tensor],
    known: Tensor,
) -> tuple[Tensor, Tensor]:
    """Orthonormal directions and their eigenvalues, descending.

    `known` holds the earlier directions, each times its eigenvalue's root. They keep some weight,
    which averages the sampling noise away, and they set the shape of the answer.
    """
    features, targets = examples
    rows = []
    chosen = torch.randperm(len(targets))[: _DRAWS * _EXAMPLES_PER_DRAW]
    batches = subspace.loss.batches(targets[chosen], _EXAMPLES_PER_DRAW)
    for places in batches[:: math.ceil(len(batches) / _DRAWS)]:
        batch = chosen[places]
        x, y = (t.to(subspace.device) for t in subspace.loss.trim(features[batch], targets[batch]))
        v = draw()
        with torch.enable_grad():
            scores = subspace.scores(x, v, scales).detach().requires_grad_()
            (slopes,) = torch.autograd.grad(loss(scores[None], y).sum(), scores)
        # Only the examples near a decision boundary have a gradient worth computing.
        slopes = slopes.reshape(len(batch), -1)
        lengths, kept = slopes.norm(dim=1).topk(min(_KEPT_PER_DRAW, len(batch)))
        if subspace.is_linear:
            rows.append(x[kept] * lengths[:, None])
        else:
            rows.append(_gradients(subspace, x[kept], slopes[kept], v, scales))
    gradients = torch.cat(rows)
    gradients = torch.cat([gradients / (gradients.norm() + 1e-30), _MEMORY * known.T])
    count = known.shape[1]
    _, values, vectors = torch.svd_lowrank(gradients, min(count + 16, *gradients.shape))
    return vectors[:, :count], values[:count].square()


def _gradients(subspace: Subspace, x: Tensor, slopes: Tensor, v: Tensor, scales: Tensor) -> Tensor:
    def linearised_loss(v: Tensor, example: Tensor, slope: Tensor) -> Tensor:
        return subspace.example_scores(example, subspace.weights(v, scales)).flatten() @ slope

    # The fused attention kernels cannot be vectorised, and torch would warn as it loops over them.
    with sdpa_kernel(SDPBackend.MATH):
        return subspace.map_examples(partial(torch.func.grad(linearised_loss), v), x, slopes)
