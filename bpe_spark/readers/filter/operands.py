"""Read a field's values as a condition uses them. What a value becomes depends on it alone.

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
from bpe_spark.readers.filter.nested import arrow_type, typed, without_nan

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


class Reading(Enum):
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
    field: str
    reading: Reading
    is_tried: bool  # inside TRY or TRY_CAST, where what cannot be read is null


class Part(NamedTuple):
    """Rows whose values have one type. Arrow has no type for a huge integer: `cast` names it."""

    rows: I64
    values: pa.Array
    cast: str = ""


def read_operand(column: Column, use: Use, keys: Collection[str]) -> list[Part]:
    """`keys` are those that the condition looks up inside lists and objects."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):  # then some value is unusual
        if (values := _read_at_once(_as_array(column), use.reading)) is not None:
            return _parts_of(values, use.reading)
    read, null_type = _READERS[use.reading]
    groups = defaultdict[Hashable, tuple[list[int], list[Any]]](lambda: ([], []))
    for row, stored in enumerate(python_values(column)):
        try:
            value = None if stored is None or stored != stored else read(stored)
            kind: Hashable = null_type if value is None else type(value)
            if type(value) is int and not -(2**63) <= value < 2**63:
                kind, value = _huge_type(value), str(value)
            elif kind is list or kind is dict:
                kind, value = typed(value, keys)
        except (ValueError, OverflowError, RecursionError):
            if not use.is_tried:
                continue
            kind, value = null_type, None
        rows, found = groups[kind]
        rows.append(row)
        found.append(value)
    return [_part(kind, *group) for kind, group in groups.items()]


def _part(kind: Any, rows: list[int], values: list[Any]) -> Part:
    if isinstance(kind, str):
        return Part(np.array(rows), pa.array(values, pa.string()), kind)
    return Part(np.array(rows), pa.array(values, _ARROW_TYPES.get(kind) or arrow_type(kind)))


def _huge_type(number: int) -> str:
    if not -(2**127) <= number < 2**128:
        raise ValueError
    return "HUGEINT" if number < 2**127 else "UHUGEINT"


def _as_array(column: Column) -> "pa.Array | None":
    """A list as an array, if its values are scalars that Arrow holds unchanged."""
    if not isinstance(column, list):
        return column
    types = set(map(type, column)) - {type(None)}
    if types == {int, float}:
        return pa.array(column, pa.float64())  # refuses an integer that it would round
    if len(types) == 1 and types <= {int, float, bool, str}:
        return pa.array(column, _ARROW_TYPES[types.pop()])
    return None


def _read_at_once(array: "pa.Array | None", reading: Reading) -> "pa.Array | None":
    """The usual cases, with no Python object for a value. They must agree with `_READERS`."""
    if array is None:
        return None
    kind = array.type
    if kind == pa.null():
        return array.cast(_ARROW_TYPES[_READERS[reading][1]])
    if reading is Reading.PRESENCE:
        return pc.if_else(array.is_null(nan_is_null=True), None, True)
    if kind == pa.bool_():
        return array if reading is Reading.TRUTH else None
    if pa.types.is_integer(kind) and reading in (Reading.TEXT, Reading.VALUE, Reading.GUESS_TEXT):
        return array.cast(pa.large_string())
    if reading in (Reading.NUMBER, Reading.COMPARED_NUMBER, Reading.GUESS):
        if pa.types.is_integer(kind):
            return array.cast(pa.int64())
        if kind == pa.float32():  # 2.6, and not 2.5999999046325684
            array = array.cast(pa.string()).cast(pa.float64())
        if array.type == pa.float64() and (pc.max(pc.abs(array)).as_py() or 0) < EXACT_BELOW:
            return without_nan(array)
    if holds_text(kind):
        return _read_strings(array.cast(pa.large_string()), reading)
    is_time = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    if is_time and reading in (Reading.TIME, Reading.GUESS):
        return array.cast(pa.timestamp("us"), safe=False).cast(_UTC_TIME)
    return without_nan(array) if pa.types.is_nested(kind) and reading is Reading.VALUE else None


def _read_strings(strings: pa.Array, reading: Reading) -> "pa.Array | None":
    if reading is Reading.TIME:  # Arrow takes times that all have a zone, or that all have none
        has_zone = pc.any(pc.match_substring_regex(strings[:16], ":.*[-+Z]")).as_py()
        return strings.cast(_UTC_TIME if has_zone else pa.timestamp("us")).cast(_UTC_TIME)
    if reading is Reading.GUESS_TEXT:
        return None if pc.any(pc.match_substring_regex(strings, "^[-0-9]")).as_py() else strings
    return strings if reading in (Reading.TEXT, Reading.STRING, Reading.VALUE) else None


def _parts_of(values: pa.Array, reading: Reading) -> list[Part]:
    """Set apart the whole floats and the nulls, where `_READERS` gives them another type."""
    parts, rows = [], np.arange(len(values))
    if values.null_count and reading in (Reading.VALUE, Reading.GUESS):
        is_null = values.is_null().to_numpy(False)
        parts.append(Part(rows[is_null], pa.nulls(values.null_count)))
        rows, values = rows[~is_null], values.drop_null()
    if values.type == pa.float64() and reading is not Reading.COMPARED_NUMBER:
        is_whole = pc.equal(values, pc.floor(values)).fill_null(True).to_numpy(False)
        parts.append(Part(rows[is_whole], values.filter(is_whole).cast(pa.int64())))
        rows, values = rows[~is_whole], values.filter(~is_whole)
    return [part for part in (*parts, Part(rows, values)) if len(part.rows)]


def number_in(value: Any) -> int | float | None:
    """The number that a value is or spells. A whole one is an int, and NaN is None."""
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
    with suppress(ValueError):
        return number_in(value)
    with suppress(ValueError):
        return _time(value)
    return _value(value)


def _guess_text(value: Any) -> str | None:
    """Equal for `2.0` and `2`, or for one time in two zones, but not for `007` and `7`."""
    if type(value) is str and not (_PLAIN_NUMBER.fullmatch(value) or _TIME.fullmatch(value)):
        return _text(value)
    return spelling(value if type(value) is bool else _guess(value))


# How one value is read, and the type that a null goes with.
_READERS: dict[Reading, tuple[Callable[[Any], Any], type]] = {
    Reading.PRESENCE: (lambda _: True, bool),
    Reading.TRUTH: (_truth, bool),
    Reading.NUMBER: (number_in, int),
    Reading.COMPARED_NUMBER: (_compared_number, float),
    Reading.TIME: (_time, datetime),
    Reading.TEXT: (_text, str),
    Reading.STRING: (_string, str),
    Reading.VALUE: (_value, type(None)),
    Reading.GUESS: (_guess, type(None)),
    Reading.GUESS_TEXT: (_guess_text, str),
}
