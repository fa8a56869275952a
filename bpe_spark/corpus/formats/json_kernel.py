"""Take the text and the ID out of a buffer of JSON Lines, with no Python object for a line.

Each line gives a row: its kind, its text unescaped into `texts`, and its ID into `ids`. The kernel
checks all of a line's syntax and UTF-8. A line that is faulty or merely unusual is FOR_PYTHON, and
`json_records`, the reference, then decides.

A line is walked without recursion. Bit d of `objects` says that the container open at depth d is
an object. For each wanted field, bit d of its `trail` says that the keys open at depths 1 to d
spell the start of its dotted name. Every string is unescaped to the free end of `texts`, and
stays there only if it is the text.
"""

from typing import NamedTuple, Self

from bpe_spark.arrays import I64, U8, Texts
from bpe_spark.corpus.formats.json_scalars import (
    MINUS,
    NULL,
    QUOTE,
    UNSURE,
    ZERO,
    integer_end,
    scalar_end,
    skip_spaces,
    unescape,
)
from bpe_spark.corpus.utf8 import is_utf8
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
