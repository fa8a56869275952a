"""A slice's words in 16 bits for each base symbol, with a GAP around each word.

A token keeps the cells of the symbols that it is made of, and its ID can be read from either end,
so both of its neighbours are one step away. A *narrow* ID stands in the first and the last cell.
A *wide* one has its high bits there, and its low bits one cell further in:

    narrow, over three cells     ID    -     ID
    wide, over two               high  low
    wide, over three             high  low   high
    wide, over five              high  low   -     low   high

So a wide symbol starts out with two cells. Each kind of value has a range of its own.
"""

import numpy as np
from numpy.typing import NDArray

from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline
from bpe_spark.tokenizer.models.kinds import ID_BITS
from bpe_spark.trainers.messages import GAP

Cells = NDArray[np.uint16]

_LOW_BITS = 10
_LOW_HALVES = (1 << 16) - (1 << _LOW_BITS)
_HIGH_HALVES = _LOW_HALVES - (1 << ID_BITS - _LOW_BITS)
FIRST_WIDE = _HIGH_HALVES + GAP  # a narrow ID is stored as `ID - GAP`, so zeros are gaps


@inline
def _high_half(token: int) -> int:
    return _HIGH_HALVES + (token >> _LOW_BITS)


@inline
def _low_half(token: int) -> int:
    return _LOW_HALVES + (token & (1 << _LOW_BITS) - 1)


@inline
def _token(cells: Cells, cell: int, inward: int) -> int:
    value = get(cells, cell)
    if value < _HIGH_HALVES:
        return value + GAP
    other = get(cells, cell + inward)
    return min(value, other) - _HIGH_HALVES << _LOW_BITS | max(value, other) - _LOW_HALVES


@inline
def token_from(cells: Cells, cell: int) -> int:
    """Return the token that starts at this cell, or GAP."""
    return _token(cells, cell, 1)


@inline
def token_before(cells: Cells, cell: int) -> int:
    """Return the token that ends just before this cell, or GAP."""
    return _token(cells, cell - 1, -1)


@inline
def still_starts(cells: Cells, cell: int, token: int) -> bool:
    """Return whether a token that once started at this cell has not been merged since."""
    if token < FIRST_WIDE:
        return get(cells, cell) == token - GAP
    return get(cells, cell) == _high_half(token) and get(cells, cell + 1) == _low_half(token)


@inline
def write_token(cells: Cells, cell: int, span: int, token: int) -> None:
    last = cell + span - 1
    if token < FIRST_WIDE:
        put(cells, last, token - GAP)
        put(cells, cell, token - GAP)
    else:
        put(cells, last, _high_half(token))
        put(cells, last - 1, _low_half(token))
        put(cells, cell + 1, _low_half(token))
        put(cells, cell, _high_half(token))


@inline
def erase_boundary(cells: Cells, cell: int) -> None:
    """Clear the cells where two merging tokens meet. The second one starts at `cell`."""
    put(cells, cell - 1, 0)
    put(cells, cell, 0)
