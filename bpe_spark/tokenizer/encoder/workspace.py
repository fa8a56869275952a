"""The memory in which one word is cut into tokens."""

from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I32, I64, PADDING, U8
from bpe_spark.kernels.jit import inline

LANES = 4  # the priorities that are read at once


class Workspace(NamedTuple):
    symbols: I32
    queue: I64  # a tree of priorities, and at the far end those that dropout holds back
    before: I32
    after: I32
    text: U8


def workspace_for(length: int) -> Workspace:
    """Room for a word of up to `length` bytes, and a mark."""
    size = length + 2 + LANES
    symbols, before, after = np.empty((3, size), np.int32)
    text = np.empty(size + PADDING, np.uint8)
    return Workspace(symbols, np.empty(3 * size, np.int64), before, after, text)


@inline
def fits(space: Workspace, length: int) -> bool:
    return length + 2 + LANES <= len(space.symbols)
