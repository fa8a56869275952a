"""Memory for tables that are read at random."""

from typing import Any

import numpy as np

from bpe_spark.arrays import Array

_CACHE_LINE, _HUGE_PAGE = 64, 1 << 21
_WORTH_A_HUGE_PAGE = 1 << 18


def aligned_zeros(length: int, dtype: Any) -> Array:
    """Zeros from the start of a cache line or, if they are many, of a huge page.

    Huge pages spare a random read its address translation. NumPy asks for them from 4 MiB on.
    """
    size = length * np.dtype(dtype).itemsize
    unit = _HUGE_PAGE if size >= _WORTH_A_HUGE_PAGE else _CACHE_LINE
    memory = np.zeros(size + 2 * unit, np.uint8)
    start = -memory.ctypes.data % unit
    zeros: Array = memory[start : start + size].view(dtype)
    return zeros
