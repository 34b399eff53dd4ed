"""CIFAR-10's pickled batches, as torchvision keeps them."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from gengap._errors import GengapError
from gengap.data._examples import DataSplits, Examples, scale_pixels

TRAIN_BATCHES = tuple(f"data_batch_{number}" for number in range(1, 6))
_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"


class _ArrayUnpickler(pickle.Unpickler):
    """Builds arrays and nothing else, so that a data file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in {
            ("_codecs", "encode"),
            ("numpy", "dtype"),
            ("numpy", "ndarray"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.numeric", "_frombuffer"),
        }:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return super().find_class(module, name)


def read_cifar_folder(folder: Path) -> DataSplits:
    return DataSplits(
        _read_batches([folder / name for name in TRAIN_BATCHES]),
        _read_batches([folder / "test_batch"]),
        tuple(_CLASSES.split()),
    )


def _read_batches(paths: list[Path]) -> Examples:
    images, labels = zip(*map(_read_batch, paths), strict=True)
    return Examples.from_arrays(scale_pixels(np.concatenate(images)), np.concatenate(labels))


def _read_batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with path.open("rb") as file:
            batch = _ArrayUnpickler(file, encoding="latin1").load()
        labels = np.asarray(batch["labels"])
        if batch["data"].dtype != np.uint8 or not np.isin(labels, range(10)).all():
            raise ValueError("its pixels or labels are out of range")
        return batch["data"].reshape(len(labels), 3, 32, 32), labels
    except Exception as error:  # Unpickling damaged bytes can raise anything.
        raise GengapError(
            f"{path} is missing, cut short or not a CIFAR-10 batch ({error}). "
            "Run `gengap-data cifar10` to fetch it again."
        ) from error
