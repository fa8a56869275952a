"""Classify characters, and read and write UTF-8, inside kernels.

The class table holds one byte per code point, with the one bit of its class set, so that a regex
class is a mask. It is built from our pinned tables, and not from Python's Unicode version.
"""

import functools
import sys

import numpy as np

from bpe_spark.arrays import U8, Array
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline
from bpe_spark.pretokenize.unicode import CODE_POINTS, mask_of, named_set

UPPER, LOWER, CASELESS, MARK, NUMBER, BLANK, NEWLINE, OTHER = (1 << bit for bit in range(8))
LETTER = UPPER | LOWER | CASELESS
WHITESPACE = BLANK | NEWLINE
SYMBOL = MARK | OTHER  # [^\s\p{L}\p{N}]
NOTHING = 0  # the class after the end of the text

_SETS = {
    UPPER: ("Lu", "Lt"),
    LOWER: ("Ll",),
    CASELESS: ("Lm", "Lo"),
    MARK: ("M",),
    NUMBER: ("N",),
    BLANK: ("White_Space",),
}
_LAST_CODE_POINT = sys.maxunicode


@functools.cache
def class_table() -> U8:
    """Return the class of every code point."""
    table = np.full(CODE_POINTS, OTHER, np.uint8)
    for bit, names in _SETS.items():
        table[mask_of(sum(map(named_set, names)))] = bit
    table[[*b"\r\n"]] = NEWLINE
    return table


@inline
def read_character(classes: Array, data: U8, position: int, end: int) -> tuple[int, int]:
    """Return the class of the character at `position`, and where the next one starts.

    Any other table of integers by code point can stand in for the classes.
    """
    if position >= end:
        return NOTHING, end
    lead = get(data, position)
    if lead < 0x80:
        return get(classes, lead), position + 1
    tail = get(data, position + 1) & 0x3F
    if lead < 0xE0:
        return get(classes, (lead & 0x1F) << 6 | tail), min(position + 2, end)
    tail = tail << 6 | get(data, position + 2) & 0x3F
    if lead < 0xF0:
        return get(classes, (lead & 0x0F) << 12 | tail), min(position + 3, end)
    code_point = (lead & 0x07) << 18 | tail << 6 | get(data, position + 3) & 0x3F
    return get(classes, min(code_point, _LAST_CODE_POINT)), min(position + 4, end)


@inline
def write_character(out: U8, to: int, code: int) -> int:
    """Write a code point as UTF-8, and return where it ends."""
    if code < 0x80:
        put(out, to, code)
        return to + 1
    if code < 0x800:
        put(out, to, 0xC0 | code >> 6)
        to += 1
    else:
        if code < 0x10000:
            put(out, to, 0xE0 | code >> 12)
        else:
            put(out, to, 0xF0 | code >> 18)
            to += 1
            put(out, to, 0x80 | code >> 12 & 0x3F)
        put(out, to + 1, 0x80 | code >> 6 & 0x3F)
        to += 2
    put(out, to, 0x80 | code & 0x3F)
    return to + 1


@inline
def skip_run(classes: U8, data: U8, position: int, end: int, wanted: int) -> int:
    """Return where the run of characters in the `wanted` classes ends."""
    while True:
        kind, after = read_character(classes, data, position, end)
        if not kind & wanted:
            return position
        position = after
