"""Take the text and other fields out of JSON, in Python. This is the JSON kernel's reference."""

import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from bpe_spark.chat.messages import is_message
from bpe_spark.errors import Message
from bpe_spark.readers.filter.columns import Absent, kind_of, not_text
from bpe_spark.readers.sink import Record, RecordSink

_MISSING = object()
# Files joined with `cat` leave byte order marks between records; RFC 7464 puts U+001E there.
_GAP = re.compile("[ \t\r\n\ufeff\x1e]*")
_DECODER = json.JSONDecoder()


def parse_values(data: bytes, line: int, offset: int, sink: RecordSink) -> list[Any]:
    """The JSON values in `data`. If any is faulty there are none, and one reject."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:  # json also takes NaN, lone surrogates and several values
        pass
    else:
        if not _may_be_rounded(value, sink):
            return [value]
    if not sink.is_decodable(data, line, offset):
        return []
    text, values, position = data.decode(), [], 0
    try:
        while (gap := _GAP.match(text, position)) and gap.end() < len(text):
            value, position = _DECODER.raw_decode(text, gap.end())
            values.append(value)
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        cause = f"invalid JSON at character {error.pos + 1} of the record: {problem}"
        sink.reject(line, Message("{}. Mend it, or check {input_format}", cause))
    except (RecursionError, ValueError):
        sink.reject(line, "the JSON is nested too deeply or has too long a number")
    else:
        return values
    return []


def _may_be_rounded(record: Any, sink: RecordSink) -> bool:
    """orjson reads an integer of over 64 bits as a float."""
    for _, name, _, _ in sink.fields if type(record) is dict else ():
        number = find_field(record, name) if "." in name else record.get(name)
        if type(number) is float and abs(number) >= 2**63:
            return True
    return False


def line_records(data: bytes, line: int, offset: int, sink: RecordSink) -> Iterator[Record]:
    """The records on a line of JSON Lines: one, unless files were joined."""
    for value in parse_values(data, line, offset, sink):
        is_array = type(value) is list and all(type(item) in (dict, list) for item in value)
        for item in value if is_array and not are_messages(value, sink) else [value]:
            yield from value_records(item, line, len(data), sink)


def value_records(value: Any, line: int, size: int, sink: RecordSink) -> Iterator[Record]:
    """The value's record, unless it is rejected. It took about `size` bytes."""
    if are_messages(value, sink):
        value = {sink.main_field: value}
    if type(value) is not dict:
        sink.reject(line, f"the record is {kind_of(value)}, not an object")
        return
    absent = Absent(value)
    values = [
        find_field(value, name) if "." in name else value.get(name, absent)
        for _, name, _, _ in sink.fields
    ]
    if sink.options.chat:
        values.append(value)
    if sink.options.reads_fields:
        yield Record(b"", line, values, size)
    elif (text := text_of(find_field(value, sink.options.text_field), line, sink)) is not None:
        yield Record(text, line, values)


def are_messages(value: Any, sink: RecordSink) -> bool:
    """Tell a bare list of messages, which is one conversation, from an array of records."""
    if type(value) is not list or not value or not (field := sink.options.messages_field):
        return False
    return is_message(value[0]) and type(find_field(value[0], field)) is Absent


def text_of(value: Any, line: int, sink: RecordSink) -> bytes | None:
    """The text in the value of a record's text field, unless the record is rejected."""
    if value is None or type(value) is str:
        return sink.encode_text(value or "")
    name = sink.options.text_field
    if type(value) is Absent:
        sink.reject(line, value.problem(name))
    else:
        sink.reject(line, not_text(name, value, "text_field"))
    return None


def find_field(record: Any, name: str) -> Any:
    """Follow a dotted name, or else take it as one key. Below a null, all is null."""
    if type(record) is dict and "." not in name:  # the usual case, at half the cost
        return record[name] if name in record else Absent(record)
    value = record
    for key in name.split("."):
        if value is None:
            break
        value = value.get(key, _MISSING) if type(value) is dict else _MISSING
    if value is _MISSING and type(record) is dict:
        value = record.get(name, _MISSING)
    return Absent(record) if value is _MISSING else value
