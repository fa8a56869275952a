"""Open a file and take off its compression, byte order mark and encoding."""

import codecs
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from bpe_spark.errors import Message, named, refusal
from bpe_spark.readers import detection, streams
from bpe_spark.readers.detection import HEAD_BYTES
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.splits import InputFile
from bpe_spark.storage import Location

_LFS_POINTER = re.compile(
    rb"version \S+/spec/v1\s+(ext-.*\s+)*oid sha256:[0-9a-f]{64}\s+size \d+\s*"
)
_LARGEST_SCRIPT_BYTES = 1 << 20
_FIRST_RECORD = re.compile(rb'\s*(\[\s*)?(?=\{\s*")')
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # begins like UTF-16's, so it goes first
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


@dataclass(frozen=True)
class Content:
    """`stream` is at the first record, which is at byte `offset`. Any text in it is UTF-8.

    If `is_plain`, the stream is the `stored` file itself, and can seek.
    """

    format: str
    stream: IO[bytes]
    stored: IO[bytes]
    is_plain: bool
    encoding: str = "utf-8"
    offset: int = 0

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The stream, or a copy of it on local disk."""
        if self.is_plain:
            yield self.stream
            return
        with tempfile.TemporaryFile() as copy:
            Location(tempfile.gettempdir()).attempt(
                "unpack into", lambda: shutil.copyfileobj(self.stream, copy)
            )
            copy.seek(0)
            yield copy


@contextmanager
def open_content(file: InputFile, options: ReadOptions) -> Iterator[Content]:
    """Raises UnreadableError for a format that we do not read; explains every other failure."""
    location = file.location
    try:
        with file.open() as stored:
            yield _unwrap(stored, file, options)
    except streams.DamagedError as error:
        raise refusal("Cannot read {}: {}.", location, error.message) from error
    except detection.UnreadableError as error:
        if options.is_id_list:  # what it lists would stay in the output
            raise refusal(
                "Cannot read {} as a list for {exclude_ids}: it holds neither lines of text nor "
                "records. Convert it, or move it away from the lists.",
                location,
            ) from error
        raise
    except OSError as error:
        raise location.failure("read", error) from error


def _unwrap(stored: IO[bytes], file: InputFile, options: ReadOptions) -> Content:
    name, stream, head = file.location.name, stored, stored.read(HEAD_BYTES)
    stored.seek(0)
    compression = streams.compression_of(head, detection.compression_of_name(name))
    while compression:
        stream = inner = streams.decompressed(stream, compression)
        head = inner.peek(HEAD_BYTES)
        compression = streams.compression_of(head)
    if _LFS_POINTER.fullmatch(head.removeprefix(codecs.BOM_UTF8)):
        problem = "it is a Git LFS pointer, not the data. Run `git lfs pull` in its repository"
        raise streams.DamagedError(Message("{}, or leave it out with {exclude}", problem))
    if binary := detection.binary_format(head, name, options):
        return Content(binary, stream, stored, stream is stored and file.can_seek)
    detection.refuse_binary(head)
    mark = next((mark for mark in _BYTE_ORDER_MARKS if head.startswith(mark)), b"")
    encoding = _BYTE_ORDER_MARKS.get(mark) or options.encoding or "utf-8"
    stream.read(len(mark))
    head = head[len(mark) :]
    if encoding != "utf-8":
        stream = inner = streams.transcoded(stream, encoding)
        head = inner.peek(HEAD_BYTES)
    elif not mark and not options.encoding:
        _refuse_unmarked_utf16(head)
    text_format = detection.text_format(head, name, options)
    if file.beside_records and text_format == "text" != detection.format_of_name(name) and head:
        if detection.is_script_or_config(name) and file.size <= _LARGEST_SCRIPT_BYTES:
            why = Message("it is a script or a config; name it with {input} to read it")
            raise detection.UnreadableError(why)
        raise streams.DamagedError(
            Message(
                "it is plain text beside records, and may be data or a note. Leave it out with "
                "{exclude}, or give the texts and the records an {input} each"
            )
        )
    if text_format == "text" and not (options.input_format or options.split_on):
        _refuse_records_without(options.main_field, head)
    return Content(
        text_format, stream, stored, stream is stored and file.can_seek, encoding, len(mark)
    )


def _refuse_records_without(field: str, head: bytes) -> None:
    """JSON in a `.txt`. A text may open with an object too, but then prose follows it."""
    if not (opening := _FIRST_RECORD.match(head)):
        return
    text = head[opening.end() :].decode(errors="replace")
    with suppress(ValueError, RecursionError):
        record, end = json.JSONDecoder().raw_decode(text)
        if text[end:].lstrip()[:1] in ("", *(",]" if opening[1] else "{")):
            raise streams.DamagedError(
                Message(
                    "it holds JSON records with no field {!r}; the first has {}. Choose one with "
                    "{text_field}, or use {input_format:text} if the JSON is itself the document",
                    *(field, ", ".join(map(repr, record))[:300]),
                )
            )


def _refuse_unmarked_utf16(head: bytes) -> None:
    """ASCII in UTF-16 is also valid UTF-8, with a NUL beside each letter."""
    even, odd = head[0:512:2], head[1:512:2]
    for encoding, low, high in (("utf-16-le", even, odd), ("utf-16-be", odd, even)):
        mostly_ascii = high.count(0) > max(3, len(high) // 2) and 0 not in low
        if mostly_ascii and "".join(head[:512].decode(encoding, "ignore").split()).isprintable():
            raise streams.DamagedError(
                Message(
                    "it looks like UTF-16 with no byte order mark. Use {}",
                    named("encoding", encoding),
                )
            )
