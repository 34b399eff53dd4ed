"""Keeping freed memory for the next batch.

glibc returns each batch's large tensors to the kernel, and the next batch faults them in again.
Its thresholds hold for the whole process and cannot be read back to be restored, so only the
commands change them, and the library never does.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # The numbers of these options in malloc.h.
_KEPT_BYTES = 2**30


def keep_freed_memory() -> None:
    """Have malloc keep up to a gigabyte of freed memory, for the rest of this process."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
        libc.mallopt(_MMAP_THRESHOLD, _KEPT_BYTES)
        libc.malloc_trim(0)
