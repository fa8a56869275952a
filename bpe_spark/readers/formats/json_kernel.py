r"""The kernel that finds fields in a buffer of JSON Lines, with no Python object for a line.

The wanted keys form a tree (`Keys`), and each line fills a row of `Rows`: for every key, the kind
of its value and where that value lies. With the fields `text` and `meta.n`:

    {"id": 1, "text": "a\nb", "meta": {"n": 25}}

    text     STRING    its three unescaped bytes, in `Rows.texts`
    meta     OTHER     {"n": 25}, where it stands in the line
    meta.n   INTEGER   25, likewise

The kernel checks all of a line's syntax and UTF-8. It marks a line that is faulty or merely unusual
as FOR_PYTHON, and `line_records`, which is the reference, then decides.

The buffer holds lines that each end in a newline, then padding. No token holds a newline, so no
step needs to test for the buffer's end. A step returns the position after its token, or UNSURE.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bpe_spark.arrays import I64, PADDING, U8, Texts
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

KeyPath = tuple[str, ...]

_OUT_PADDING = 3 * PADDING  # a window may be copied from anywhere inside a window
BLANK, PARSED, FOR_PYTHON = range(3)  # the kinds of line
ABSENT, NULL, STRING, INTEGER, OTHER = range(5)  # the kinds of value

UNSURE = -1
_TOP_LEVEL = _UNWANTED = -1  # in place of a key's number
_MAX_DEPTH = 30
_QUOTE, _BACKSLASH, _MINUS, _ZERO = b'"\\-0'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST, _COMMA, _COLON, _NEWLINE = b"{}[],:\n"
_NULL, _TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false"))
_PLUS, _POINT, _LOWER_E, _LOWER_U, _SPACE, _TAB, _RETURN = b"+.eu \t\r"
# Python refuses very long integers, and its verdict is the one that counts.
_MAX_DIGITS = 100

_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_DIGIT = np.full(256, -1, np.int8)
_HEX_DIGIT[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


class Keys(NamedTuple):
    """The wanted keys, as a tree. Key k is `names[offsets[k] : offsets[k + 1]]`."""

    names: U8
    offsets: I64
    parents: I64  # the key of the object that each lies in
    main: int  # the key that holds the bulk of the text

    @classmethod
    def of(cls, paths: Sequence[KeyPath], main: KeyPath) -> Self:
        """Number the keys in the order of `paths`, which must include each path's parent."""
        names = Texts.of(path[-1].encode(errors="surrogatepass") for path in paths)
        parents = [paths.index(path[:-1]) if path[:-1] else _TOP_LEVEL for path in paths]
        return cls(names.data, names.offsets, np.array(parents, np.int64), paths.index(main))


class Rows(NamedTuple):
    """What the kernel found in some lines. Row i is the line `data[starts[i] : starts[i + 1]]`.

    A string's span is in `texts` if its key is the main one, and otherwise in `strings`. The main
    key's strings thus lie end to end, and need no second copy. Any other value's span is in `data`.
    """

    line_kinds: U8
    starts: I64
    kinds: U8  # by row and key
    spans: I64  # by row and key, a start and an end
    texts: U8
    strings: U8
    used: I64  # the bytes in `texts` and in `strings`

    @classmethod
    def empty(cls, count: int, keys: Keys, nbytes: int) -> Self:
        """Make room for up to `count` lines with `nbytes` in all."""
        return cls(
            line_kinds=np.empty(count, np.uint8),
            starts=np.empty(count + 1, np.int64),
            kinds=np.empty((count, len(keys.parents)), np.uint8),
            spans=np.empty((count, len(keys.parents), 2), np.int64),
            texts=np.empty(nbytes + _OUT_PADDING, np.uint8),
            strings=np.empty(nbytes + _OUT_PADDING, np.uint8),
            used=np.zeros(2, np.int64),
        )


@inline
def _skip_spaces(data: U8, at: int) -> int:
    byte = get(data, at)
    while byte == _SPACE or byte == _RETURN or byte == _TAB:
        at += 1
        byte = get(data, at)
    return at


@inline
def _code_unit(data: U8, at: int) -> int:
    r"""Return the value of the `\uXXXX` at this position, or a negative number if none is there."""
    if get(data, at) != _BACKSLASH or get(data, at + 1) != _LOWER_U:
        return UNSURE
    unit = 0
    for digit in range(2, 6):
        unit = unit << 4 | get(_HEX_DIGIT, get(data, at + digit))
    return unit


@inline
def _unescape_code_units(data: U8, at: int, out: U8, to: int) -> tuple[int, int]:
    r"""Write a run of `\uXXXX` as UTF-8. A lone surrogate is left to Python, which counts it."""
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
def _unescape(data: U8, at: int, out: U8, to: int) -> tuple[int, int]:
    """Copy the string that opens at `at`. Return the positions after it, in `data` and `out`.

    It is read 64 bytes at a time. A mask marks the window's quotes, backslashes and control
    characters, and each run between two marks moves to `out` in one copy.
    """
    at += 1
    while True:
        window = at
        marks = range_mask(data, window, 0, 0x1F) | range_mask(data, window, _QUOTE, _QUOTE)
        marks |= range_mask(data, window, _BACKSLASH, _BACKSLASH)
        while marks:
            mark = window + trailing_zeros(marks)
            copy64(out, to, data, at)
            to += mark - at
            if get(data, mark) != _BACKSLASH:
                return mark + 1 if get(data, mark) == _QUOTE else UNSURE, to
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
    while _ZERO <= get(data, at) <= _ZERO + 9:
        at += 1
    return at if 0 < at - start <= _MAX_DIGITS else UNSURE


@subroutine
def _integer_end(data: U8, at: int) -> int:
    if get(data, at) == _MINUS:
        at += 1
    return at + 1 if get(data, at) == _ZERO else _digits_end(data, at)


@subroutine
def _scalar_end(data: U8, at: int) -> int:
    """Return the position after a number, `true`, `false` or `null`."""
    word = load64(data, at)
    if word & low_bits(32) == _NULL or word & low_bits(32) == _TRUE:
        return at + 4
    if word & low_bits(40) == _FALSE:
        return at + 5
    at = _integer_end(data, at)
    if at != UNSURE and get(data, at) == _POINT:
        at = _digits_end(data, at + 1)
    if at != UNSURE and get(data, at) | 0x20 == _LOWER_E:
        sign = get(data, at + 1)
        exponent = at + 2 if sign == _PLUS or sign == _MINUS else at + 1
        at = _digits_end(data, exponent)
        if sign != _MINUS and at - exponent > 2:  # it may overflow, which orjson refuses
            return UNSURE
    return at


@inline
def _find_key(keys: Keys, parent: int, name: U8, start: int, end: int) -> int:
    """Return the number of the key `name[start:end]` below `parent`, or _UNWANTED."""
    for key in range(len(keys.parents)):
        offset = get(keys.offsets, key)
        if get(keys.offsets, key + 1) - offset == end - start and get(keys.parents, key) == parent:
            at = start
            while at < end and get(name, at) == get(keys.names, offset + at - start):
                at += 1
            if at == end:
                return key
    return _UNWANTED


@inline
def _put_value(rows: Rows, cell: int, kind: int, start: int, end: int) -> None:
    put(rows.kinds, cell, kind)
    put(rows.spans, 2 * cell, start)
    put(rows.spans, 2 * cell + 1, end)


@inline
def _take_scalar(data: U8, at: int, key: int, keys: Keys, rows: Rows, first_cell: int) -> int:
    """Pass a value that is no list or object, and record it if its key is wanted."""
    if get(data, at) == _QUOTE:
        target = 0 if key == _UNWANTED or key == keys.main else 1
        start = get(rows.used, target)
        at, end = _unescape(data, at, rows.strings if target else rows.texts, start)
        if key != _UNWANTED:
            put(rows.used, target, end)
            _put_value(rows, first_cell + key, STRING, start, end)
        return at
    end = _scalar_end(data, at)
    if key != _UNWANTED:
        is_minus_zero = get(data, at) == _MINUS and get(data, at + 1) == _ZERO
        kind = INTEGER if _integer_end(data, at) == end and not is_minus_zero else OTHER
        is_null = load64(data, at) & low_bits(32) == _NULL
        _put_value(rows, first_cell + key, NULL if is_null else kind, at, end)
    return end


@inline
def _walk_object(data: U8, at: int, keys: Keys, rows: Rows, first_cell: int) -> int:
    """Record the wanted values of the object at `at`. Return the position after it and any spaces.

    There is no recursion: bit d of `objects` says that the container open at depth d is an object.
    `parent` is the innermost wanted key whose container is open, and that is at `parent_depth`.
    """
    objects = depth = 0
    parent, parent_depth = _TOP_LEVEL, 1
    while True:
        key = _UNWANTED
        if objects >> depth & 1:
            if get(data, at) != _QUOTE:
                return UNSURE
            start = get(rows.used, 0)
            at, end = _unescape(data, at, rows.texts, start)  # its free end serves as scratch
            if at == UNSURE:
                return UNSURE
            if depth == parent_depth:
                key = _find_key(keys, parent, rows.texts, start, end)
            is_repeated = key != _UNWANTED and get(rows.kinds, first_cell + key) != ABSENT
            at = _skip_spaces(data, at)
            if is_repeated or get(data, at) != _COLON:
                return UNSURE
            at = _skip_spaces(data, at + 1)

        byte = get(data, at)
        if byte == _OPEN_OBJECT or byte == _OPEN_LIST:
            if depth == _MAX_DEPTH:
                return UNSURE
            depth += 1
            objects = objects & ~(1 << depth) | (byte == _OPEN_OBJECT) << depth
            if key != _UNWANTED:
                _put_value(rows, first_cell + key, OTHER, at, at)
                parent, parent_depth = key, depth
            at = _skip_spaces(data, at + 1)
            if get(data, at) != _CLOSE_OBJECT and get(data, at) != _CLOSE_LIST:
                continue
        else:
            at = _take_scalar(data, at, key, keys, rows, first_cell)
            if at == UNSURE:
                return UNSURE
            at = _skip_spaces(data, at)

        while get(data, at) != _COMMA:
            if get(data, at) != (_CLOSE_OBJECT if objects >> depth & 1 else _CLOSE_LIST):
                return UNSURE
            if depth == 1:
                return _skip_spaces(data, at + 1)
            if depth == parent_depth:
                put(rows.spans, 2 * (first_cell + parent) + 1, at + 1)
                parent, parent_depth = get(keys.parents, parent), depth - 1
            at, depth = _skip_spaces(data, at + 1), depth - 1
        at = _skip_spaces(data, at + 1)


@inline
def _next_newline(data: U8, at: int) -> int:
    while not range_mask(data, at, _NEWLINE, _NEWLINE):
        at += 64
    return at + trailing_zeros(range_mask(data, at, _NEWLINE, _NEWLINE))


@kernel
def parse_lines(data: U8, start: int, size: int, keys: Keys, rows: Rows) -> int:
    """Fill empty rows from the lines of `data[start:size]`, and return how many were filled.

    It stops when the rows or the lines run out. `data` is padded as a `LineBuffer` is.
    """
    row, width = 0, len(keys.parents)
    while start < size and row < len(rows.line_kinds):
        for key in range(width):
            put(rows.kinds, row * width + key, ABSENT)
        end, line_kind = _skip_spaces(data, start), BLANK
        if get(data, end) == _OPEN_OBJECT:
            end, line_kind = _walk_object(data, end, keys, rows, row * width), PARSED
        if end == UNSURE or get(data, end) != _NEWLINE or not is_utf8(data, start, end):
            end, line_kind = _next_newline(data, start), FOR_PYTHON
        put(rows.starts, row, start)
        put(rows.line_kinds, row, line_kind)
        start, row = end + 1, row + 1
    put(rows.starts, row, start)
    return row
