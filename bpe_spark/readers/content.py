"""Open a file: decompress it, drop its byte order mark, make it UTF-8 and detect its format."""

import codecs
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, cast

from bpe_spark.errors import Message, named, refusal
from bpe_spark.readers import detection
from bpe_spark.readers.detection import HEAD_BYTES
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.splits import InputFile
from bpe_spark.readers.streams import DamagedError, compression_of, decompressed, stream_of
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
_CHUNK_BYTES = 1 << 18
# Undecodable bytes become invalid UTF-8, so that only the record that holds them is rejected.
_MARK_INVALID = "bpe_spark.mark_invalid"
codecs.register_error(_MARK_INVALID, lambda error: ("\udcff", cast(UnicodeDecodeError, error).end))


@dataclass(frozen=True)
class Content:
    """An open file, ready for the reader of its format."""

    format: str
    stream: IO[bytes]  # at the first record; any text in it is UTF-8
    stored: IO[bytes]  # the file's bytes as they are stored
    is_plain: bool  # whether `stream` is `stored` itself, and can seek
    encoding: str = "utf-8"  # of the stored text
    offset: int = 0  # of the first record, in bytes

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """Yield the stream if it can seek, and otherwise a copy of it on local disk."""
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
def open_content(
    file: InputFile, options: ReadOptions, opened: AbstractContextManager[IO[bytes]] | None = None
) -> Iterator[Content]:
    """Open a file for reading. A format that we do not read raises UnreadableError.

    Any other failure, also one while the caller reads, becomes a refusal that names the file.
    `opened` stands in for `file.open()`.
    """
    location = file.location
    try:
        with opened or file.open() as stored:
            yield _unwrap(stored, file, options)
    except DamagedError as error:
        raise refusal("Cannot read {}: {}.", location, error.message) from error
    except detection.UnreadableError as error:
        if options.is_id_list:  # skipping it would leave the documents that it lists in the output
            raise refusal(
                "Cannot read {} as a list for {exclude_ids}: it holds neither lines of text nor "
                "records. Convert it, or move it away from the lists.",
                location,
            ) from error
        raise
    except OSError as error:
        raise location.failure("read", error) from error


def _unwrap(stored: IO[bytes], file: InputFile, options: ReadOptions) -> Content:
    """Take off each layer of compression and encoding, and detect the format under them."""
    name, stream, head = file.location.name, stored, stored.read(HEAD_BYTES)
    stored.seek(0)
    compression = compression_of(head, detection.compression_of_name(name))
    while compression:
        stream = inner = decompressed(stream, compression)
        head = inner.peek(HEAD_BYTES)
        compression = compression_of(head)
    if _LFS_POINTER.fullmatch(head.removeprefix(codecs.BOM_UTF8)):
        problem = "it is a Git LFS pointer, not the data. Run `git lfs pull` in its repository"
        raise DamagedError(Message("{}, or leave it out with {exclude}", problem))
    if binary := detection.binary_format(head, name, options):
        return Content(binary, stream, stored, stream is stored and file.can_seek)
    detection.refuse_binary(head)
    mark = next((mark for mark in _BYTE_ORDER_MARKS if head.startswith(mark)), b"")
    encoding = _BYTE_ORDER_MARKS.get(mark) or options.encoding or "utf-8"
    stream.read(len(mark))
    head = head[len(mark) :]
    if encoding != "utf-8":
        stream = inner = stream_of(_as_utf8(stream, encoding))
        head = inner.peek(HEAD_BYTES)
    elif not mark and not options.encoding:
        _refuse_unmarked_utf16(head)
    text_format = detection.text_format(head, name, options)
    is_unnamed_text = text_format == "text" and detection.format_of_name(name) != "text"
    if file.beside_records and is_unnamed_text and head:
        if detection.is_script_or_config(name) and file.size <= _LARGEST_SCRIPT_BYTES:
            why = Message("it is a script or a config; name it with {input} to read it")
            raise detection.UnreadableError(why)
        raise DamagedError(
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


def _as_utf8(file: IO[bytes], encoding: str) -> Iterator[bytes]:
    chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
    try:
        for text in codecs.iterdecode(chunks, encoding, _MARK_INVALID):
            yield text.encode(errors="surrogatepass")
    except UnicodeError as error:
        problem = Message("it is not {} ({}). Check {encoding}", encoding, error)
        raise DamagedError(problem) from error


def _refuse_records_without(field: str, head: bytes) -> None:
    """Refuse JSON records that would pass for plain text because they lack the text field.

    A real text may open with an object too, but then prose follows it.
    """
    if not (opening := _FIRST_RECORD.match(head)):
        return
    text = head[opening.end() :].decode(errors="replace")
    with suppress(ValueError, RecursionError):
        record, end = json.JSONDecoder().raw_decode(text)
        after_record = ("", ",", "]") if opening[1] else ("", "{")
        if text[end:].lstrip()[:1] in after_record:
            raise DamagedError(
                Message(
                    "it holds JSON records with no field {!r}; the first has {}. Choose one with "
                    "{text_field}, or use {input_format:text} if the JSON is itself the document",
                    field,
                    ", ".join(map(repr, record))[:300],
                )
            )


def _refuse_unmarked_utf16(head: bytes) -> None:
    """Refuse UTF-16 with no byte order mark. If it is ASCII, it would pass for UTF-8 with NULs."""
    even, odd = head[0:512:2], head[1:512:2]
    for encoding, low, high in (("utf-16-le", even, odd), ("utf-16-be", odd, even)):
        mostly_ascii = high.count(0) > max(3, len(high) // 2) and 0 not in low
        if mostly_ascii and "".join(head[:512].decode(encoding, "ignore").split()).isprintable():
            raise DamagedError(
                Message(
                    "it looks like UTF-16 with no byte order mark. Use {}",
                    named("encoding", encoding),
                )
            )
