"""Read JSON Lines: a buffer at a time in the kernel, and unusual lines in Python."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Texts
from bpe_spark.readers.batch import BATCH_ROWS, Batch
from bpe_spark.readers.content import Content
from bpe_spark.readers.formats.json_kernel import (
    BLANK,
    FOR_PYTHON,
    WITH_ID,
    Field,
    Rows,
    parse_lines,
)
from bpe_spark.readers.formats.json_records import line_records
from bpe_spark.readers.lines import BUFFER_PADDING, LineBuffer, after_newline, line_buffers, narrow
from bpe_spark.readers.sink import Record, RecordSink


def read_json_lines(content: Content, sink: RecordSink) -> Iterator[Batch]:
    content = narrow(content, sink, after_newline)
    if sink.options.reads_fields:
        return sink.accept_each(_parsed_in_python(content, sink))
    return _parsed_in_kernel(content, sink)


def _parsed_in_python(content: Content, sink: RecordSink) -> Iterator[Record]:
    """For fields of any type."""
    line, limit = 0, sink.options.max_document_bytes
    for buffer in line_buffers(content, limit, sink.segment.nbytes):
        offset = buffer.offset
        for data in buffer.data[: max(buffer.size - 1, 0)].tobytes().split(b"\n"):
            line += 1
            if buffer.size == 0 or len(data) > limit:
                sink.reject_too_long(line)
            else:
                yield from line_records(data, line, offset, sink)
            offset += len(data) + 1
    sink.lines = line


def _parsed_in_kernel(content: Content, sink: RecordSink) -> Iterator[Batch]:
    """It takes one field beside the text, so each further one costs another pass."""
    options = sink.options
    text = Field.of(options.text_field)
    fields = [Field.of(field.name) for field in sink.fields] or [Field.of(None)]
    passed = 0
    for buffer in line_buffers(content, options.max_document_bytes, sink.segment.nbytes):
        if buffer.size == 0:
            passed += 1
            sink.reject_too_long(passed)
        start = 0
        while start < buffer.size:
            passes = [_empty_rows(buffer.size - start, bool(sink.fields)) for _ in fields]
            for field, rows in zip(fields, passes, strict=True):
                count = parse_lines(buffer.data, start, buffer.size, text, field, rows)
            lines = np.arange(passed + 1, passed + 1 + count)
            start, passed = int(rows.starts[count]), passed + count
            is_unusual = np.any([own.kinds[:count] == FOR_PYTHON for own in passes], axis=0)
            if is_unusual.any() or _has_long_line(rows, count, sink):
                records = _each_record(buffer, passes, lines, is_unusual.tolist(), sink)
                batches = list(sink.accept_each(records))
            else:
                batches = list(_accept_rows(passes, lines, sink))
            if start == buffer.size:  # one long line is then in memory once, not three times
                buffer = LineBuffer(np.empty(0, np.uint8), 0, 0)
            del rows, passes
            while batches:
                yield batches.pop(0)
    sink.lines = passed


def _empty_rows(size: int, with_field: bool) -> Rows:
    count = min(size, BATCH_ROWS)
    starts, text_offsets, id_offsets = np.empty((3, count + 1), np.int64)
    text_offsets[0] = id_offsets[0] = 0
    texts = np.empty(size + BUFFER_PADDING, np.uint8)
    ids = np.empty(size * with_field + BUFFER_PADDING, np.uint8)
    return Rows(np.empty(count, np.uint8), starts, texts, text_offsets, ids, id_offsets)


def _has_long_line(rows: Rows, count: int, sink: RecordSink) -> bool:
    return int(np.diff(rows.starts[: count + 1]).max()) - 1 > sink.options.max_document_bytes


def _accept_rows(passes: list[Rows], lines: I64, sink: RecordSink) -> Iterator[Batch]:
    rows = passes[0]
    kept = np.flatnonzero(rows.kinds[: len(lines)] != BLANK)
    texts = Texts(rows.texts, rows.text_offsets[np.append(0, kept + 1)])
    values = [_values(own, kept) for own in passes[: len(sink.fields)]]
    return sink.accept(texts, lines[kept], values)


def _values(rows: Rows, kept: I64) -> pa.Array:
    """The other rows have none."""
    offsets = rows.id_offsets[np.append(0, kept + 1)]
    is_present = np.packbits(rows.kinds[kept] == WITH_ID, bitorder="little")
    buffers = (is_present, offsets, rows.ids[: offsets[-1]].tobytes())
    return pa.Array.from_buffers(pa.large_string(), len(kept), list(map(pa.py_buffer, buffers)))


def _each_record(
    buffer: LineBuffer, passes: list[Rows], lines: I64, is_unusual: list[bool], sink: RecordSink
) -> Iterator[Record]:
    rows, count = passes[0], len(lines)
    texts = Texts(rows.texts, rows.text_offsets[: count + 1]).to_list()
    columns = [_values(own, np.arange(count)).to_pylist() for own in passes[: len(sink.fields)]]
    starts, kinds = rows.starts[: count + 1].tolist(), rows.kinds[:count].tolist()
    for row, line in enumerate(lines.tolist()):
        start, end = starts[row], starts[row + 1] - 1
        if end - start > sink.options.max_document_bytes:
            sink.reject_too_long(line)
        elif is_unusual[row]:
            data = buffer.data[start:end].tobytes()
            yield from line_records(data, line, buffer.offset + start, sink)
        elif kinds[row] != BLANK:
            yield Record(texts[row], line, [column[row] for column in columns])
