"""MNIST's file format."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from gengap._errors import GengapError
from gengap._memory import require_memory
from gengap.data._examples import DataSplits, Examples
from gengap.data.readers._labels import number_classes

_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_UNSIGNED_BYTES = b"\x00\x00\x08"
_REMEDY = "Replace the file with a whole copy; gengap-data fetches the standard data sets."


def find_idx_files(folder: Path) -> dict[str, Path]:
    """Those of the four files that lie in `folder`, however their names are spelt."""
    if not folder.is_dir():
        return {}
    # Browsers and unpackers turn "-idx3" into ".idx3". Sorted backwards, a plain file wins over
    # its .gz twin.
    paths = {
        re.sub(r"[._]", "-", path.name.lower().removesuffix(".gz")): path
        for path in sorted(folder.iterdir(), reverse=True)
        if path.is_file()
    }
    return {name: paths[name] for name in _FILES if name in paths}


def read_idx_folder(folder: Path) -> DataSplits:
    files = find_idx_files(folder)
    if missing := [name for name in _FILES if name not in files]:
        raise GengapError(
            f"{folder} lacks {', '.join(missing)} (gzipped or not). "
            "Put all four IDX files there, or point data.root at a folder that has them."
        )
    train_images, train_labels, test_images, test_labels = files.values()
    train, test = _read_pair(train_images, train_labels), _read_pair(test_images, test_labels)
    targets, classes = number_classes([train[1], test[1]], str(folder))
    return DataSplits(
        Examples.from_bytes(train[0], targets[0], pixels=True),
        Examples.from_bytes(test[0], targets[1], pixels=True),
        classes,
        test_images.name,
    )


def _read_pair(images_path: Path, labels_path: Path) -> tuple[np.ndarray, np.ndarray]:
    images, labels = _read_array(images_path, dimensions=3), _read_array(labels_path, dimensions=1)
    if len(images) != len(labels):
        raise GengapError(
            f"{images_path} holds {len(images)} images, but {labels_path.name} holds "
            f"{len(labels)} labels. Take both files from the same data set."
        )
    return images[:, None], labels


def _read_array(path: Path, dimensions: int) -> np.ndarray:
    require_memory(2 * path.stat().st_size, f"Reading {path}", "Serve it with data=custom.")
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.decompress(content)
        except (EOFError, OSError, zlib.error) as error:
            raise GengapError(f"{path} is cut short or corrupt ({error}). {_REMEDY}") from error
    header = 4 + 4 * dimensions
    if content[:4] != _UNSIGNED_BYTES + bytes([dimensions]) or len(content) < header:
        raise GengapError(f"{path} is not an IDX file of bytes with {dimensions} axes. {_REMEDY}")
    shape = np.frombuffer(content, ">u4", dimensions, offset=4).tolist()
    if len(content) - header != math.prod(shape):
        raise GengapError(
            f"{path} is cut short or corrupt: its header promises {math.prod(shape):,} bytes "
            f"and {len(content) - header:,} follow. {_REMEDY}"
        )
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)
