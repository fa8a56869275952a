"""Allocate the memory that kernels work in, since they cannot allocate it themselves."""

from typing import Any, NamedTuple

import numpy as np

from bpe_spark.arrays import I32, I64, PADDING, U8, Array
from bpe_spark.kernels.jit import inline

_CACHE_LINE, _HUGE_PAGE = 64, 1 << 21
_WORTH_A_HUGE_PAGE = 1 << 18

LANES = 4  # the priorities that are read at once


def aligned_zeros(length: int, dtype: Any) -> Array:
    """Allocate zeros that start at a cache line or, if they are many, at a huge page.

    Huge pages spare a random read its address translation. NumPy asks for them from 4 MiB on.
    """
    size = length * np.dtype(dtype).itemsize
    unit = _HUGE_PAGE if size >= _WORTH_A_HUGE_PAGE else _CACHE_LINE
    memory = np.zeros(size + 2 * unit, np.uint8)
    start = -memory.ctypes.data % unit
    zeros: Array = memory[start : start + size].view(dtype)
    return zeros


class Workspace(NamedTuple):
    """Scratch arrays in which one word is cut into tokens."""

    symbols: I32
    queue: I64  # a tree of priorities, and at the far end those that dropout holds back
    before: I32
    after: I32
    text: U8


def workspace_for(length: int) -> Workspace:
    """Allocate a workspace for a word of up to `length` bytes, and its start or end mark."""
    size = length + 2 + LANES
    symbols, before, after = np.empty((3, size), np.int32)
    text = np.empty(size + PADDING, np.uint8)
    return Workspace(symbols, np.empty(3 * size, np.int64), before, after, text)


@inline
def fits(space: Workspace, length: int) -> bool:
    return length + 2 + LANES <= len(space.symbols)
