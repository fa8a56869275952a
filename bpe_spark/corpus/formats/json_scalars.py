"""Kernel steps for JSON's strings, numbers and literals.

`data` holds lines that each end in a newline, then padding. No token holds a newline, so every
step stops by itself. A step returns the position after its token, or UNSURE.

A string is read 64 bytes at a time. A mask marks the window's quotes, backslashes and control
characters, and each run between two marks moves to `out` in one copy.
"""

import numpy as np

from bpe_spark.arrays import U8
from bpe_spark.kernels.intrinsics import (
    copy64,
    get,
    load64,
    low_bits,
    put,
    range_mask,
    trailing_zeros,
)
from bpe_spark.kernels.jit import inline, subroutine
from bpe_spark.text.characters import write_character

UNSURE = -1
QUOTE, BACKSLASH, MINUS, ZERO = b'"\\-0'
NULL, _TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false"))
_PLUS, _POINT, _LOWER_E, _LOWER_U, _SPACE, _TAB, _RETURN = b"+.eu \t\r"
# Python refuses very long integers, and its verdict is the one that counts.
_MAX_DIGITS = 100

_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_DIGIT = np.full(256, -1, np.int8)
_HEX_DIGIT[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@inline
def skip_spaces(data: U8, at: int) -> int:
    byte = get(data, at)
    while byte == _SPACE or byte == _RETURN or byte == _TAB:
        at += 1
        byte = get(data, at)
    return at


@inline
def _code_unit(data: U8, at: int) -> int:
    """The value of the `\\uXXXX` at this position, or a negative number if there is none."""
    if get(data, at) != BACKSLASH or get(data, at + 1) != _LOWER_U:
        return UNSURE
    unit = 0
    for digit in range(2, 6):
        unit = unit << 4 | get(_HEX_DIGIT, get(data, at + digit))
    return unit


@inline
def _unescape_code_units(data: U8, at: int, out: U8, to: int) -> tuple[int, int]:
    """A run of one or more `\\uXXXX`. A lone surrogate is left to Python, which counts it."""
    code = _code_unit(data, at)
    if code < 0:
        return UNSURE, to
    while code >= 0:
        at += 6
        if code & 0xF800 == 0xD800:
            low = _code_unit(data, at)
            if code >= 0xDC00 or not 0xDC00 <= low <= 0xDFFF:
                return UNSURE, to
            code = 0x10000 + ((code & 0x3FF) << 10 | low & 0x3FF)
            at += 6
        to = write_character(out, to, code)
        code = _code_unit(data, at)
    return at, to


@subroutine
def unescape(data: U8, at: int, out: U8, to: int) -> tuple[int, int]:
    """Copy the string that opens at `at`. Returns the positions after it, in `data` and `out`."""
    at += 1
    while True:
        window = at
        marks = range_mask(data, window, 0, 0x1F) | range_mask(data, window, QUOTE, QUOTE)
        marks |= range_mask(data, window, BACKSLASH, BACKSLASH)
        while marks:
            mark = window + trailing_zeros(marks)
            copy64(out, to, data, at)
            to += mark - at
            if get(data, mark) != BACKSLASH:
                return mark + 1 if get(data, mark) == QUOTE else UNSURE, to
            escaped = get(_ESCAPED, get(data, mark + 1))
            if escaped:
                put(out, to, escaped)
                at, to = mark + 2, to + 1
                marks &= ~(3 << mark - window)
            else:
                at, to = _unescape_code_units(data, mark, out, to)
                if at == UNSURE:
                    return UNSURE, to
                marks &= ~low_bits(at - window)
        if at < window + 64:
            copy64(out, to, data, at)
            at, to = window + 64, to + window + 64 - at


@subroutine
def _digits_end(data: U8, start: int) -> int:
    at = start
    while ZERO <= get(data, at) <= ZERO + 9:
        at += 1
    return at if 0 < at - start <= _MAX_DIGITS else UNSURE


@subroutine
def integer_end(data: U8, at: int) -> int:
    if get(data, at) == MINUS:
        at += 1
    return at + 1 if get(data, at) == ZERO else _digits_end(data, at)


@subroutine
def scalar_end(data: U8, at: int) -> int:
    """The end of a number, `true`, `false` or `null`."""
    word = load64(data, at)
    if word & low_bits(32) == NULL or word & low_bits(32) == _TRUE:
        return at + 4
    if word & low_bits(40) == _FALSE:
        return at + 5
    at = integer_end(data, at)
    if at != UNSURE and get(data, at) == _POINT:
        at = _digits_end(data, at + 1)
    if at != UNSURE and get(data, at) | 0x20 == _LOWER_E:
        sign = get(data, at + 1)
        at = _digits_end(data, at + 2 if sign == _PLUS or sign == MINUS else at + 1)
    return at
