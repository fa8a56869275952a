"""Read a stream in buffers of whole lines, and find where a segment's bytes begin and end."""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, Any, NamedTuple

import numpy as np

from bpe_spark.arrays import PADDING, U8
from bpe_spark.readers.batch import BATCH_BYTES
from bpe_spark.readers.content import Content
from bpe_spark.readers.sink import RecordSink

# Returns the first place from a position on where the bytes may be cut, if there is one.
CutFinder = Callable[[bytes, int], int | None]

NEWLINE = ord("\n")
# The JSON kernel copies a window from anywhere inside a window.
BUFFER_PADDING = 3 * PADDING
# A finder looks at no more than this many bytes on either side of a cut.
CUT_CONTEXT = 3
_SEARCH_BYTES = 1 << 16
_LONG_BYTES = 4 * BATCH_BYTES


class LineBuffer(NamedTuple):
    """Whole lines, each with its newline: `data[:size]`, which starts at `offset` in the file.

    A size of 0 stands for one line that is over the limit. The next buffer reuses the memory.
    """

    data: U8
    size: int
    offset: int


def line_buffers(content: Content, sink: RecordSink) -> Iterator[LineBuffer]:
    """Yield the content in buffers of about the sink's batch size, or longer for a long line."""
    stream: Any = content.stream
    limit, batch_bytes = sink.options.max_document_bytes, sink.batch_bytes
    capacity = min(batch_bytes, sink.segment.nbytes + 1) if content.is_plain else batch_bytes
    data = np.empty(capacity + BUFFER_PADDING, np.uint8)
    filled, offset, dropping = 0, content.offset, False
    while True:
        room = len(data) - BUFFER_PADDING - filled
        if room == 0:
            data = _resized(data[:filled], min(4 * filled, limit + 2 * batch_bytes))
            continue
        count = stream.readinto(data.data[filled : filled + min(room, batch_bytes)])
        if count == 0:
            break
        if dropping:  # the rest of a line that is over the limit
            line_end = data[:count].tobytes().find(b"\n") + 1
            dropping, dropped = not line_end, line_end or count
            data[: count - dropped] = data[dropped:count]
            count, offset = count - dropped, offset + dropped
        size = _after_last_newline(data, filled, filled + count)
        filled += count
        if size > _LONG_BYTES:
            # Keep no reference to it, so that the reader can free it before its batch is used.
            handed_over = [LineBuffer(data, size, offset)]
            data = _resized(data[size:filled], 2 * batch_bytes)
            yield handed_over.pop()
            filled, offset = filled - size, offset + size
        elif size:
            yield LineBuffer(data, size, offset)
            data[: filled - size] = data[size:filled]
            filled, offset = filled - size, offset + size
        elif filled > limit + 1:  # a carriage return may yet turn out to end the line
            yield LineBuffer(data, 0, offset)
            filled, offset, dropping = 0, offset + filled, True
    if filled:
        data[filled] = NEWLINE
        handed_over = [LineBuffer(data, filled + 1, offset)]
        del data
        yield handed_over.pop()


def _resized(data: U8, capacity: int) -> U8:
    larger = np.empty(capacity + BUFFER_PADDING, np.uint8)
    larger[: len(data)] = data
    return larger


def _after_last_newline(data: U8, start: int, end: int) -> int:
    """Return the position after the last newline in `data[start:end]`, or 0 if it has none."""
    for high in range(end, start, -_SEARCH_BYTES):
        low = max(start, high - _SEARCH_BYTES)
        if (newline := data[low:high].tobytes().rfind(b"\n")) >= 0:
            return low + newline + 1
    return 0


def after_newline(data: bytes, start: int) -> int | None:
    """Find a cut after the next newline. This is a `CutFinder`."""
    return data.find(b"\n", start) + 1 or None


def segment_content(content: Content, sink: RecordSink, find_cut: CutFinder) -> Content:
    """Limit the content to the sink's segment.

    Each bound moves forward to the next cut, so neighbouring segments agree on where they meet.
    """
    segment, file = sink.segment, content.stream
    if segment.is_whole:
        return content
    size = segment.input.size
    nominal_end = size if segment.end is None else segment.end
    start = content.offset
    if segment.start:
        start = _next_cut(file, find_cut, max(segment.start, start), nominal_end, size)
    end = size
    if start < size:
        end = _next_cut(file, find_cut, max(nominal_end, content.offset), size, size)
    sink.lines_before = lambda: _count_newlines(_byte_range(file, 0, start))
    return replace(content, stream=_byte_range(file, start, end), offset=start)


def _next_cut(file: IO[bytes], find_cut: CutFinder, start: int, give_up: int, size: int) -> int:
    """Return the first cut from `start` on, or `size` if none comes until well after `give_up`."""
    for position in range(start, min(give_up + 1, size), _SEARCH_BYTES):
        file.seek(position)
        cut = find_cut(file.read(_SEARCH_BYTES + 4 * CUT_CONTEXT), 0)
        if cut is not None and cut <= _SEARCH_BYTES + 2 * CUT_CONTEXT:
            return position + cut
    return size


class _Range(io.RawIOBase):
    """The next `size` bytes of a file."""

    def __init__(self, file: Any, size: int) -> None:
        self._file, self._left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._file.readinto(memoryview(buffer)[: self._left]) if self._left else 0
        self._left -= size
        return size


def _byte_range(file: IO[bytes], start: int, end: int) -> io.BufferedReader:
    file.seek(start)
    return io.BufferedReader(_Range(file, end - start))


def _count_newlines(stream: IO[bytes]) -> int:
    return sum(chunk.count(b"\n") for chunk in iter(lambda: stream.read(BATCH_BYTES), b""))
