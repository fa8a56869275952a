"""Recognise a file's compression by its first bytes, and decompress it as a stream.

gzip, zstd, bz2, xz and deflate go through Python's decompressors. Snappy and LZ4 come either in
blocks, as Spark and Hadoop write them, or framed, as their command-line tools do.
"""

import bz2
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, Literal

import cramjam

from bpe_spark.errors import BpeSparkError
from bpe_spark.readers.detection import HEAD_BYTES, LIGHT_COMPRESSIONS

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CHUNK_BYTES = 1 << 18
_LARGEST_BLOCK = 80 << 20  # Hadoop's default is 256 KiB
_REMEDY = "Fetch or write it again"
_SNAPPY_START = b"\xff\x06\0\0sNaPpY"
_COMPRESSION_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17\x72\x45)"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "framed lz4": re.compile(rb"\x04\x22\x4d\x18"),
    "framed snappy": re.compile(_SNAPPY_START),
}
# Hadoop's formats have no magic bytes. The file's name must claim one, and its start must fit.
_HADOOP_STARTS = {"deflate": rb"\x78[\x01\x5e\x9c\xda]", "snappy": rb"[\0-\4]", "lz4": rb"[\0-\4]"}
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    "zstd": lambda: zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}),
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "deflate": zlib.decompressobj,
}


class DamagedError(BpeSparkError):
    """The rest of the file cannot be read. The message says why, and what to do."""


def compression_of(head: bytes, by_name: str | None = None) -> str | None:
    """Return the compression of a file that starts with `head`. Its suffix says `by_name`."""
    if by_name and by_name not in LIGHT_COMPRESSIONS and _is_cut_magic(head):
        raise DamagedError(f"its compressed data is cut short. {_REMEDY}")
    is_hadoop = by_name in _HADOOP_STARTS and re.match(_HADOOP_STARTS[by_name], head)
    by_magic = (name for name, magic in _COMPRESSION_MAGIC.items() if magic.match(head))
    return next(by_magic, by_name if is_hadoop else None)


def _is_cut_magic(data: bytes) -> bool:
    """Return whether this could be a compressed file that was cut off inside its magic bytes."""
    starts = (b"\x1f", b"\x28\xb5\x2f", b"\xfd7zXZ", b"BZh" + data[3:4] + b"1AY&S")
    return any(start.startswith(data) for start in starts)


def decompressed(file: IO[bytes], compression: str) -> io.BufferedReader:
    read = _decompress if compression in _DECOMPRESSORS else _snappy_or_lz4
    return stream_of(read(file, compression))


def stream_of(chunks: Iterator[bytes]) -> io.BufferedReader:
    """Return a file that reads as these chunks, end to end."""
    return io.BufferedReader(_Chunks(chunks), HEAD_BYTES)


class _Chunks(io.RawIOBase):
    """A file over chunks. It fills each request in full, so that one `peek` sees a whole head."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._unread = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view, filled = memoryview(buffer), 0
        while filled < len(view):
            if not self._unread:
                if (chunk := next(self._chunks, None)) is None:
                    break
                self._unread = memoryview(chunk)
            size = min(len(self._unread), len(view) - filled)
            view[filled : filled + size] = self._unread[:size]
            self._unread, filled = self._unread[size:], filled + size
        return filled


def _decompress(file: IO[bytes], compression: str) -> Iterator[bytes]:
    """Yield the data of every compressed stream in the file.

    Python's bz2 and lzma files would take a damaged second stream for the end of the file.
    """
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
                    f"its {compression} data is damaged ({error}). {_REMEDY}"
                ) from error
            yield chunk
            if decompressor.eof:
                break
            data = getattr(decompressor, "unconsumed_tail", b"")
            if not chunk and not data and not (data := file.read(HEAD_BYTES)):
                raise DamagedError(f"its {compression} data is cut short. {_REMEDY}")
        data = decompressor.unused_data


def _snappy_or_lz4(file: IO[bytes], compression: str) -> Iterator[bytes]:
    readers: dict[str, Callable[[IO[bytes]], Iterator[bytes]]] = {
        "snappy": partial(_hadoop_blocks, cramjam.snappy.decompress_raw_into),
        "lz4": partial(_hadoop_blocks, _lz4_into),
        "framed snappy": _snappy_frames,
        "framed lz4": _lz4_frames,
    }
    try:
        yield from readers[compression](file)
    except (cramjam.DecompressionError, OSError, ValueError) as error:
        if getattr(error, "errno", None):  # the disk's fault, not the file's
            raise
        problem = f"its {compression} data is damaged ({error})"
        raise DamagedError(f"{problem}. {_REMEDY}") from error


def _hadoop_blocks(decompress_into: Any, file: IO[bytes]) -> Iterator[bytes]:
    """Yield each block's data. A block is its size, then compressed pieces, each after its size."""
    while start := file.read(1):
        block, filled = bytearray(_block_size(start + _read_exactly(file, 3), "big")), 0
        while filled < len(block):
            piece = _read_exactly(file, _block_size(_read_exactly(file, 4), "big"))
            if not (size := decompress_into(piece, memoryview(block)[filled:])):
                raise ValueError("a block is empty")
            filled += size
        yield bytes(block)


def _snappy_frames(file: IO[bytes]) -> Iterator[bytes]:
    while kind := file.read(1):
        size = _read_exactly(file, 3)
        frame = kind + size + _read_exactly(file, _block_size(size, "little"))
        yield bytes(cramjam.snappy.decompress(_SNAPPY_START + frame))


def _lz4_frames(file: IO[bytes]) -> Iterator[bytes]:
    import pyarrow as pa

    stream = pa.CompressedInputStream(file, "lz4")
    while chunk := stream.read(_CHUNK_BYTES):
        yield chunk


def _block_size(data: bytes, order: Literal["big", "little"]) -> int:
    if (size := int.from_bytes(data, order)) > _LARGEST_BLOCK:
        raise ValueError(f"a block claims {size:,} bytes")
    return size


def _read_exactly(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise ValueError("it is cut short")
    return data


def _lz4_into(piece: bytes, block: memoryview) -> int:
    return int(cramjam.lz4.decompress_block_into(piece, block, output_len=len(block)))
