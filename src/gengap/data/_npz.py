"""Arrays in a NumPy archive."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from gengap._errors import GengapError
from gengap.data._examples import DataSplits, Examples, hold_out_test_set, scale_pixels

_INPUT_WORDS = ("x", "images", "inputs", "features", "data")
_LABEL_WORDS = ("y", "labels", "targets", "label", "target")
_LARGEST_SCALE_RATIO = 100
_EXPECTED = "Save it with np.savez as x and y, or as x_train, y_train, x_test and y_test."

_Pair = tuple[np.ndarray, np.ndarray]


def read_npz(path: Path) -> DataSplits:
    pairs = _find_pairs(_read_arrays(path), path)
    inputs = _as_inputs([x for x, _ in pairs], path)
    labels = [_as_labels(y, len(x), path) for x, y in pairs]
    values = np.unique(labels[0])
    if unknown := sorted(set(labels[-1].tolist()) - set(values.tolist())):
        raise GengapError(
            f"The test labels in {path} have classes that the training labels lack: "
            f"{unknown[:10]}. Label both sets in the same way."
        )
    splits = [
        Examples.from_arrays(x, np.searchsorted(values, y))
        for x, y in zip(inputs, labels, strict=True)
    ]
    classes = tuple(str(value) for value in values)
    if len(splits) == 1:
        return hold_out_test_set(splits[0], classes)
    return DataSplits(splits[0], splits[1], classes)


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name.lower(): archive[name] for name in archive.files}
    except (EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise GengapError(f"{path} is cut short or no .npz file ({error}). {_EXPECTED}") from error
    except ValueError as error:
        raise GengapError(
            f"{path} is corrupt or holds Python objects, which are unsafe to load ({error}). "
            "Save plain arrays: inputs.astype('float32'), labels.astype(str)."
        ) from error


def _find_pairs(arrays: dict[str, np.ndarray], path: Path) -> list[_Pair]:
    def find(words: tuple[str, ...], split: str) -> np.ndarray | None:
        joints = ("_", "") if split else ("",)
        names = [j.join(p) for w in words for j in joints for p in ((w, split), (split, w))]
        return next((arrays[name] for name in names if name in arrays), None)

    found = {
        split: (find(_INPUT_WORDS, split), find(_LABEL_WORDS, split))
        for split in ("train", "", "test", "val", "valid")
    }
    whole = {split: (x, y) for split, (x, y) in found.items() if x is not None and y is not None}
    halves = [split for split, (x, y) in found.items() if split and (x is None) != (y is None)]
    if halves or not whole.keys() & {"train", ""}:
        raise GengapError(
            f"{path} holds the arrays {sorted(arrays)}, which do not pair up as inputs and "
            f"labels. {_EXPECTED}"
        )
    train = whole.get("train") or whole[""]
    return [train, *[whole[split] for split in ("test", "val", "valid") if split in whole][:1]]


def _as_inputs(arrays: list[np.ndarray], path: Path) -> list[np.ndarray]:
    for array in arrays:
        if array.dtype.kind not in "buif" or not 2 <= array.ndim <= 4 or not array.size:
            raise GengapError(
                f"The inputs in {path} are {array.dtype} of shape {array.shape}. Save numbers, "
                "with one row or image for each example, and at least one example."
            )
        if not np.isfinite(array).all():
            raise GengapError(f"The inputs in {path} hold NaN or infinity. Remove or fill those.")
    if all(map(_looks_like_bytes, arrays)):
        arrays = [array.astype(np.uint8) for array in arrays]
    scaled = [scale_pixels(array) if _holds_pixels(array) else array for array in arrays]
    # The columns of a plain table may have outliers; pixels do not.
    if len(arrays) == 2 and (arrays[0].ndim > 2 or any(map(_holds_pixels, arrays))):
        _check_scales(scaled[0], scaled[1], path)
    return [_channels_first(array) for array in scaled]


def _check_scales(train: np.ndarray, test: np.ndarray, path: Path) -> None:
    peaks = [max(float(array.max()), -float(array.min())) for array in (train, test)]
    if 0 < min(peaks) <= 1 and max(peaks) > _LARGEST_SCALE_RATIO * min(peaks):
        raise GengapError(
            f"Once bytes are divided by 255, the training inputs in {path} reach {peaks[0]:.3g} "
            f"and the test inputs {peaks[1]:.3g}. Save both with the same type and scale."
        )


def _holds_pixels(array: np.ndarray) -> bool:
    return array.dtype == np.uint8 or (array.dtype == np.uint16 and array.ndim > 2)


def _looks_like_bytes(array: np.ndarray) -> bool:
    """Images that were cast from uint8 without being scaled."""
    in_range = array.ndim > 2 and array.min() >= 0 and 1 < array.max() <= 255
    return bool(in_range and (array == array.astype(np.uint8)).all())


def _channels_first(array: np.ndarray) -> np.ndarray:
    if array.ndim == 3:
        return array[:, None]
    if array.ndim == 4 and array.shape[3] < array.shape[1]:
        return array.transpose(0, 3, 1, 2)
    return array


def _as_labels(labels: np.ndarray, count: int, path: Path) -> np.ndarray:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise GengapError(
            f"{path} holds {count} inputs but labels of shape {labels.shape}. "
            "Save one class for each example, as a number, a name or a one-hot row."
        )
    if labels.dtype.kind in "SU":
        return np.strings.decode(labels, errors="replace") if labels.dtype.kind == "S" else labels
    if not np.isfinite(labels).all() or (labels != labels.astype(np.int64)).any():
        raise GengapError(
            f"The labels in {path} are not all whole numbers. Runs classify: save classes."
        )
    return labels.astype(np.int64)
