"""Normalisations: the true Fisher's block for the scale, and for the shift."""

from torch import Tensor
from torch.nn import functional as F

from gengap.fisher.kfac import FactorKey
from gengap.fisher.rules._calls import Call, Site
from gengap.fisher.rules._interceptor import Arguments, Function, Interceptor, LayerRule, Rules


class NormCall(Call):
    """The scale and shift of a normalisation. Each is one dense block of the true Fisher."""

    def __init__(self, site: Site, normalised: Tensor, trailing_dims: int | None) -> None:
        self._trailing_dims = trailing_dims
        self._normalised = self.features_last(normalised)
        super().__init__(site, self._normalised.shape[:-1])

    def factor_shapes(self) -> dict[FactorKey, tuple[int, ...]]:
        size = self._normalised.shape[-1]
        return {self._key(name): (1, size, size) for name in self.site.parameters}

    def features_last(self, gradient: Tensor) -> Tensor:
        if self._trailing_dims is None:
            return gradient.movedim(1, -1)
        return gradient.flatten(-self._trailing_dims)

    def example_gradients(self, gradient: Tensor, axis: int | None) -> dict[FactorKey, Tensor]:
        """Each parameter's gradient for every example along `axis` (`None`: a single example)."""
        shift = self.features_last(gradient)
        terms = {} if self.site.bias is None else {self.site.bias: shift}
        if self.site.weight is not None:
            terms[self.site.weight] = shift * self._normalised
        others = [dim for dim in range(len(self.grid)) if dim != axis]
        return {
            self._key(name): (term.sum(others) if others else term).reshape(-1, term.shape[-1])
            for name, term in terms.items()
        }

    def _key(self, name: str) -> FactorKey:
        return FactorKey("outputs", (name,), self.site.kind)


def _norm(layers: Interceptor, func: Function, given: Arguments) -> Tensor | None:
    site = layers.site("normalisation", given.get("weight"), given.get("bias"))
    if not site.parameters:
        return None
    affine = layers.detach_all(given, "weight", "bias")
    normalised = func(**given | {"input": given["input"].detach()} | dict.fromkeys(affine))
    trailing_dims = len(given["normalized_shape"]) if "normalized_shape" in given else None
    call = NormCall(site, normalised, trailing_dims)
    return layers.tap(func(**given | affine), call)


NORM_RULES: Rules = dict.fromkeys(
    (F.batch_norm, F.instance_norm, F.group_norm, F.layer_norm, F.rms_norm), LayerRule(_norm)
)
