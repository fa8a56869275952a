"""Read JSON Lines: a buffer at a time in the kernel, and unusual lines in Python."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from bpe_spark.arrays import I64, Texts
from bpe_spark.corpus.batch import BATCH_ROWS, DocumentBatch
from bpe_spark.corpus.content import Content
from bpe_spark.corpus.formats.json_kernel import (
    BLANK,
    FOR_PYTHON,
    WITH_ID,
    Field,
    Rows,
    parse_lines,
)
from bpe_spark.corpus.formats.json_records import line_records
from bpe_spark.corpus.lines import BUFFER_PADDING, LineBuffer, after_newline, line_buffers, narrow
from bpe_spark.corpus.sink import Record, RecordSink

if TYPE_CHECKING:
    import pyarrow as pa


def read_json_lines(content: Content, sink: RecordSink) -> Iterator[DocumentBatch]:
    options = sink.options
    fields = Field.of(options.text_field), Field.of(options.id_name if sink.with_ids else None)
    content = narrow(content, sink, after_newline)
    passed = 0
    for buffer in line_buffers(content, options.max_document_bytes, sink.segment.nbytes):
        if buffer.size == 0:
            passed += 1
            sink.reject_too_long(passed)
        start = 0
        while start < buffer.size:
            rows = _empty_rows(buffer.size - start, sink.with_ids)
            count = parse_lines(buffer.data, start, buffer.size, *fields, rows)
            lines = np.arange(passed + 1, passed + 1 + count)
            start, passed = int(rows.starts[count]), passed + count
            if FOR_PYTHON in rows.kinds[:count] or _has_long_line(rows, count, sink):
                batches = list(sink.accept_each(_each_record(buffer, rows, lines, sink)))
            else:
                batches = list(_accept_rows(rows, lines, sink))
            if start == buffer.size:  # one long line is then in memory once, not three times
                buffer = LineBuffer(np.empty(0, np.uint8), 0, 0)
            del rows
            while batches:
                yield batches.pop(0)
    sink.lines = passed


def _empty_rows(size: int, with_ids: bool) -> Rows:
    count = min(size, BATCH_ROWS)
    starts, text_offsets, id_offsets = np.empty((3, count + 1), np.int64)
    text_offsets[0] = id_offsets[0] = 0
    texts = np.empty(size + BUFFER_PADDING, np.uint8)
    ids = np.empty(size * with_ids + BUFFER_PADDING, np.uint8)
    return Rows(np.empty(count, np.uint8), starts, texts, text_offsets, ids, id_offsets)


def _has_long_line(rows: Rows, count: int, sink: RecordSink) -> bool:
    return int(np.diff(rows.starts[: count + 1]).max()) - 1 > sink.options.max_document_bytes


def _accept_rows(rows: Rows, lines: I64, sink: RecordSink) -> Iterator[DocumentBatch]:
    kept = np.flatnonzero(rows.kinds[: len(lines)] != BLANK)
    bounds = np.append(0, kept + 1)
    ids = _ids(rows, kept, bounds) if sink.with_ids else None
    return sink.accept(Texts(rows.texts, rows.text_offsets[bounds]), lines[kept], ids)


def _ids(rows: Rows, kept: I64, bounds: I64) -> "pa.StringArray":
    import pyarrow as pa

    offsets = rows.id_offsets[bounds].astype(np.int32)
    is_present = np.packbits(rows.kinds[kept] == WITH_ID, bitorder="little")
    buffers = (is_present, offsets, rows.ids[: offsets[-1]].tobytes())
    return pa.Array.from_buffers(pa.string(), len(kept), list(map(pa.py_buffer, buffers)))


def _each_record(buffer: LineBuffer, rows: Rows, lines: I64, sink: RecordSink) -> Iterator[Record]:
    count = len(lines)
    texts = Texts(rows.texts, rows.text_offsets[: count + 1]).to_list()
    ids = Texts(rows.ids, rows.id_offsets[: count + 1]).to_list()
    starts, kinds = rows.starts[: count + 1].tolist(), rows.kinds[:count].tolist()
    for row, line in enumerate(lines.tolist()):
        start, end, kind = starts[row], starts[row + 1] - 1, kinds[row]
        if end - start > sink.options.max_document_bytes:
            sink.reject_too_long(line)
        elif kind == FOR_PYTHON:
            data = buffer.data[start:end].tobytes()
            yield from line_records(data, line, buffer.offset + start, sink)
        elif kind != BLANK:
            yield Record(texts[row], line, ids[row].decode() if kind == WITH_ID else None)
