"""Read a text file: as one document, a document a line, or documents between separators."""

import re
from collections.abc import Iterator

import numpy as np

from bpe_spark.arrays import I64, Texts, offsets_of, padded
from bpe_spark.pretokenize.split_points import SplitPointFinder
from bpe_spark.readers.batch import BATCH_BYTES, Batch
from bpe_spark.readers.content import Content, open_content
from bpe_spark.readers.lines import (
    CUT_CONTEXT,
    NEWLINE,
    LineBuffer,
    after_newline,
    line_buffers,
    segment_content,
)
from bpe_spark.readers.sink import Record, RecordSink
from bpe_spark.readers.utf8 import invalid_texts

_RETURN = ord("\r")
_BLANK_LINES = re.compile(rb"\n(?:[ \t]*+\r?\n)++")
_LEADING_BLANK_LINES = re.compile(rb"(?:[ \t]*+\r?(?:\n|\Z))*")
# How far back a search goes on from, in case a separator lay across the end of a read.
_BLANK_LINE_BYTES = 1 << 12


def read_text(content: Content, sink: RecordSink) -> Iterator[Batch]:
    if sink.options.split_on == "line":
        return _read_lines(segment_content(content, sink, after_newline), sink)
    if sink.options.split_on:
        return sink.accept_each(_separated_records(content, sink, sink.options.split_on))
    if find_split_point := sink.find_split_point:
        return _stream_document(
            segment_content(content, sink, find_split_point), sink, find_split_point
        )
    if not sink.segment.is_whole:
        raise ValueError("A file that was cut at split points must be read with find_split_point.")
    return _read_document(content, sink)


def _read_document(content: Content, sink: RecordSink) -> Iterator[Batch]:
    """Read the whole file as one text."""
    limit = sink.options.max_document_bytes
    if content.is_plain and sink.segment.nbytes - content.offset > limit:
        sink.reject_too_long(1)
        return
    data = bytearray()
    while len(data) <= limit and (chunk := content.stream.read(BATCH_BYTES)):
        data += chunk
    if len(data) > limit:
        sink.reject_too_long(1)
    elif texts := _valid_text(data, 1, content.offset, sink):
        del data
        yield from sink.accept(texts, np.ones(1, np.int64))


def _stream_document(
    content: Content, sink: RecordSink, find_split_point: SplitPointFinder
) -> Iterator[Batch]:
    """Read the file as one document in several texts, so that it need not fit in memory."""
    is_one_read = content.is_plain and sink.segment.nbytes < BATCH_BYTES
    if sink.options.on_error == "skip" and not is_one_read:
        # What has been yielded cannot be taken back, so look for faults first.
        with open_content(sink.segment.input, sink.options) as again:
            for _ in _chunks(again, sink, find_split_point):
                pass
        if sink.counts.rejected:
            return
    for texts in _chunks(content, sink, find_split_point):
        yield sink.batch(texts, np.ones(1, np.int64))
    if sink.segment.start == 0 and sink.counts.text_bytes:
        sink.counts.documents += 1


def _chunks(
    content: Content, sink: RecordSink, find_split_point: SplitPointFinder
) -> Iterator[Texts]:
    """Yield the document in pieces that end at safe split points. Stop at any fault."""
    held = bytearray()
    line, offset = 1, content.offset
    while True:
        chunk = content.stream.read(BATCH_BYTES)
        is_last = len(chunk) < BATCH_BYTES
        split_point = len(chunk) if is_last else _late_split_point(chunk, find_split_point)
        held += memoryview(chunk)[:split_point]
        if len(held) > max(sink.options.max_document_bytes, 2 * BATCH_BYTES):
            sink.reject_too_long(line)
            return
        if split_point is None:
            continue
        if not held or not (texts := _valid_text(held, line, offset, sink)):
            return
        yield texts
        if is_last:
            return
        line += int(np.count_nonzero(texts.data[: texts.nbytes] == NEWLINE))
        held, offset = bytearray(chunk[split_point:]), offset + len(held)


def _late_split_point(chunk: bytes, find_split_point: SplitPointFinder) -> int | None:
    """Find a safe split point near the chunk's end or, failing that, anywhere in it."""
    for start in (max(len(chunk) - 1024, CUT_CONTEXT), CUT_CONTEXT):
        split_point = find_split_point(chunk, start)
        if split_point is not None and split_point <= len(chunk) - CUT_CONTEXT:
            return split_point
    return None


def _valid_text(data: bytearray, line: int, offset: int, sink: RecordSink) -> Texts | None:
    """Return the data as one text, or reject it on the line of its first invalid byte."""
    texts = Texts(padded(data), offsets_of([len(data)]))
    for _, error in invalid_texts(texts):
        sink.reject(
            line + data.count(b"\n", 0, error.start), sink.undecodable(offset + error.start)
        )
        return None
    return texts


def _read_lines(content: Content, sink: RecordSink) -> Iterator[Batch]:
    line_count = 0
    for buffer in line_buffers(content, sink):
        if buffer.size == 0:
            line_count += 1
            sink.reject_too_long(line_count)
            continue
        texts, starts = _cut_lines(buffer)
        lines = np.arange(line_count + 1, line_count + 1 + len(texts))
        line_count += len(texts)
        if not any(invalid_texts(texts)):
            yield from sink.accept(texts, lines)
            continue
        yield from sink.accept_each(
            Record(text, line)
            for text, line, start in zip(texts.to_list(), lines.tolist(), starts, strict=True)
            if sink.is_decodable(text, line, buffer.offset + int(start))
        )
    sink.lines = line_count


def _cut_lines(buffer: LineBuffer) -> tuple[Texts, I64]:
    """Return the buffer's lines without their endings, and where each begins."""
    data = buffer.data[: buffer.size]
    kept = data != NEWLINE
    ends = np.flatnonzero(~kept)
    starts = np.append(0, ends[:-1] + 1)
    has_return = data[ends - 1] == _RETURN
    kept[ends[has_return] - 1] = False
    return Texts(padded(data[kept]), offsets_of(ends - starts - has_return)), starts


def _separated_records(content: Content, sink: RecordSink, split_on: str) -> Iterator[Record]:
    by_blank_lines = split_on == "blank-line"
    separator = _BLANK_LINES if by_blank_lines else re.compile(re.escape(split_on.encode()))
    overlap = _BLANK_LINE_BYTES if by_blank_lines else len(split_on.encode())
    for text, line, offset in _between_separators(content, sink, separator, overlap):
        if by_blank_lines and (blank := _LEADING_BLANK_LINES.match(text)):
            line, offset = line + blank[0].count(b"\n"), offset + blank.end()
            text = text[blank.end() :].removesuffix(b"\n").removesuffix(b"\r")
            if not text:
                continue
        if sink.is_decodable(text, line, offset):
            yield Record(text, line)


def _between_separators(
    content: Content, sink: RecordSink, separator: re.Pattern[bytes], overlap: int
) -> Iterator[tuple[bytes, int, int]]:
    """Yield each text between separators, with its line and offset. Reject one that is too long.

    A separator may lie across two reads, so the last `overlap` bytes are searched again.
    """
    held = bytearray()
    line, offset, dropping = 1, content.offset, False
    while chunk := content.stream.read(BATCH_BYTES):
        searched, start = max(len(held) - overlap, 0), 0
        held += chunk
        for first, last in [match.span() for match in separator.finditer(held, searched)]:
            if not dropping:
                yield bytes(held[start:first]), line, offset + start
            line, start, dropping = line + held.count(b"\n", start, last), last, False
        surplus = len(held) - overlap - start
        if surplus > (0 if dropping else sink.options.max_document_bytes):
            if not dropping:
                sink.reject_too_long(line)
            line += held.count(b"\n", start, start + surplus)
            start, dropping = start + surplus, True
        del held[:start]
        offset += start
    if held and not dropping:
        yield bytes(held), line, offset
