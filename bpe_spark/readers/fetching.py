"""Open a segment's file so that a remote store gets few requests.

A file that fits in memory is fetched at once. In a larger one, the reader is told which bytes will
be read: here for a stream, and in `formats/table_files.py` for Parquet.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, NamedTuple

from bpe_spark.readers.content import Content
from bpe_spark.readers.registry import ARCHIVES
from bpe_spark.readers.splits import InputFile, Segment
from bpe_spark.storage.remote import MOST_EXPECTED_BYTES, remote_reader
from bpe_spark.storage.walk import entry_at

_SAMPLE_BYTES = 4 << 20
_FILE_BYTES_PER_FOOTER_BYTE, _USUAL_FOOTER_BYTES = 128, 4 << 20  # few footers are larger


class _OpenFile(NamedTuple):
    input: InputFile
    next_start: int | None
    stored: IO[bytes]
    stack: ExitStack


# A task often goes on to a file's next segment, and then needs no new head, footer or version.
_left_open: dict[tuple[int, int], _OpenFile] = {}  # by process and thread


@contextmanager
def open_segment(segment: Segment) -> Iterator[IO[bytes]]:
    """Open the segment's file, or go on in it if this thread has just read the segment before."""
    file, owner = segment.input, (os.getpid(), threading.get_ident())
    with ExitStack() as stack:
        last = _left_open.pop(owner, None)
        if last and _continues(segment, last):
            stack.push(last.stack)
            stored = last.stored
            stored.seek(0)
        else:
            if last:
                last.stack.close()
            stored = stack.enter_context(file.open())
        if reader := remote_reader(stored):
            reader.most_bytes = _SAMPLE_BYTES if segment.is_sample else MOST_EXPECTED_BYTES
            if segment.is_whole and file.size <= reader.most_bytes:
                reader.expect([(0, file.size)])
        yield stored
        if reader and segment.end is not None and not segment.is_sample:
            reader.expect([])
            _left_open[owner] = _OpenFile(file, segment.end, stored, stack.pop_all())


def _continues(segment: Segment, last: _OpenFile) -> bool:
    is_next = (segment.input, segment.start) == (last.input, last.next_start)
    file, location = segment.input, segment.input.location
    if not is_next or location.options != last.input.location.options:
        return False
    # A commit never changes, and S3's client has the store refuse a range of another version.
    if location.is_pinned or location.protocol in ("s3", "s3a"):
        return True
    entry = entry_at(location)
    return entry is not None and (entry.size, entry.version) == (file.size, file.version)


def fetch_ahead(segment: Segment, content: Content) -> None:
    """Tell a remote file's reader what the format will read next, as far as that is known."""
    if not (reader := remote_reader(content.stored)):
        return
    size, form = segment.input.size, content.format if content.is_plain else "stream"
    if form == "parquet":  # Arrow would fetch the footer's length, and then the footer
        reader.keep_tail(min(size // _FILE_BYTES_PER_FOOTER_BYTE, _USUAL_FOOTER_BYTES))
    # An archive is read out of order, and the segments of an Arrow file do not count bytes.
    elif form not in ARCHIVES and (form != "arrow" or segment.is_whole):
        reader.expect([(segment.start, segment.end or size)])
