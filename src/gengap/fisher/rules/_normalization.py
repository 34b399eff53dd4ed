"""Normalisations: the true Fisher's block for the scale, and for the shift."""

from torch import Tensor
from torch.nn import functional as F

from gengap.fisher.rules._calls import Site
from gengap.fisher.rules._general import ExampleBlock, ExampleCall
from gengap.fisher.rules._interceptor import Arguments, Function, Interceptor, LayerRule, Rules
from gengap.fisher.rules._repeated_passes import constant_batch_norm


class NormCall(ExampleCall):
    """The scale and shift of a normalisation. Each is one dense block of the true Fisher."""

    def __init__(self, site: Site, normalised: Tensor, trailing_dims: int | None) -> None:
        self._trailing_dims = trailing_dims
        self._normalised = self.features_last(normalised)
        *grid, size = self._normalised.shape
        blocks = [ExampleBlock(name, site.kind, size) for name in site.parameters]
        super().__init__(site, grid, blocks)

    def features_last(self, gradient: Tensor) -> Tensor:
        if self._trailing_dims is None:
            return gradient.movedim(1, -1)
        return gradient.flatten(-self._trailing_dims)

    def example_gradients(self, gradient: Tensor, axis: int | None) -> dict[ExampleBlock, Tensor]:
        shift = self.features_last(gradient)
        others = [dim for dim in range(len(self.grid)) if dim != axis]
        gradients = {}
        for block in self.blocks:
            term = shift * self._normalised if block.parameter == self.site.weight else shift
            gradients[block] = (term.sum(others) if others else term).reshape(-1, block.rows)
        return gradients


def _norm(layers: Interceptor, func: Function, given: Arguments) -> Tensor | None:
    site = Site("normalisation", layers.name(given.get("weight")), layers.name(given.get("bias")))
    affine = layers.detach_all(given, "weight", "bias")
    output = constant_batch_norm(given | affine) if func is F.batch_norm else None
    if not site.parameters:
        return output
    normalised = func(**given | {"input": given["input"].detach()} | dict.fromkeys(affine))
    trailing_dims = len(given["normalized_shape"]) if "normalized_shape" in given else None
    call = NormCall(site, normalised, trailing_dims)
    return layers.tap(func(**given | affine) if output is None else output, call)


NORM_RULES: Rules = dict.fromkeys(
    (F.batch_norm, F.instance_norm, F.group_norm, F.layer_norm, F.rms_norm), LayerRule(_norm)
)
