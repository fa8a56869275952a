"""Parse JSON records in Python.

`line_records` reads a line of JSON Lines. It is the kernel's reference, and takes the lines that
the kernel finds unusual.

`read_json_stream` reads JSON that does not keep to a record a line: arrays, indented objects, and
both joined. It finds each record by its brackets and parses it alone, so memory does not grow with
the file. A bare string in such a file is a document's text.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from bpe_spark.chat.messages import is_message
from bpe_spark.errors import Message
from bpe_spark.readers.batch import BATCH_BYTES, Batch
from bpe_spark.readers.content import Content
from bpe_spark.readers.filter.columns import Absent, kind_of, not_text
from bpe_spark.readers.sink import Record, RecordSink

_MISSING = object()
# Files joined with `cat` leave byte order marks between records; RFC 7464 puts U+001E there.
_GAP = re.compile("[ \t\r\n\ufeff\x1e]*")
_DECODER = json.JSONDecoder()
_SPACES = re.compile(rb"(?:[ \t\r\n\x1e]++|\xef\xbb\xbf)*+")
# No string holds a newline, so one that lacks its closing quote spoils no more than its line.
_STRING = rb'"(?:[^"\\\n]++|\\[^\n]?)*+(?:"|\n|\Z)'
_UP_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|' + _STRING + rb")*+")
_SCALAR = re.compile(_STRING + rb'|.[^\s,"\[\]{}]*+', re.DOTALL)
_CANNOT_CONTINUE = "and the records after it cannot be found. Mend the file or write it again"


def _parse_values(data: bytes, line: int, offset: int, sink: RecordSink) -> list[Any]:
    """Return the JSON values in `data`. If any is faulty, reject it all and return none."""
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
    """Return whether a wanted field may be an integer of over 64 bits, which orjson rounds."""
    if type(record) is not dict:
        return False
    for field in sink.fields:
        value = find_field(record, field.name) if "." in field.name else record.get(field.name)
        if type(value) is float and abs(value) >= 2**63:
            return True
    return False


def line_records(data: bytes, line: int, offset: int, sink: RecordSink) -> Iterator[Record]:
    """Yield the records on a line of JSON Lines: one, unless files were joined."""
    for value in _parse_values(data, line, offset, sink):
        is_array = type(value) is list and all(type(item) in (dict, list) for item in value)
        for item in value if is_array and not _are_messages(value, sink) else [value]:
            yield from _value_records(item, line, len(data), sink)


def _value_records(value: Any, line: int, size: int, sink: RecordSink) -> Iterator[Record]:
    """Yield the record in a parsed value of about `size` bytes, or reject it."""
    if _are_messages(value, sink):
        value = {sink.main_field: value}
    if type(value) is not dict:
        sink.reject(line, f"the record is {kind_of(value)}, not an object")
        return
    absent = Absent(value)  # shared, since making one for each missing field is slow
    values = [
        find_field(value, field.name) if "." in field.name else value.get(field.name, absent)
        for field in sink.fields
    ]
    if sink.options.chat:
        values.append(value)
    if sink.options.reads_fields:
        yield Record(b"", line, values, size)
    elif (text := text_of(find_field(value, sink.options.text_field), line, sink)) is not None:
        yield Record(text, line, values)


def _are_messages(value: Any, sink: RecordSink) -> bool:
    """Tell a bare list of messages, which is one conversation, from an array of records."""
    if type(value) is not list or not value or not (field := sink.options.messages_field):
        return False
    return is_message(value[0]) and type(find_field(value[0], field)) is Absent


def text_of(value: Any, line: int, sink: RecordSink) -> bytes | None:
    """Return the value of a text field as UTF-8, or reject the record and return None."""
    if value is None or type(value) is str:
        return sink.encode_text(value or "")
    name = sink.options.text_field
    if type(value) is Absent:
        sink.reject(line, value.problem(name))
    else:
        sink.reject(line, not_text(name, value, "text_field"))
    return None


def find_field(record: Any, name: str) -> Any:
    """Return a field's value, or an `Absent`.

    A dotted name is followed key by key, and failing that is taken as one key. Below a null, all
    is null.
    """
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


def read_json_stream(content: Content, sink: RecordSink) -> Iterator[Batch]:
    return sink.accept_each(_stream_records(_Cursor(content, sink), sink))


def _stream_records(cursor: "_Cursor", sink: RecordSink) -> Iterator[Record]:
    while token := cursor.peek():
        start, rejected = cursor.offset, sink.counts.rejected
        values = _array_items(cursor, sink) if token == b"[" else _next_values(cursor, sink)
        for value, line, size in values:
            if token == b"[" and _are_messages([value], sink):
                # The whole array is one conversation.
                value = [value, *(message for message, _, _ in values)]
                size = cursor.offset - start
                if sink.counts.rejected > rejected:  # one of its messages is damaged
                    continue
            record = {sink.main_field: value} if value is None or type(value) is str else value
            yield from _value_records(record, line, size, sink)


def _array_items(cursor: "_Cursor", sink: RecordSink) -> Iterator[tuple[Any, int, int]]:
    """Yield the values of the array that starts here."""
    cursor.take(1)
    while (token := cursor.peek()) != b"]":
        if not token:
            raise sink.failure(cursor.line, f"the JSON array is cut short, {_CANNOT_CONTINUE}")
        if token == b",":
            cursor.take(1)
        else:
            yield from _next_values(cursor, sink)
    cursor.take(1)


def _next_values(cursor: "_Cursor", sink: RecordSink) -> Iterator[tuple[Any, int, int]]:
    """Yield the value that starts here, unless it is rejected, with its line and its size."""
    line, offset = cursor.line, cursor.offset
    for value in _parse_values(cursor.take_value(), line, offset, sink):
        yield value, line, cursor.offset - offset


class _Cursor:
    """A place in the stream, with its line and byte offset."""

    def __init__(self, content: Content, sink: RecordSink) -> None:
        self._stream, self._sink = content.stream, sink
        self._data, self._at = b"", 0
        self.line, self.offset = 1, content.offset

    def peek(self) -> bytes:
        """Skip spaces and return the next byte, or nothing at the end of the stream."""
        while True:
            self.take(self._end_of(_SPACES, self._at) - self._at)
            if len(self._data) - self._at >= 3 or not self._read_more():  # 3 for a byte order mark
                return self._data[self._at : self._at + 1]

    def take(self, size: int) -> bytes:
        taken = self._data[self._at : self._at + size]
        self._at += size
        self.line, self.offset = self.line + taken.count(b"\n"), self.offset + size
        return taken

    def take_value(self) -> bytes:
        """Consume the value that starts here, and return its bytes."""
        limit = self._sink.options.max_document_bytes
        while (end := self._value_end()) is None or end == len(self._data):
            if len(self._data) - self._at > limit:
                raise self._sink.failure(self.line, self._sink.too_long())
            if not self._read_more():
                if end is None:
                    raise self._sink.failure(
                        self.line, f"the record never ends, {_CANNOT_CONTINUE}"
                    )
                break
        return self.take(end - self._at)

    def _value_end(self) -> int | None:
        """Return where the value that starts here ends, or None if that is not read yet."""
        data, at, depth = self._data, self._at, 0
        if data[at] not in b"{[":
            return self._end_of(_SCALAR, at)
        while at < len(data):
            depth += 1 if data[at] in b"{[" else -1
            if depth == 0:
                return at + 1
            at = self._end_of(_UP_TO_BRACKET, at + 1)
        return None

    def _end_of(self, pattern: re.Pattern[bytes], start: int) -> int:
        match = pattern.match(self._data, start)
        return match.end() if match else start

    def _read_more(self) -> bool:
        """Double what is held, so that a long record is scanned only a few times."""
        chunk = self._stream.read(max(BATCH_BYTES, len(self._data) - self._at))
        if chunk:
            self._data, self._at = self._data[self._at :] + chunk, 0
        return bool(chunk)
