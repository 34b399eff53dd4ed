"""A folder of images, with one subfolder for each class."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from gengap._errors import GengapError
from gengap.data._examples import DataSplits, Examples, hold_out_test_set, scale_pixels

_SUFFIXES = ".avif .bmp .gif .jfif .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp"
_LITTER = {"__macosx", "desktop.ini", "thumbs.db"}
_TRAIN_NAMES = ("train", "training")
_TEST_NAMES = ("test", "testing", "val", "valid", "validation")

log = logging.getLogger(__name__)


def read_image_folder(root: Path, image_size: int | None) -> DataSplits:
    """Read `root/train/CLASS/*` and `root/test/CLASS/*`, or `root/CLASS/*` and hold out a fifth."""
    splits = [_subfolders(folder) for folder in _split_folders(root)]
    classes = sorted(splits[0])
    if unknown := sorted(set(splits[-1]) - set(classes)):
        raise GengapError(
            f"The test images under {root} have classes that the training images lack: "
            f"{', '.join(unknown)}. Give the class folders the same names in both."
        )
    labelled = [
        [(path, classes.index(name)) for name, folder in split.items() for path in _images(folder)]
        for split in splits
    ]
    paths, labels = zip(*(pair for split in labelled for pair in split), strict=True)
    inputs, targets = _stack(paths, image_size), np.array(labels)
    count = len(labelled[0])
    train = Examples.from_arrays(inputs[:count], targets[:count])
    if len(splits) == 1:
        return hold_out_test_set(train, classes)
    return DataSplits(train, Examples.from_arrays(inputs[count:], targets[count:]), tuple(classes))


def _split_folders(root: Path) -> list[Path]:
    folders = {name.lower(): folder for name, folder in _subfolders(root).items()}
    train = [folders[name] for name in _TRAIN_NAMES if name in folders]
    # "train" may also be a class, beside "car" and "plane"; then it holds images itself.
    if not train or any(map(_is_image, train[0].iterdir())):
        return [root]
    return [train[0], *[folders[name] for name in _TEST_NAMES if name in folders][:1]]


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES.split() and not _is_litter(path.name)


def _subfolders(folder: Path) -> dict[str, Path]:
    found = {p.name: p for p in sorted(folder.iterdir()) if p.is_dir() and not _is_litter(p.name)}
    if not found:
        raise GengapError(
            f"{folder} has no class folders. Lay the images out as ROOT/CLASS/image.png, or as "
            "ROOT/train/CLASS/image.png and ROOT/test/CLASS/image.png."
        )
    return found


def _images(folder: Path) -> list[Path]:
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if not path.is_dir() and not any(map(_is_litter, path.parts[len(folder.parts) :]))
    ]
    images = [path for path in files if _is_image(path)]
    if not images:
        raise GengapError(f"{folder} holds no images ({_SUFFIXES}). Fill the folder or remove it.")
    if skipped := [path for path in files if not _is_image(path)]:
        log.warning("Left out %d file(s) of other types, such as %s", len(skipped), skipped[0])
    return images


def _stack(paths: Sequence[Path], image_size: int | None) -> np.ndarray:
    images = [_read_image(path, image_size) for path in paths]
    height, width = images[0].shape[1:]
    inputs = np.empty((len(images), max(map(len, images)), height, width), np.float32)
    for index, (path, image) in enumerate(zip(paths, images, strict=True)):
        if image.shape[1:] != (height, width):
            raise GengapError(
                f"{path} is {image.shape[2]}×{image.shape[1]} pixels, but {paths[0]} is "
                f"{width}×{height}. Set data.image_size=32, say, to resize them all."
            )
        inputs[index] = scale_pixels(image)  # Grey beside colour fills all three channels.
    return inputs


def _read_image(path: Path, image_size: int | None) -> np.ndarray:
    """Unsigned pixels as (C, H, W), with one channel or three."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise GengapError(
            f"{path} is cut short or not an image ({error}). Replace the file or remove it."
        ) from error
    if image.mode == "F":
        raise GengapError(f"{path} has floating-point pixels. Store such images in an .npz file.")
    deep = image.mode.startswith("I")  # 16-bit grey, which converting to "L" would clip
    if image.mode == "P":
        image = image.convert("RGBA")
    image = image.convert("I" if deep else "L" if image.mode in ("1", "L", "LA") else "RGB")
    if image_size is not None:
        image = image.resize((image_size, image_size), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    if deep and not 0 <= pixels.min() <= pixels.max() < 2**16:
        raise GengapError(f"{path} has pixels of over 16 bits. Store such images in an .npz file.")
    return pixels.astype(np.uint16) if deep else pixels
