"""Character classes, and reading and writing UTF-8.

The table holds one byte per code point, with the one bit of its class set, so that a regex class
is a mask. It is built from `unicode_classes.txt` and not from Python's own Unicode version.
"""

import functools
import sys
from importlib import resources

import numpy as np

from bpe_spark.arrays import U8, Array
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline

UPPER, LOWER, CASELESS, MARK, NUMBER, BLANK, NEWLINE, OTHER = (1 << bit for bit in range(8))
LETTER = UPPER | LOWER | CASELESS
WHITESPACE = BLANK | NEWLINE
SYMBOL = MARK | OTHER  # [^\s\p{L}\p{N}]
NOTHING = 0  # the class after the end of the text

_CLASS_NAMES = ["upper", "lower", "caseless", "mark", "number", "blank", "newline", "other"]
_LAST_CODE_POINT = sys.maxunicode


@functools.cache
def class_table() -> U8:
    text = resources.files("bpe_spark.text").joinpath("unicode_classes.txt").read_text()
    runs = [line.split() for line in text.splitlines()[1:]]
    starts = [int(start, 16) for start, _ in runs]
    bits = np.array([1 << _CLASS_NAMES.index(name) for _, name in runs], np.uint8)
    return np.repeat(bits, np.diff([*starts, _LAST_CODE_POINT + 1]))


@inline
def read_character(classes: Array, data: U8, position: int, end: int) -> tuple[int, int]:
    """The class of the character at `position`, and where the next one starts.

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
    """Where the run of characters in the `wanted` classes ends."""
    while True:
        kind, after = read_character(classes, data, position, end)
        if not kind & wanted:
            return position
        position = after
