"""Random changes to the inputs, for training alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from gengap._errors import GengapError
from gengap._seeds import derive_seed
from gengap.data._examples import Examples
from gengap.data._randomness import borrowed_streams, seed_streams
from gengap.data._sources import Prepared, Source

Transform = Callable[[torch.Tensor], torch.Tensor]
AUGMENTATIONS = ("flip", "crop", "crop_flip", "trivial_augment")


def transforms_for(steps: Sequence[str | Transform], examples: Examples) -> list[Transform]:
    if any("Normalize" in repr(step) for step in steps):
        raise GengapError(
            "data.augment: Normalize would change the training inputs, and not those that are "
            "measured. Set data.mean and data.std instead."
        )
    return [_named(step, examples) if isinstance(step, str) else step for step in steps]


def _named(name: str, examples: Examples) -> Transform:
    """`crop` is CIFAR's usual one: pad by an eighth of the side, and cut the old size out."""
    from torchvision.transforms import v2

    shape = examples.input_shape
    if name not in AUGMENTATIONS:
        raise GengapError(f"There is no augmentation {name!r}. Choose from {AUGMENTATIONS}.")
    if len(shape) != 3:
        raise GengapError(
            f"data.augment={name} is for images, but the inputs have shape {shape}. "
            "Set data.augment=none."
        )
    if name == "trivial_augment":
        if examples.summary.lowest < 0 or examples.summary.highest > 1:
            raise GengapError(
                "trivial_augment needs pixels from 0 to 1. Store them so, and normalise them with "
                "data.mean and data.std."
            )
        return v2.TrivialAugmentWide()
    crop = v2.RandomCrop(shape[1:], padding=max(1, min(shape[1:]) // 8))
    flip = v2.RandomHorizontalFlip()
    return {"flip": flip, "crop": crop, "crop_flip": v2.Compose([crop, flip])}[name]


@dataclass(frozen=True, eq=False)
class Augmented:
    """Reads training inputs with `transforms` applied to each, before the crop and normalisation.

    An example's draw depends on `seed` and its index alone: not on the batch size, the ranks, the
    workers or where a run was resumed.
    """

    source: Source
    transforms: Sequence[Transform]
    seed: int

    def read(self, indices: torch.Tensor) -> torch.Tensor:
        if not len(indices):
            return self.source.read(indices)
        with borrowed_streams():
            return torch.stack([self._one(index) for index in indices.tolist()])

    def _one(self, index: int) -> torch.Tensor:
        source = self.source
        seed_streams(derive_seed(self.seed, index))
        drawn = (source.raw if isinstance(source, Prepared) else source).draw(index)
        for transform in self.transforms:
            drawn = _apply(transform, drawn)
        drawn = source.prepare(drawn) if isinstance(source, Prepared) else drawn
        if drawn.shape != source.shape:
            raise GengapError(
                f"Augmentation gives inputs of shape {tuple(drawn.shape)}, but those that are "
                f"measured have {source.shape}. Let the transforms keep the shape, or set "
                "data.crop to their size."
            )
        return drawn


def _apply(transform: Transform, given: torch.Tensor) -> torch.Tensor:
    name = getattr(transform, "__name__", type(transform).__name__)
    remedy = f"A transform gets one {given.dtype} tensor of shape {tuple(given.shape)}"
    try:
        result = transform(given)
    except Exception as error:
        raise GengapError(
            f"data.augment: {name} failed with {type(error).__name__}: {error}. {remedy}."
        ) from error
    if not isinstance(result, torch.Tensor) or result.dtype != given.dtype:
        kind = result.dtype if isinstance(result, torch.Tensor) else type(result).__name__
        raise GengapError(f"data.augment: {name} returns {kind}. {remedy}, and returns the like.")
    return result.as_subclass(torch.Tensor)
