"""Take the text and other fields out of JSON, in Python. This is the JSON kernel's reference."""

import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from bpe_spark.corpus.sink import Record, RecordSink, missing_field
from bpe_spark.errors import Message

_MISSING = object()
_SURROGATE = re.compile("[\ud800-\udfff]")
# Files joined with `cat` leave byte order marks between records; RFC 7464 puts U+001E there.
_GAP = re.compile("[ \t\r\n\ufeff\x1e]*")
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
_DECODER = json.JSONDecoder()


def parse_values(data: bytes, line: int, offset: int, sink: RecordSink) -> list[Any]:
    """The JSON values in `data`. If any is faulty there are none, and one reject."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:  # json also takes NaN, lone surrogates and several values
        pass
    else:
        if not any(type(_find(value, field.name)) is float for field in sink.fields):
            return [value]  # else it may be an integer over 64 bits, which orjson rounds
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


def line_records(data: bytes, line: int, offset: int, sink: RecordSink) -> Iterator[Record]:
    """The records on a line of JSON Lines: one, unless files were joined."""
    for value in parse_values(data, line, offset, sink):
        is_array = type(value) is list and all(type(item) is dict for item in value)
        for item in value if is_array else [value]:
            yield from value_records(item, line, sink)


def value_records(value: Any, line: int, sink: RecordSink) -> Iterator[Record]:
    """The value's record, unless it is rejected."""
    name = sink.options.text_field
    text = _find(value, name)
    if type(value) is not dict:
        sink.reject(line, f"the record is {_kind(value)}, not an object")
    elif text is _MISSING:
        sink.reject(line, missing_field(name, _field_names(value)))
    elif text is not None and type(text) is not str:
        cause = f"the field {name!r} is {_kind(text)}, not a string"
        sink.reject(
            line, Message("{}. Choose another with {text_field}, dotted if it is nested", cause)
        )
    else:
        values = [_as_text(_find(value, field.name)) for field in sink.fields]
        yield Record(encode_text(text or "", sink), line, values)


def encode_text(text: str, sink: RecordSink) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        mended, count = _SURROGATE.subn("\ufffd", text)
        sink.counts.replaced_surrogates += count
        return mended.encode()


def _find(record: Any, name: str) -> Any:
    """Follow a dotted name, or else take it as one key. Below a null, all is null."""
    value = record
    for key in name.split("."):
        if value is None:
            break
        value = value.get(key, _MISSING) if type(value) is dict else _MISSING
    return record.get(name, _MISSING) if value is _MISSING and type(record) is dict else value


def _as_text(value: Any) -> str | None:
    if value is None or value is _MISSING:
        return None
    text = value if type(value) is str else json.dumps(value, ensure_ascii=False)
    return _SURROGATE.sub("\ufffd", text)


def _field_names(record: dict[str, Any], depth: int = 3) -> Iterator[str]:
    for key, value in record.items():
        if type(value) is dict and value and depth:
            yield from (f"{key}.{name}" for name in _field_names(value, depth - 1))
        else:
            yield key


def _kind(value: Any) -> str:
    return "null" if value is None else _KINDS.get(type(value), "a number")
