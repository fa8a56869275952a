"""One field's values in some records.

A table gives an Arrow array, with its strings as bytes that are not yet checked. JSON gives a list
of its values. CSV, WET and folders' names give a list of strings, whatever those stand for.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from bpe_spark.arrays import I64
from bpe_spark.corpus.batch import to_arrow
from bpe_spark.errors import Message, named

Column: TypeAlias = "pa.Array | list[Any]"
SURROGATE = re.compile("[\ud800-\udfff]")
BYTES_TYPES = {
    pa.string(): pa.binary(),
    pa.large_string(): pa.large_binary(),
    pa.string_view(): pa.binary_view(),
}
_TEXT_TYPES = {*BYTES_TYPES, *BYTES_TYPES.values(), pa.null()}
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
_FIELDS_SHOWN, _FIELD_NAME_LENGTH = 30, 60


class Absent(NamedTuple):
    """Stands for a field that this JSON record lacks."""

    record: dict[str, Any]


def taken(column: Column, rows: I64) -> Column:
    if len(rows) == len(column):
        return column
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    return column.take(to_arrow(rows))


def holds_text(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return False
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in _TEXT_TYPES


def as_strings(column: Column) -> pa.LargeStringArray:
    """Values of any type, to name a document or its source by."""
    if isinstance(column, list):
        return pa.array(map(_as_string, column), pa.large_string())
    if not isinstance(column.type, pa.BaseExtensionType):  # a UUID would be cast as its bytes
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return column.cast(pa.large_string())
    values = (value.hex() if isinstance(value, bytes) else value for value in column.to_pylist())
    return pa.array([None if value is None else str(value) for value in values], pa.large_string())


def _as_string(value: Any) -> str | None:
    if value is None or type(value) is Absent:
        return None
    text = value if type(value) is str else json.dumps(value, ensure_ascii=False)
    return SURROGATE.sub("\ufffd", text)


def kind_of(value: Any) -> str:
    """Of a JSON value, in words."""
    return "null" if value is None else _KINDS.get(type(value), "a number")


def field_names(record: dict[str, Any], depth: int = 3) -> Iterator[str]:
    for key, value in record.items():
        if type(value) is dict and value and depth:
            yield from (f"{key}.{name}" for name in field_names(value, depth - 1))
        else:
            yield key


def missing_field(name: str, present: Iterable[str], option: str = "text_field") -> Message:
    names = [repr(field[:_FIELD_NAME_LENGTH]) for field in present]
    shown = ", ".join(names[:_FIELDS_SHOWN] + ["..."] * (len(names) > _FIELDS_SHOWN)) or "none"
    return Message("there is no field {!r}; the fields are {}. {}", name, shown, remedy_in(option))


def remedy_in(option: str) -> Message:
    """For a wrong field's name in this option."""
    if option == "where":
        return Message("Mend {where}, in which a string takes single quotes")
    if option == "exclude_ids":
        return Message(
            "Give {exclude_ids} records with that field, or an ID on each line of a .txt"
        )
    return Message("Choose one with {}", named(option))


def not_text(name: str, value: Any, option: str) -> Message:
    cause = f"the field {name!r} is {kind_of(value)}, not a string"
    return Message("{}. Choose another with {}, dotted if it is nested", cause, named(option))
