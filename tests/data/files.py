"""Small data sets in the formats that users have."""

import gzip
import struct

import numpy as np


def idx_bytes(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def idx_files(count=60, seed=0):
    return {
        "train-images-idx3-ubyte": pixels(count, 4, 5, seed=seed),
        "train-labels-idx1-ubyte": np.arange(count, dtype=np.uint8) % 3,
        "t10k-images-idx3-ubyte": pixels(6, 4, 5, seed=seed + 1),
        "t10k-labels-idx1-ubyte": np.arange(6, dtype=np.uint8) % 3,
    }


def write_idx(folder, arrays, rename=str, zipped=False):
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        content = gzip.compress(idx_bytes(array)) if zipped else idx_bytes(array)
        (folder / rename(name + ".gz" * zipped)).write_bytes(content)
    return folder
