"""Snappy and LZ4: in blocks, as Spark and Hadoop write them, or framed, as their own tools do."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, Literal

import cramjam
import pyarrow as pa

from bpe_spark.readers.streams import DamagedError

_LARGEST_BLOCK = 80 << 20  # Hadoop's default is 256 KiB
_CHUNK_BYTES = 1 << 18
_SNAPPY_START = b"\xff\x06\0\0sNaPpY"


def decompress(file: IO[bytes], compression: str) -> Iterator[bytes]:
    try:
        yield from _READERS[compression](file)
    except (cramjam.DecompressionError, OSError, ValueError) as error:
        if getattr(error, "errno", None):  # the disk's fault, not the file's
            raise
        problem = f"its {compression} data is damaged ({error})"
        raise DamagedError(f"{problem}. Fetch or write it again") from error


def _hadoop_blocks(decompress_into: Any, file: IO[bytes]) -> Iterator[bytes]:
    """A block is its size, and then pieces that add up to it, each after its stored size."""
    while start := file.read(1):
        block, filled = bytearray(_size(start + _read(file, 3), "big")), 0
        while filled < len(block):
            piece = _read(file, _size(_read(file, 4), "big"))
            if not (size := decompress_into(piece, memoryview(block)[filled:])):
                raise ValueError("a block is empty")
            filled += size
        yield bytes(block)


def _snappy_frames(file: IO[bytes]) -> Iterator[bytes]:
    while kind := file.read(1):
        size = _read(file, 3)
        frame = kind + size + _read(file, _size(size, "little"))
        yield bytes(cramjam.snappy.decompress(_SNAPPY_START + frame))


def _lz4_frames(file: IO[bytes]) -> Iterator[bytes]:
    stream = pa.CompressedInputStream(file, "lz4")
    while chunk := stream.read(_CHUNK_BYTES):
        yield chunk


def _size(data: bytes, order: Literal["big", "little"]) -> int:
    if (size := int.from_bytes(data, order)) > _LARGEST_BLOCK:
        raise ValueError(f"a block claims {size:,} bytes")
    return size


def _read(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise ValueError("it is cut short")
    return data


def _lz4_into(piece: bytes, block: memoryview) -> int:
    return int(cramjam.lz4.decompress_block_into(piece, block, output_len=len(block)))


_READERS: dict[str, Callable[[IO[bytes]], Iterator[bytes]]] = {
    "snappy": partial(_hadoop_blocks, cramjam.snappy.decompress_raw_into),
    "lz4": partial(_hadoop_blocks, _lz4_into),
    "framed snappy": _snappy_frames,
    "framed lz4": _lz4_frames,
}
