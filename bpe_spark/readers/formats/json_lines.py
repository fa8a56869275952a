"""Read JSON Lines: a buffer at a time in the kernel, and unusual lines in Python.

The kernel finds whichever fields the sink wants, and this module makes a column of each. Strings
become an Arrow array, so a text is never a Python object. Other values become a list.
"""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from bpe_spark.arrays import I64, U8, Array, Texts, offsets_of, padded
from bpe_spark.readers.batch import Batch, to_arrow
from bpe_spark.readers.content import Content
from bpe_spark.readers.filter.columns import Absent, Column, python_values
from bpe_spark.readers.formats.json_kernel import (
    ABSENT,
    FOR_PYTHON,
    INTEGER,
    NULL,
    OTHER,
    PARSED,
    STRING,
    KeyPath,
    Keys,
    Rows,
    parse_lines,
)
from bpe_spark.readers.formats.json_records import line_records
from bpe_spark.readers.lines import LineBuffer, after_newline, line_buffers, segment_content
from bpe_spark.readers.sink import Record, RecordSink


def read_json_lines(content: Content, sink: RecordSink) -> Iterator[Batch]:
    names = [sink.main_field, *(field.name for field in sink.fields)]
    # A dotted name may lead through objects, or be one key.
    paths = list(dict.fromkeys(path for name in names for path in [*_paths_down_to(name), (name,)]))
    keys = Keys.of(paths, main=_paths_down_to(sink.main_field)[-1])
    sink.lines = 0
    for buffer in line_buffers(segment_content(content, sink, after_newline), sink):
        if buffer.size == 0:
            sink.lines += 1
            sink.reject_too_long(sink.lines)
        start = 0
        while start < buffer.size:
            parsed = _ParsedLines(buffer, start, paths, keys, sink.batch_rows)
            batches = list(_accept(parsed, sink))
            start, sink.lines = int(parsed.starts[-1]), sink.lines + len(parsed.line_kinds)
            # Let go before yielding, so that a long line is in memory once and not three times.
            if start == buffer.size:
                buffer = LineBuffer(np.empty(0, np.uint8), 0, 0)
            del parsed
            while batches:
                yield batches.pop(0)


def _paths_down_to(name: str) -> list[KeyPath]:
    """Return `[("a",), ("a", "b")]` for the name `a.b`."""
    keys = tuple(name.split("."))
    return [keys[: depth + 1] for depth in range(len(keys))]


class _ParsedLines:
    """Up to `max_rows` lines of a buffer, and the values that the kernel found in them."""

    def __init__(
        self, buffer: LineBuffer, start: int, paths: list[KeyPath], keys: Keys, max_rows: int
    ) -> None:
        self.buffer, self._paths, self._main_key = buffer, paths, keys.main
        nbytes = buffer.size - start
        self._rows = Rows.empty(min(nbytes, max_rows), keys, nbytes)
        count = parse_lines(buffer.data, start, buffer.size, keys, self._rows)
        self.line_kinds, self.starts = self._rows.line_kinds[:count], self._rows.starts[: count + 1]

    def line(self, row: int) -> bytes:
        return self.buffer.data[self.starts[row] : self.starts[row + 1] - 1].tobytes()

    def key_kinds(self, path: KeyPath) -> U8:
        """Return the kind of this key's value in each line."""
        return self._rows.kinds[: len(self.line_kinds), self._paths.index(path)]

    def kinds(self, name: str) -> U8:
        """Return the kind of a field's value in each line. Below a null, all is null."""
        *parents, kinds = map(self.key_kinds, _paths_down_to(name))
        for parent_kinds in parents:
            kinds = np.where(parent_kinds == NULL, np.uint8(NULL), kinds)
        return kinds

    def bytes_of(self, name: str, kind: int, rows: I64) -> Texts:
        """Return a field's strings, or the JSON of another kind. Other kinds' rows are empty."""
        key = self._paths.index(_paths_down_to(name)[-1])
        is_of_kind = self.kinds(name)[rows] == kind
        spans = self._rows.spans[rows, key]
        offsets = offsets_of(np.where(is_of_kind, spans[:, 1] - spans[:, 0], 0))
        source = self._rows.texts if key == self._main_key else self._rows.strings
        source = source if kind == STRING else self.buffer.data
        # These pieces are a gap, a value, a gap, a value, and so on.
        pieces = Texts(source, np.append(0, spans[is_of_kind]))
        if pieces.nbytes == offsets[-1] and source is self._rows.texts:
            return Texts(source, offsets)  # there are no gaps, so nothing is copied
        values = pieces.to_arrow().take(to_arrow(np.arange(1, len(pieces), 2)))
        return Texts(padded(memoryview(values.buffers()[2] or b"")[: offsets[-1]]), offsets)

    def column(self, name: str, rows: I64, as_text: bool) -> Column:
        """Return a field's values. With `as_text`, as for an ID, integers may be strings."""
        kinds = self.kinds(name)[rows]
        is_null = (kinds == NULL) | ((kinds == ABSENT) & as_text)
        for kind in (STRING, INTEGER) if as_text else (STRING,):
            if np.all(is_null | (kinds == kind)):
                return _string_array(self.bytes_of(name, kind, rows), is_null)

        def of_kind(kind: int) -> list[bytes]:
            return self.bytes_of(name, kind, rows[kinds == kind]).to_list()

        values: dict[int, Iterator[Any]] = {
            ABSENT: (Absent(self.line(row)) for row in rows[kinds == ABSENT].tolist()),
            NULL: repeat(None),
            STRING: map(bytes.decode, of_kind(STRING)),
            INTEGER: map(int, of_kind(INTEGER)),
            OTHER: iter(orjson.loads(b"[%b]" % b",".join(of_kind(OTHER)))),
        }
        return [next(values[kind]) for kind in kinds.tolist()]


def _string_array(texts: Texts, is_null: Array) -> pa.Array:
    buffers = (np.packbits(~is_null, bitorder="little"), texts.offsets, texts.data[: texts.nbytes])
    return pa.Array.from_buffers(pa.large_string(), len(texts), list(map(pa.py_buffer, buffers)))


def _accept(parsed: _ParsedLines, sink: RecordSink) -> Iterator[Batch]:
    """Hand the lines to the sink: as columns, or one by one if some need Python."""
    for_python = _needs_python(parsed, sink)
    rows = np.flatnonzero((parsed.line_kinds == PARSED) & ~for_python)
    if sink.options.reads_fields:  # the sink makes the text from the fields
        texts = Texts(padded(b""), np.zeros(len(rows) + 1, np.int64))
    else:
        texts = parsed.bytes_of(sink.main_field, STRING, rows)
    columns = [parsed.column(field.name, rows, bool(field.column)) for field in sink.fields]
    if for_python.any():
        yield from sink.accept_each(_records(parsed, for_python, texts, columns, sink))
    elif len(rows):
        yield from sink.accept(texts, sink.lines + 1 + rows, columns)


def _needs_python(parsed: _ParsedLines, sink: RecordSink) -> Array:
    """Return a mask of the lines for which the kernel's findings are not enough."""
    options, is_object = sink.options, parsed.line_kinds == PARSED
    for_python: Array = parsed.line_kinds == FOR_PYTHON
    for_python |= np.diff(parsed.starts) - 1 > options.max_document_bytes
    if options.chat:  # all of a conversation's keys are checked, so the sink needs the whole record
        for_python |= is_object
    for name in (sink.main_field, *(field.name for field in sink.fields)):
        if "." in name:  # the record may have it as one key
            for_python |= parsed.key_kinds((name,)) != ABSENT
    if not options.reads_fields:  # a record without a text is rejected, and Python says why
        kinds = parsed.kinds(sink.main_field)
        for_python |= is_object & (kinds != STRING) & (kinds != NULL)
    return for_python


def _records(
    parsed: _ParsedLines, for_python: Array, texts: Texts, columns: list[Column], sink: RecordSink
) -> Iterator[Record]:
    """Yield every line's records in order. `texts` and `columns` hold those of the kernel."""
    from_kernel = zip(texts.to_list(), *map(python_values, columns), strict=True)
    starts, is_object = parsed.starts.tolist(), (parsed.line_kinds == PARSED).tolist()
    for row, needs_python in enumerate(for_python.tolist()):
        line, size = sink.lines + 1 + row, starts[row + 1] - 1 - starts[row]
        if size > sink.options.max_document_bytes:
            sink.reject_too_long(line)
        elif needs_python:
            yield from line_records(
                parsed.line(row), line, parsed.buffer.offset + starts[row], sink
            )
        elif is_object[row]:
            text, *values = next(from_kernel)
            yield Record(text, line, values)
