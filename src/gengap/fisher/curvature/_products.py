"""Products of the whole Fisher with vectors. Each takes one pass over the data."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from gengap._batches import Batch
from gengap._errors import GengapError
from gengap.fisher._measurement import Measurement
from gengap.fisher.outputs import output_fisher

# A graph holds the activations, their gradients, and the graph of those gradients.
_COPIES_OF_ACTIVATIONS = 3
# Picking examples takes a forward pass, which leaving out this share of them does not repay.
_FEW_TO_LEAVE_OUT = 0.25
_NO_SECOND_DERIVATIVE = (
    'curvature="full" differentiates the backward pass of this model, which one of its operations '
    'does not allow. Use curvature="ekfac" for an upper limit, or fewer examples.'
)


class WeighedExamples:
    """The examples that `read` yields on all ranks, with the traces of their output Fishers."""

    def __init__(self, measurement: Measurement, read: Callable[[], Iterable[Batch]]) -> None:
        self._measurement, self._read = measurement, read

        def weigh() -> list[Tensor]:
            return list(map(measurement.weigh, measurement.prepared(read())))

        weights = [part for ours in measurement.ranks.gather(weigh) for part in ours]
        self._ascending = torch.cat(weights).sort().values if weights else torch.zeros(0)

    def __len__(self) -> int:
        return len(self._ascending)

    def without_lightest(self, share: float) -> tuple[Callable[[], Iterable[Batch]], float]:
        """Leave out as many as together hold at most this `share` of the weight.

        Returns:
            A function that yields this rank's other examples, and the share that is left out.
        """
        measurement, shares = self._measurement, self._ascending.cumsum(0) / self._ascending.sum()
        count = int((shares[:-1] <= share).sum())
        if count <= _FEW_TO_LEAVE_OUT * len(self):
            return lambda: measurement.prepared(self._read()), 0.0
        limit = self._ascending[count - 1 : count + 1].mean()

        def pick(weights: Tensor) -> Tensor:
            return (weights >= limit).nonzero()[:, 0]

        left_out = float(shares[count - 1])
        return lambda: measurement.picked(measurement.prepared(self._read()), pick), left_out


class FisherProducts:
    """The mean of JᵀHJ over the `examples`, as an operator.

    J is the Jacobian of an example's outputs in the parameters `names`, and H the Fisher of those
    outputs. The batches' autograd graphs are kept if they fit in half of the memory limit.

    Args:
        share: The lightest examples count as zero, up to this share of the weight. In a network
            that fits its data, those are most of them.

    Attributes:
        left_out: The share that they really hold.
    """

    def __init__(
        self,
        measurement: Measurement,
        names: Sequence[str],
        examples: WeighedExamples,
        share: float,
    ) -> None:
        self._measurement, self._num_examples = measurement, len(examples)
        self._read, self.left_out = examples.without_lightest(share)
        self._parameters = [measurement.network.parameters[name] for name in names]
        self._kept: list[_Graph] | None = []
        self.examples_per_product = sum(measurement.ranks.gather(self._prepare))

    def __call__(self, vectors: Sequence[Tensor]) -> Tensor:
        """The products with each of the `vectors`, as the rows of a matrix."""
        sizes = [parameter.numel() for parameter in self._parameters]
        total = vectors[0].new_zeros(len(vectors), sum(sizes))

        def add_ours() -> None:
            for graph in self._graphs() if self._kept is None else self._kept:
                for vector, row in zip(vectors, total, strict=True):
                    products = graph.product(vector.split(sizes))
                    for part, product in zip(row.split(sizes), products, strict=True):
                        if product is not None:
                            part += product.to_dense().flatten()

        self._measurement.ranks.gather(add_ours)
        return self._measurement.ranks.sum_in_place(total) / max(1, self._num_examples)

    def _prepare(self) -> int:
        """Count this rank's examples, and keep their graphs while they fit."""
        count, room = 0, self._measurement.options.memory_limit_gb * 1e9 / 2
        for batch in self._read():
            assert self._measurement.dry_run is not None
            room -= _COPIES_OF_ACTIVATIONS * self._measurement.dry_run.bytes_for(batch)
            if self._kept is not None:
                graph = _Graph(self._measurement, self._parameters, batch)
                if not count:
                    graph.check()
                self._kept = [*self._kept, graph] if room >= 0 else None
            count += batch.size
        return count

    def _graphs(self) -> Iterator["_Graph"]:
        for batch in self._read():
            yield _Graph(self._measurement, self._parameters, batch)


class _Graph:
    """One batch's J and H. Jᵀu is linear in u, so its derivative in u gives products with J."""

    def __init__(self, measurement: Measurement, parameters: list[Tensor], batch: Batch) -> None:
        assert measurement.dry_run is not None
        likelihood = measurement.dry_run.likelihood
        # The fused attention kernels have no second derivative.
        with sdpa_kernel(SDPBackend.MATH):
            outputs = likelihood.read(measurement.network(batch), batch)
        self._logits, self._parameters = outputs.logits, parameters
        self._weigh = output_fisher(outputs, likelihood.kind, measurement.options.fisher)
        self._u = torch.zeros_like(self._logits, requires_grad=True)
        self._pulled = self._pull_back(self._u, create_graph=True)

    def product(self, parts: Sequence[Tensor]) -> Sequence[Tensor | None]:
        return self._pull_back(self._weigh(self._push_forward(parts)))

    def check(self) -> None:
        """Refuse a backward pass that hides from autograd, for which ⟨Jv, u⟩ is not ⟨v, Jᵀu⟩."""
        u = torch.randn(self._u.shape, generator=torch.Generator().manual_seed(0)).to(self._u)
        pulled = zip(self._pull_back(u), self._parameters, strict=True)
        v = [torch.zeros_like(p) if x is None else x.to_dense() for x, p in pulled]
        expected = sum(float(part.double().square().sum()) for part in v)
        if abs(float((self._push_forward(v).double() * u).sum()) - expected) > 1e-3 * expected:
            raise GengapError(_NO_SECOND_DERIVATIVE)

    def _pull_back(self, vectors: Tensor, create_graph: bool = False) -> Sequence[Tensor | None]:
        if not self._logits.requires_grad:
            return [None] * len(self._parameters)
        return torch.autograd.grad(
            self._logits, self._parameters, vectors, True, create_graph, allow_unused=True
        )

    def _push_forward(self, parts: Sequence[Tensor]) -> Tensor:
        pairs = zip(self._pulled, parts, strict=True)
        used = [(x, part.view_as(x)) for x, part in pairs if x is not None and x.requires_grad]
        if not used:
            return torch.zeros_like(self._u)
        pulled, vectors = zip(*used, strict=True)
        try:
            return torch.autograd.grad(pulled, self._u, vectors, True, materialize_grads=True)[0]
        except (NotImplementedError, RuntimeError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise GengapError(f"{_NO_SECOND_DERIVATIVE} torch says: {error}") from error
