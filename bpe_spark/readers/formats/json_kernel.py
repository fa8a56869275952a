"""Kernel steps for JSON's strings, numbers and literals.

`data` holds lines that each end in a newline, then padding. No token holds a newline, so every
step stops by itself. A step returns the position after its token, or UNSURE.

A string is read 64 bytes at a time. A mask marks the window's quotes, backslashes and control
characters, and each run between two marks moves to `out` in one copy.

MERGED: Take the text and the ID out of a buffer of JSON Lines, with no Python object for a line.

Each line gives a row: its kind, its text unescaped into `texts`, and its ID into `ids`. The kernel
checks all of a line's syntax and UTF-8. A line that is faulty or merely unusual is FOR_PYTHON, and
`json_records`, the reference, then decides.

A line is walked without recursion. Bit d of `objects` says that the container open at depth d is
an object. For each wanted field, bit d of its `trail` says that the keys open at depths 1 to d
spell the start of its dotted name. Every string is unescaped to the free end of `texts`, and
stays there only if it is the text.
"""

from typing import NamedTuple, Self

import numpy as np

from bpe_spark.arrays import I64, U8, Texts
from bpe_spark.kernels.intrinsics import (
    copy64,
    get,
    load64,
    low_bits,
    put,
    range_mask,
    trailing_zeros,
)
from bpe_spark.kernels.jit import inline, kernel, subroutine
from bpe_spark.pretokenize.characters import write_character
from bpe_spark.readers.utf8 import is_utf8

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


BLANK, FOR_PYTHON, WITHOUT_ID, WITH_ID = range(4)

_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST, _COMMA, _COLON, _NEWLINE = b"{}[],:\n"
_MAX_DEPTH = 30
# In a trail, the bit this far above bit d says that the key at depth d has been met before.
_MET = 32


class Field(NamedTuple):
    """The keys of a dotted name, end to end. With no keys, the field is not wanted."""

    keys: U8
    offsets: I64

    @classmethod
    def of(cls, name: str | None) -> Self:
        keys = Texts.of(name.encode().split(b".") if name else [])
        return cls(keys.data, keys.offsets)


class Rows(NamedTuple):
    """Row i is the line from `starts[i]` up to `starts[i + 1]`. The offsets begin at 0."""

    kinds: U8
    starts: I64
    texts: U8
    text_offsets: I64
    ids: U8
    id_offsets: I64


@subroutine
def _follow(field: Field, trail: int, depth: int, out: U8, start: int, end: int) -> int:
    """The trail after the key `out[start:end]`, or UNSURE if a wanted key comes twice."""
    trail &= ~(1 << depth)
    if depth >= len(field.offsets) or not trail >> depth - 1 & 1:
        return trail
    key = get(field.offsets, depth - 1)
    if get(field.offsets, depth) - key != end - start:
        return trail
    for index in range(end - start):
        if get(field.keys, key + index) != get(out, start + index):
            return trail
    return UNSURE if trail >> _MET + depth & 1 else trail | 1 << depth | 1 << _MET + depth


@inline
def _is_at(field: Field, trail: int, depth: int) -> bool:
    return depth == len(field.offsets) - 1 and trail >> depth & 1 == 1


@subroutine
def _put_id(rows: Rows, row: int, source: U8, start: int, end: int) -> None:
    to = get(rows.id_offsets, row)
    for done in range(0, end - start, 64):
        copy64(rows.ids, to + done, source, start + done)
    put(rows.id_offsets, row + 1, to + end - start)
    put(rows.kinds, row, WITH_ID)


@subroutine
def _take_scalar(data: U8, at: int, rows: Rows, row: int, is_text: bool, is_id: bool) -> int:
    """Pass a value that is no container, and keep it if it is wanted."""
    if get(data, at) == QUOTE:
        start = get(rows.text_offsets, row + 1)
        at, end = unescape(data, at, rows.texts, start)
        if is_id:
            _put_id(rows, row, rows.texts, start, end)
        if is_text:
            put(rows.text_offsets, row + 1, end)
        return at
    end = scalar_end(data, at)
    if end == UNSURE or not (is_text or is_id) or load64(data, at) & low_bits(32) == NULL:
        return end
    is_minus_zero = get(data, at) == MINUS and get(data, at + 1) == ZERO
    if is_text or is_minus_zero or integer_end(data, at) != end:
        return UNSURE
    _put_id(rows, row, data, at, end)
    return end


@inline
def _leave_value(data: U8, at: int, objects: int, depth: int) -> tuple[int, int]:
    """Pass closing brackets and a comma. Returns the next position and the depth there."""
    while True:
        at = skip_spaces(data, at)
        if depth == 0:
            return at, depth
        if get(data, at) == _COMMA:
            return skip_spaces(data, at + 1), depth
        if get(data, at) != (_CLOSE_OBJECT if objects >> depth & 1 else _CLOSE_LIST):
            return UNSURE, depth
        at, depth = at + 1, depth - 1


@inline
def _is_settled(field: Field, trail: int) -> bool:
    """A dotted name that was not found may yet be one key, which Python looks for."""
    depth = len(field.offsets) - 1
    return depth < 2 or (depth <= _MAX_DEPTH and trail >> _MET + depth & 1 == 1)


@inline
def _walk_object(data: U8, at: int, text: Field, identifier: Field, rows: Rows, row: int) -> int:
    """The position after the object and any spaces, or UNSURE, also if it has no text."""
    objects = depth = 0
    text_trail = id_trail = 1
    has_text = False
    while True:
        if objects >> depth & 1:
            if get(data, at) != QUOTE:
                return UNSURE
            start = get(rows.text_offsets, row + 1)
            at, end = unescape(data, at, rows.texts, start)
            if at == UNSURE:
                return UNSURE
            text_trail = _follow(text, text_trail, depth, rows.texts, start, end)
            id_trail = _follow(identifier, id_trail, depth, rows.texts, start, end)
            at = skip_spaces(data, at)
            if text_trail == UNSURE or id_trail == UNSURE or get(data, at) != _COLON:
                return UNSURE
            at = skip_spaces(data, at + 1)
        is_text = _is_at(text, text_trail, depth)
        is_id = depth > 0 and _is_at(identifier, id_trail, depth)
        byte = get(data, at)
        if byte == _OPEN_OBJECT or byte == _OPEN_LIST:
            if is_text or is_id or depth == _MAX_DEPTH:
                return UNSURE
            at, depth = skip_spaces(data, at + 1), depth + 1
            others = ~(1 << depth)
            objects = objects & others | (byte == _OPEN_OBJECT) << depth
            text_trail, id_trail = text_trail & others, id_trail & others
            if get(data, at) != _CLOSE_OBJECT and get(data, at) != _CLOSE_LIST:
                continue
        else:
            at = _take_scalar(data, at, rows, row, is_text, is_id)
            if at == UNSURE:
                return UNSURE
            has_text |= is_text
        at, depth = _leave_value(data, at, objects, depth)
        if at == UNSURE or depth == 0:
            return at if has_text and _is_settled(identifier, id_trail) else UNSURE


@inline
def _next_newline(data: U8, at: int) -> int:
    while not range_mask(data, at, _NEWLINE, _NEWLINE):
        at += 64
    return at + trailing_zeros(range_mask(data, at, _NEWLINE, _NEWLINE))


@inline
def _clear_row(rows: Rows, row: int, kind: int) -> None:
    put(rows.kinds, row, kind)
    put(rows.text_offsets, row + 1, get(rows.text_offsets, row))
    put(rows.id_offsets, row + 1, get(rows.id_offsets, row))


@kernel
def parse_lines(data: U8, start: int, size: int, text: Field, identifier: Field, rows: Rows) -> int:
    """Fill rows from `start` on, until they or the lines run out. Returns how many.

    `data[:size]` ends in a newline. `rows.texts`, and `rows.ids` if IDs are wanted, have room for
    `size - start` bytes. All three go on for BUFFER_PADDING more.
    """
    row = 0
    while start < size and row < len(rows.kinds):
        put(rows.starts, row, start)
        end = skip_spaces(data, start)
        _clear_row(rows, row, BLANK)
        if get(data, end) == _OPEN_OBJECT:
            put(rows.kinds, row, WITHOUT_ID)
            end = _walk_object(data, end, text, identifier, rows, row)
        if end == UNSURE or get(data, end) != _NEWLINE or not is_utf8(data, start, end):
            _clear_row(rows, row, FOR_PYTHON)
            end = _next_newline(data, start)
        start, row = end + 1, row + 1
    put(rows.starts, row, start)
    return row
