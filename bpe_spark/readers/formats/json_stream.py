"""Read JSON that does not keep to a record a line: arrays, indented objects, and both joined.

Records are found by their brackets and parsed one by one, so memory does not grow with the file.
A string is taken as a document's text.
"""

import re
from collections.abc import Iterator
from typing import Any

from bpe_spark.readers.batch import BATCH_BYTES, Batch
from bpe_spark.readers.content import Content
from bpe_spark.readers.formats.json_records import are_messages, parse_values, value_records
from bpe_spark.readers.sink import Record, RecordSink

_SPACES = re.compile(rb"(?:[ \t\r\n\x1e]++|\xef\xbb\xbf)*+")
# No string holds a newline, so one that lacks its closing quote spoils no more than its line.
_STRING = rb'"(?:[^"\\\n]++|\\[^\n]?)*+(?:"|\n|\Z)'
_UP_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|' + _STRING + rb")*+")
_SCALAR = re.compile(_STRING + rb'|.[^\s,"\[\]{}]*+', re.DOTALL)
_NO_WAY_ON = "and the records after it cannot be found. Mend the file or write it again"


def read_json_stream(content: Content, sink: RecordSink) -> Iterator[Batch]:
    return sink.accept_each(_records(_Cursor(content, sink), sink))


def _records(cursor: "_Cursor", sink: RecordSink) -> Iterator[Record]:
    while token := cursor.peek():
        start, rejected = cursor.offset, sink.counts.rejected
        values = _items(cursor, sink) if token == b"[" else _values(cursor, sink)
        for value, line, size in values:
            if token == b"[" and are_messages([value], sink):
                value, size = [value, *(message for message, _, _ in values)], cursor.offset - start
                if sink.counts.rejected > rejected:  # one of its messages is damaged
                    continue
            record = {sink.main_field: value} if value is None or type(value) is str else value
            yield from value_records(record, line, size, sink)


def _items(cursor: "_Cursor", sink: RecordSink) -> Iterator[tuple[Any, int, int]]:
    """Yield the values of the array that starts here."""
    cursor.take(1)
    while (token := cursor.peek()) != b"]":
        if not token:
            raise sink.failure(cursor.line, f"the JSON array is cut short, {_NO_WAY_ON}")
        if token == b",":
            cursor.take(1)
        else:
            yield from _values(cursor, sink)
    cursor.take(1)


def _values(cursor: "_Cursor", sink: RecordSink) -> Iterator[tuple[Any, int, int]]:
    """Yield the value that starts here, unless it is rejected, with its line and its size."""
    line, offset = cursor.line, cursor.offset
    for value in parse_values(cursor.take_value(), line, offset, sink):
        yield value, line, cursor.offset - offset


class _Cursor:
    """A place in the stream, with its line and byte offset."""

    def __init__(self, content: Content, sink: RecordSink) -> None:
        self._stream, self._sink = content.stream, sink
        self._data, self._at = b"", 0
        self.line, self.offset = 1, content.offset

    def peek(self) -> bytes:
        """Pass spaces, and show the next byte if there is one."""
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
        limit = self._sink.options.max_document_bytes
        while (end := self._value_end()) is None or end == len(self._data):
            if len(self._data) - self._at > limit:
                raise self._sink.failure(self.line, self._sink.too_long())
            if not self._read_more():
                if end is None:
                    raise self._sink.failure(self.line, f"the record never ends, {_NO_WAY_ON}")
                break
        return self.take(end - self._at)

    def _value_end(self) -> int | None:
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
        """Doubles what is held, so that a long record is scanned only a few times."""
        chunk = self._stream.read(max(BATCH_BYTES, len(self._data) - self._at))
        if chunk:
            self._data, self._at = self._data[self._at :] + chunk, 0
        return bool(chunk)
