"""Convert a field's values to the type that a condition reads them as, each by itself.

Read as numbers, the cells `7`, `2.5`, `NaN` and `high` give two parts: the integers 7 and null in
rows 0 and 2, and the float 2.5 in row 1. Row 3 is in no part, since it cannot be read.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bpe_spark.arrays import I64
from bpe_spark.readers.filter.columns import (
    EXACT_BELOW,
    Column,
    holds_text,
    python_values,
    spelling,
)
from bpe_spark.readers.filter.nested import arrow_type, shaped, without_nan

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?(inf|infinity|nan)", re.I | re.A)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_TIME = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)([T ]\d.*?)??( UTC)?", re.ASCII)
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0"), False)
_UTC_TIME = pa.timestamp("us", "UTC")
_ARROW_TYPES = {
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    str: pa.large_string(),
    datetime: _UTC_TIME,
    type(None): pa.null(),
}


class ReadAs(Enum):
    """What a field is read as. The values are for messages."""

    PRESENCE = "null or not"
    TRUTH = "true or false"
    NUMBER = "a number"  # an integer if it is whole, and else a float
    COMPARED_NUMBER = "a number to compare"  # a float unless that rounds it, for fewer parts
    TIME = "a time"
    TEXT = "text"  # any value's spelling
    STRING = "a string, so leave out the quotes around a number"  # text, if it is stored as text
    VALUE = "text, a list or an object"
    GUESS = "a number, a time or text"  # whichever it looks like
    GUESS_TEXT = "the spelling of a number, a time or text"


class Use(NamedTuple):
    """One way in which a condition uses a field."""

    field: str
    read_as: ReadAs
    is_tried: bool  # inside TRY or TRY_CAST, where what cannot be read is null


class Part(NamedTuple):
    """Rows whose values have one type. Arrow has no type for a huge integer: `cast` names it."""

    rows: I64
    values: pa.Array
    cast: str = ""


def read_operand(column: Column, use: Use, keys: Collection[str]) -> list[Part]:
    """Convert a column, and return its rows grouped by the type that they came out with.

    `keys` are the keys that the condition looks up inside lists and objects.
    """
    with suppress(pa.ArrowException, OverflowError, UnicodeError):  # then some value is unusual
        if (values := _read_at_once(_as_array(column), use.read_as)) is not None:
            return _parts_of(values, use.read_as)
    read, null_type = _READERS[use.read_as]
    groups = defaultdict[Hashable, tuple[list[int], list[Any]]](lambda: ([], []))
    for row, stored in enumerate(python_values(column)):
        try:
            value = None if stored is None or stored != stored else read(stored)
            kind: Hashable = null_type if value is None else type(value)
            if type(value) is int and not -(2**63) <= value < 2**63:
                kind, value = _huge_type(value), str(value)
            elif kind is list or kind is dict:
                kind, value = shaped(value, keys)
        except (ValueError, OverflowError, RecursionError):
            if not use.is_tried:
                continue
            kind, value = null_type, None
        rows, converted = groups[kind]
        rows.append(row)
        converted.append(value)
    return [_part(kind, *group) for kind, group in groups.items()]


def _part(kind: Any, rows: list[int], values: list[Any]) -> Part:
    if isinstance(kind, str):
        return Part(np.array(rows), pa.array(values, pa.string()), kind)
    return Part(np.array(rows), pa.array(values, _ARROW_TYPES.get(kind) or arrow_type(kind)))


def _huge_type(number: int) -> str:
    """Return DuckDB's type for an integer of over 64 bits."""
    if not -(2**127) <= number < 2**128:
        raise ValueError
    return "HUGEINT" if number < 2**127 else "UHUGEINT"


def _as_array(column: Column) -> "pa.Array | None":
    """Return a column as an array, or None unless Arrow can hold its values unchanged."""
    if not isinstance(column, list):
        return column
    types = set(map(type, column)) - {type(None)}
    if types == {int, float}:
        return pa.array(column, pa.float64())  # refuses an integer that it would round
    if len(types) == 1 and types <= {int, float, bool, str}:
        return pa.array(column, _ARROW_TYPES[types.pop()])
    return None


def _read_at_once(array: "pa.Array | None", read_as: ReadAs) -> "pa.Array | None":
    """Convert a whole array as `_READERS` would, or return None unless it is a usual case."""
    if array is None:
        return None
    kind = array.type
    if kind == pa.null():
        return array.cast(_ARROW_TYPES[_READERS[read_as][1]])
    if read_as is ReadAs.PRESENCE:
        return pc.if_else(array.is_null(nan_is_null=True), None, True)
    if kind == pa.bool_():
        return array if read_as is ReadAs.TRUTH else None
    if pa.types.is_integer(kind) and read_as in (ReadAs.TEXT, ReadAs.VALUE, ReadAs.GUESS_TEXT):
        return array.cast(pa.large_string())
    if read_as in (ReadAs.NUMBER, ReadAs.COMPARED_NUMBER, ReadAs.GUESS):
        if pa.types.is_integer(kind):
            return array.cast(pa.int64())
        if kind == pa.float32():  # 2.6, and not 2.5999999046325684
            array = array.cast(pa.string()).cast(pa.float64())
        if array.type == pa.float64() and (pc.max(pc.abs(array)).as_py() or 0) < EXACT_BELOW:
            return without_nan(array)
    if holds_text(kind):
        return _read_strings(array.cast(pa.large_string()), read_as)
    is_time = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    if is_time and read_as in (ReadAs.TIME, ReadAs.GUESS):
        return array.cast(pa.timestamp("us"), safe=False).cast(_UTC_TIME)
    return without_nan(array) if pa.types.is_nested(kind) and read_as is ReadAs.VALUE else None


def _read_strings(strings: pa.Array, read_as: ReadAs) -> "pa.Array | None":
    if read_as is ReadAs.TIME:  # Arrow takes times that all have a zone, or that all have none
        has_zone = pc.any(pc.match_substring_regex(strings[:16], ":.*[-+Z]")).as_py()
        return strings.cast(_UTC_TIME if has_zone else pa.timestamp("us")).cast(_UTC_TIME)
    if read_as is ReadAs.GUESS_TEXT:
        return None if pc.any(pc.match_substring_regex(strings, "^[-0-9]")).as_py() else strings
    return strings if read_as in (ReadAs.TEXT, ReadAs.STRING, ReadAs.VALUE) else None


def _parts_of(values: pa.Array, read_as: ReadAs) -> list[Part]:
    """Set apart the whole floats and the nulls, where `_READERS` gives them another type."""
    parts, rows = [], np.arange(len(values))
    if values.null_count and read_as in (ReadAs.VALUE, ReadAs.GUESS):
        is_null = values.is_null().to_numpy(False)
        parts.append(Part(rows[is_null], pa.nulls(values.null_count)))
        rows, values = rows[~is_null], values.drop_null()
    if values.type == pa.float64() and read_as is not ReadAs.COMPARED_NUMBER:
        is_whole = pc.equal(values, pc.floor(values)).fill_null(True).to_numpy(False)
        parts.append(Part(rows[is_whole], values.filter(is_whole).cast(pa.int64())))
        rows, values = rows[~is_whole], values.filter(~is_whole)
    return [part for part in (*parts, Part(rows, values)) if len(part.rows)]


def number_in(value: Any) -> int | float | None:
    """Return the number that a value is or spells. A whole one is an int, and NaN is None."""
    if type(value) is str:
        value = value.strip()
        if _NUMBER.fullmatch(value):
            digits = value.removesuffix(".0")
            value = int(digits) if digits.lstrip("+-").isdigit() else float(value)
        elif value.lower() in ("true", "false"):
            value = value.lower() == "true"
        elif not value:
            return None
    if type(value) is Decimal:
        value = int(value) if value == int(value) else float(value)
    if type(value) is float:
        if value.is_integer() and abs(value) < 2**127:
            return int(value if abs(value) < EXACT_BELOW else Decimal(str(value)))
        return None if value != value else value
    if type(value) not in (int, bool):
        raise ValueError
    return int(value)


def _compared_number(value: Any) -> int | float | None:
    number = number_in(value)
    return float(number) if number is not None and abs(number) < EXACT_BELOW else number


def _time(value: Any) -> datetime | None:
    if type(value) is str and not value.strip():
        return None
    if type(value) is str and (match := _TIME.fullmatch(value.strip())):
        year, month, day, rest, _ = match.groups("")
        value = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}{rest}")
    elif type(value) is date:
        value = datetime(value.year, value.month, value.day)
    if not isinstance(value, datetime):
        raise ValueError
    return datetime.combine(value.date(), value.time(), value.tzinfo or UTC).astimezone(UTC)


def _truth(value: Any) -> bool | None:
    text = (spelling(value) or "").strip().lower().removesuffix(".0")
    if text and text not in _TRUTHS:
        raise ValueError
    return _TRUTHS.get(text)


def _text(value: Any) -> str | None:
    if type(value) is bytes:  # not UTF-8
        raise ValueError
    return spelling(value)


def _string(value: Any) -> str | None:
    if type(value) is not str:
        raise ValueError
    return spelling(value)


def _value(value: Any) -> Any:
    return value if type(value) in (list, dict) else _text(value)


def _guess(value: Any) -> Any:
    """Read a value as a number, else as a time, else as it is."""
    with suppress(ValueError):
        return number_in(value)
    with suppress(ValueError):
        return _time(value)
    return _value(value)


def _guess_text(value: Any) -> str | None:
    """Spell a value so that `2.0` equals `2` and a time equals itself in any zone.

    `007` still differs from `7`.
    """
    if type(value) is str and not (_PLAIN_NUMBER.fullmatch(value) or _TIME.fullmatch(value)):
        return _text(value)
    return spelling(value if type(value) is bool else _guess(value))


# The function that converts one value, or raises ValueError, and the type that a null is given.
_READERS: dict[ReadAs, tuple[Callable[[Any], Any], type]] = {
    ReadAs.PRESENCE: (lambda _: True, bool),
    ReadAs.TRUTH: (_truth, bool),
    ReadAs.NUMBER: (number_in, int),
    ReadAs.COMPARED_NUMBER: (_compared_number, float),
    ReadAs.TIME: (_time, datetime),
    ReadAs.TEXT: (_text, str),
    ReadAs.STRING: (_string, str),
    ReadAs.VALUE: (_value, type(None)),
    ReadAs.GUESS: (_guess, type(None)),
    ReadAs.GUESS_TEXT: (_guess_text, str),
}
