"""Read Common Crawl's WET files. Each `conversion` record is a document."""

from collections.abc import Iterator
from typing import IO, Any

from warcio.exceptions import ArchiveLoadFailed
from warcio.recordloader import ArcWarcRecordLoader

from bpe_spark.readers.batch import BATCH_BYTES, Batch
from bpe_spark.readers.content import Content
from bpe_spark.readers.detection import HEAD_BYTES, UnreadableError
from bpe_spark.readers.sink import Record, RecordSink
from bpe_spark.readers.streams import DamagedError

_RECORD_END = b"\r\n\r\n"


def read_wet(content: Content, sink: RecordSink) -> Iterator[Batch]:
    sink.unit = "record"
    return sink.accept_each(_documents(content, sink))


def _documents(content: Content, sink: RecordSink) -> Iterator[Record]:
    options, has_text, has_metadata = sink.options, False, False
    names = [field.name if field.is_required else "WARC-Record-ID" for field in sink.fields]
    for number, record in _records(content.stream):
        has_metadata |= record.rec_type == "metadata"
        if record.rec_type in ("warcinfo", "metadata"):
            continue
        if record.rec_type != "conversion" and not has_text:
            raise UnreadableError("it is a WARC of raw pages; use the crawl's WET files")
        has_text, headers = True, record.rec_headers
        if record.rec_type != "conversion":
            sink.reject(number, f"it is a {record.rec_type!r} record, which holds no plain text")
        elif record.length > options.max_document_bytes:
            sink.reject_too_long(number)
        elif sink.is_decodable(text := record.raw_stream.read(), number, None):
            values = [
                text.decode() if name == options.text_field else headers.get_header(name)
                for name in names
            ]
            yield Record(text, number, values)
    if has_metadata and not has_text:
        raise UnreadableError("it is a WARC of metadata alone; use the crawl's WET files")


def _records(stream: IO[bytes]) -> Iterator[tuple[int, Any]]:
    """Yield each record with its number.

    warcio overlooks a wrong length and a file that is cut short, so each record's end is checked.
    """
    loader, number = ArcWarcRecordLoader(), 0
    while line := stream.readline(HEAD_BYTES):
        if not line.strip():
            continue
        number += 1
        try:
            record = loader.parse_record_stream(stream, line, "warc", no_record_parse=True)
        except ArchiveLoadFailed:
            record = None
        if record and record.length is not None:
            yield number, record
            while record.raw_stream.read(BATCH_BYTES):
                pass
        if not record or stream.read(len(_RECORD_END)) != _RECORD_END:
            problem = f"its record {number:,} is damaged or cut short"
            raise DamagedError(f"{problem}. Fetch it again")
