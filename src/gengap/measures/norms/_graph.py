"""A network as the norms see it: affine layers, and the steps that lead from one to the next."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor


def exact(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.float64)


@dataclass(frozen=True, eq=False)
class Layer:
    """The affine map `apply(x, weight, bias)` on inputs of `input_shape`, in float64."""

    apply: Callable[[Tensor, Tensor, Tensor | None], Tensor]
    weight: Tensor
    bias: Tensor | None
    input_shape: tuple[int, ...]

    def paths(self, incoming: Tensor) -> Tensor:
        return self.apply(incoming, self.weight**2, None if self.bias is None else self.bias**2)

    @cached_property
    def frobenius_norm(self) -> float:
        return self.weight.norm().item()

    @cached_property
    def spectral_norm(self) -> float:
        """By Lanczos on WᵀW, which never forms a convolution's matrix."""
        size = math.prod(self.input_shape)

        def linear(inputs: Tensor) -> Tensor:
            return self.apply(inputs, self.weight, None)

        def gram(vector: np.ndarray) -> np.ndarray:
            inputs = torch.tensor(vector).reshape(self.input_shape)
            output, transpose = torch.func.vjp(linear, inputs)[:2]
            return transpose(output)[0].flatten().numpy()

        start = np.random.default_rng(0).standard_normal(size)
        if size == 1 or not gram(start).any():
            return math.sqrt(gram(np.ones(size))[0])
        operator = LinearOperator((size, size), gram, dtype=np.float64)
        return math.sqrt(eigsh(operator, k=1, v0=start, tol=1e-10, return_eigenvectors=False)[0])


@dataclass(frozen=True, eq=False)
class Step:
    """How one tensor of a forward pass comes from others.

    Attributes:
        paths: Takes, for each source, Σ ∏ w² over the paths to each of its entries, and gives the
            same for this tensor. It raises `GengapError` if paths mean nothing here.
        gain: Takes each source's product of norms and gives this tensor's, before any `layer`.
        is_learnt: Whether a layer lies on any path to here.
    """

    name: str
    sources: tuple["Step", ...]
    paths: Callable[..., Tensor]
    gain: Callable[..., float] = math.hypot
    layer: Layer | None = None
    is_learnt: bool = False
    shape: tuple[int, ...] = ()


def ancestors(steps: Sequence[Step], output: Step) -> list[Step]:
    """Those of `steps` that `output` depends on, in their order."""
    needed = {output}
    for step in reversed(steps):
        if step in needed:
            needed.update(step.sources)
    return [step for step in steps if step in needed]


def propagate(steps: Sequence[Step], rule: Callable[[Step, list[Any]], Any]) -> Any:
    """The last step's value, where `rule` gives each step's value from those of its sources."""
    values: dict[Step, Any] = {}
    for step in steps:
        values[step] = rule(step, [values[source] for source in step.sources])
    return values[steps[-1]]
