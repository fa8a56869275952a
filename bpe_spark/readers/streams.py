"""Layers over a binary file: decompression, change of encoding, and a range of bytes."""

import bz2
import codecs
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

from bpe_spark.errors import BpeSparkError, Message
from bpe_spark.readers.detection import HEAD_BYTES, LIGHT_COMPRESSIONS
from bpe_spark.registry import deferred

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CHUNK_BYTES = 1 << 18
_COMPRESSION_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17\x72\x45)"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "framed lz4": re.compile(rb"\x04\x22\x4d\x18"),
    "framed snappy": re.compile(rb"\xff\x06\0\0sNaPpY"),
}
# What Hadoop writes has no magic bytes, so a name must say it, and the first bytes allow it.
_HADOOP_STARTS = {"deflate": rb"\x78[\x01\x5e\x9c\xda]", "snappy": rb"[\0-\4]", "lz4": rb"[\0-\4]"}
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    "zstd": lambda: zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}),
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "deflate": zlib.decompressobj,
}
# Undecodable bytes become invalid UTF-8, so that only the record that holds them is rejected.
_MARK_INVALID = "bpe_spark.mark_invalid"
codecs.register_error(_MARK_INVALID, lambda error: ("\udcff", cast(UnicodeDecodeError, error).end))


class DamagedError(BpeSparkError):
    """The rest of the file cannot be read. The message says why, and what to do."""


def compression_of(head: bytes, by_name: str | None = None) -> str | None:

    if by_name and by_name not in LIGHT_COMPRESSIONS and _is_cut_magic(head):
        raise DamagedError("its compressed data is cut short. Fetch or write it again")
    is_hadoop = by_name in _HADOOP_STARTS and re.match(_HADOOP_STARTS[by_name], head)
    by_magic = (name for name, magic in _COMPRESSION_MAGIC.items() if magic.match(head))
    return next(by_magic, by_name if is_hadoop else None)


def _is_cut_magic(data: bytes) -> bool:
    """Whether this is all that is left of a compressed file: too little to recognise it by."""
    starts = (b"\x1f", b"\x28\xb5\x2f", b"\xfd7zXZ", b"BZh" + data[3:4] + b"1AY&S")
    return any(start.startswith(data) for start in starts)


def decompressed(file: IO[bytes], compression: str) -> io.BufferedReader:
    read = (
        _decompress if compression in _DECOMPRESSORS else deferred("readers.compression:decompress")
    )
    return _stream(read(file, compression))


def transcoded(file: IO[bytes], encoding: str) -> io.BufferedReader:
    """The same text in UTF-8."""
    return _stream(_transcode(file, encoding))


def _decompress(file: IO[bytes], compression: str) -> Iterator[bytes]:
    """Python's bz2 and lzma files would take a damaged second stream for the end of the file."""
    remedy = "Fetch or write it again"
    data = b""
    while data or (data := file.read(HEAD_BYTES)):
        if not (data := data.lstrip(b"\0")):  # padding between streams
            continue
        decompressor = _DECOMPRESSORS[compression]()
        while True:
            try:
                chunk = decompressor.decompress(data, _CHUNK_BYTES)
            except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
                raise DamagedError(
                    f"its {compression} data is damaged ({error}). {remedy}"
                ) from error
            yield chunk
            if decompressor.eof:
                break
            data = getattr(decompressor, "unconsumed_tail", b"")
            if not chunk and not data and not (data := file.read(HEAD_BYTES)):
                raise DamagedError(f"its {compression} data is cut short. {remedy}")
        data = decompressor.unused_data


def _transcode(file: IO[bytes], encoding: str) -> Iterator[bytes]:
    chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
    try:
        for text in codecs.iterdecode(chunks, encoding, _MARK_INVALID):
            yield text.encode(errors="surrogatepass")
    except UnicodeError as error:
        raise DamagedError(
            Message("it is not {} ({}). Check {encoding}", encoding, error)
        ) from error


def _stream(chunks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Chunks(chunks), HEAD_BYTES)


class _Chunks(io.RawIOBase):
    """Fills each request in full, so that one `peek` sees a whole head."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        target, filled = memoryview(buffer), 0
        while filled < len(target):
            if not self._rest:
                if (chunk := next(self._chunks, None)) is None:
                    break
                self._rest = memoryview(chunk)
            size = min(len(self._rest), len(target) - filled)
            target[filled : filled + size] = self._rest[:size]
            self._rest, filled = self._rest[size:], filled + size
        return filled


class _Range(io.RawIOBase):
    def __init__(self, file: Any, size: int) -> None:
        self._file, self._left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._file.readinto(memoryview(buffer)[: self._left]) if self._left else 0
        self._left -= size
        return size


def byte_range(file: IO[bytes], start: int, end: int) -> io.BufferedReader:
    file.seek(start)
    return io.BufferedReader(_Range(file, end - start))
