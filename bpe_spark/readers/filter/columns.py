"""Work with a `Column`, which is one field's values in some records, and spell values as text.

A table gives an Arrow array, with its strings as bytes that are not yet checked. JSON Lines gives
an array for a field of strings. Otherwise JSON gives a list of its values, and so does a table's
column that holds JSON. CSV, WET and folders' names give a list of strings, whatever they stand for.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64
from bpe_spark.errors import Message, named
from bpe_spark.readers.batch import to_arrow
from bpe_spark.readers.table_parts import children_of

Column: TypeAlias = "pa.Array | list[Any]"
SURROGATE = re.compile("[\ud800-\udfff]")
BYTES_TYPES = {
    pa.string(): pa.binary(),
    pa.large_string(): pa.large_binary(),
    pa.string_view(): pa.binary_view(),
}
EXACT_BELOW = 2**53  # from here on, several whole numbers share one float
_TEXT_TYPES = {*BYTES_TYPES, *BYTES_TYPES.values(), pa.null()}
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
_FIELDS_SHOWN, _FIELD_NAME_LENGTH = 30, 60


class Absent(NamedTuple):
    """Stands for a field that this JSON record lacks."""

    record: dict[str, Any] | bytes  # or its line, which is parsed only for a message

    def problem(self, name: str, option: str = "text_field") -> Message:
        """Say that the field is missing, and list the fields that the record has."""
        record = json.loads(self.record) if isinstance(self.record, bytes) else self.record
        return missing_field(name, _field_names(record), option)


def taken(column: Column, rows: I64) -> Column:
    """Return these rows of a column."""
    if np.array_equal(rows, np.arange(len(column))):
        return column
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    return column.take(to_arrow(rows))


def holds_text(kind: pa.DataType) -> bool:
    """Return whether a type is strings or bytes, in any layout, or only nulls."""
    if isinstance(kind, pa.BaseExtensionType):
        return False
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in _TEXT_TYPES


def holds_json(kind: pa.DataType) -> bool:
    """Return whether a type is Arrow's JSON type, or has that at some depth."""
    return isinstance(kind, pa.JsonType) or any(holds_json(f.type) for f in children_of(kind))


def is_lacking(value: Any) -> bool:
    """Return whether a value is null or absent."""
    return value is None or type(value) is Absent


def is_present(column: Column) -> bool:
    """Return whether some record has the field, if only as a null."""
    if isinstance(column, list):
        return any(type(value) is not Absent for value in column)
    return bool(column.type != pa.null())


def python_values(column: Column) -> list[Any]:
    """Return a column's values as JSON would give them. Bytes that are not UTF-8 stay bytes."""
    if isinstance(column, list):
        return column
    kind = column.type
    if pa.types.is_timestamp(kind):  # Python has no nanoseconds
        column = column.cast(pa.timestamp("us"), safe=False)
    values: list[Any] = _converter(pa.list_(kind))(column.to_pylist())
    return values


@lru_cache(256)
def _converter(kind: pa.DataType) -> Callable[[Any], Any]:
    """Return a function that turns a value of this type into what JSON would give.

    In a table, each object has the keys of all the others, and a map is a list of pairs.
    """
    if isinstance(kind, pa.JsonType):
        return json.loads
    if pa.types.is_dictionary(kind):
        return _converter(kind.value_type)
    if pa.types.is_struct(kind):
        fields = {field.name: _converter(field.type) for field in kind}
        return lambda row: {key: fields[key](v) for key, v in row.items() if v is not None}
    if pa.types.is_map(kind):
        item = _converter(kind.item_type)
        return lambda pairs: {key: item(v) for key, v in pairs if v is not None}
    if kind.num_fields == 1 and not pa.types.is_union(kind):  # a list, in any layout
        item = _converter(kind.field(0).type)
        return lambda values: [None if v is None else item(v) for v in values]
    if kind in (pa.float32(), pa.float16()):  # 2.6, and not 2.5999999046325684
        narrow = np.dtype(f"f{kind.byte_width}").type
        return lambda number: float(str(narrow(number)))
    return _decoded if kind in BYTES_TYPES.values() else lambda value: value


def _decoded(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def spelling(value: Any) -> str | None:
    """Return a value's text as an ID, a source or a template's field. A null or a NaN has none.

    The float 2.0 is `2`, the decimal 2.50 is `2.5`, and a time is `2024-01-31 09:30:00`, in UTC.
    """
    if type(value) is str:
        return value if value.isascii() else SURROGATE.sub("\ufffd", value)
    if is_lacking(value) or value != value:
        return None
    if type(value) in (float, Decimal):
        digits = format(Decimal(str(value)), "f") if value else "0"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if type(value) in (bool, list, dict):
        return spelling(json.dumps(_canonical(value), ensure_ascii=False, default=spelling))
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return value.hex() if type(value) is bytes else str(value)


def _canonical(value: Any) -> Any:
    """Drop what a table cannot keep: the order of keys, null keys, and the `.0` of a number."""
    if type(value) is dict:
        items = sorted((str(key), _canonical(item)) for key, item in value.items())
        return {key: item for key, item in items if item is not None}
    if type(value) is list:
        return list(map(_canonical, value))
    return json.loads(spelling(value) or "null") if type(value) in (float, Decimal) else value


def as_strings(column: Column) -> pa.LargeStringArray:
    """Return the `spelling` of each value."""
    if not isinstance(column, list) and (
        holds_text(column.type) or pa.types.is_integer(column.type)
    ):
        with suppress(pa.ArrowInvalid):  # Arrow spells these as we do, and faster
            return column.cast(pa.large_string())
    return pa.array(map(spelling, python_values(column)), pa.large_string())


def rounded_ids(column: Column) -> dict[int, Message]:
    """Return a cause, by row, for each ID that is a float so large that it has lost digits."""
    if isinstance(column, list):
        values, limit = column, EXACT_BELOW
    elif pa.types.is_floating(column.type):
        values, limit = column.to_pylist(), 2 ** (np.finfo(f"f{column.type.byte_width}").nmant + 1)
    else:
        return {}
    return {
        row: Message(
            "the ID {!r} is a float that has lost digits, so {exclude_ids} cannot match it. "
            "Write the IDs as integers or strings",
            value,
        )
        for row, value in enumerate(values)
        if type(value) is float and abs(value) >= limit
    }


def kind_of(value: Any) -> str:
    """Name the kind of a JSON value, for a message."""
    return "null" if value is None else _KINDS.get(type(value), "a number")


def _field_names(record: dict[str, Any], depth: int = 3) -> Iterator[str]:
    """Yield the dotted names of a record's fields."""
    for key, value in record.items():
        if type(value) is dict and value and depth:
            yield from (f"{key}.{name}" for name in _field_names(value, depth - 1))
        else:
            yield key


def missing_field(name: str, present: Iterable[str], option: str = "text_field") -> Message:
    """Say that a field is missing, and which fields there are."""
    names = [repr(field[:_FIELD_NAME_LENGTH]) for field in present]
    if len(names) > _FIELDS_SHOWN:
        names[_FIELDS_SHOWN:] = ["..."]
    shown = ", ".join(names) or "none"
    return Message("there is no field {!r}; the fields are {}. {}", name, shown, remedy_in(option))


def remedy_in(option: str) -> Message:
    """Say what to do when this option names a field that does not exist."""
    if option == "where":
        return Message("Mend {where}, in which a string takes single quotes")
    if option == "exclude_ids":
        return Message(
            "Give {exclude_ids} records with that field, or an ID on each line of a .txt"
        )
    return Message("Choose one with {}", named(option))


def not_text(name: str, value: Any, option: str) -> Message:
    """Say that a field's value is not a string."""
    cause = f"the field {name!r} is {kind_of(value)}, not a string"
    return Message("{}. Choose another with {}, dotted if it is nested", cause, named(option))
