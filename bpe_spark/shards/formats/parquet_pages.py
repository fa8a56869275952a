"""Read a range of a Parquet shard's tokens by decompressing only the pages that hold it.

Arrow reads no less than a row group, which is hundreds of windows. Every release has written
`input_ids` as plain 32-bit values with no nulls, compressed by zstd. So a page's tokens are simply
its last bytes, after the levels that say where each row starts. A page of version 1 compresses its
levels too. One of version 2 does not, and may leave its values uncompressed as well.
"""

import functools
from bisect import bisect_right
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import Array, offsets_of, ranges_across

# Smaller pages are quicker to reach, and compress worse. Version 1 can cut a long row.
SMALL_PAGES = {"data_page_size": 1 << 15, "data_page_version": "1.0"}
_PAGES_KEPT = 32
_ZSTD = pa.Codec("zstd")
# Fields of Parquet's PageHeader, and types of Thrift's compact protocol.
_SIZE, _STORED_SIZE, _VERSION_1, _VERSION_2 = 2, 3, 5, 8
_VALUES, _LEVEL_SIZES, _IS_COMPRESSED = 1, (5, 6), 7
_TRUE, _FALSE, _BINARY, _STRUCT = 1, 2, 8, 12


class ColumnChunk(NamedTuple):
    """One row group's part of the column: its bytes in the file, and its number of tokens."""

    start: int
    stop: int
    tokens: int


class _Pages(NamedTuple):
    """A column chunk's pages."""

    offsets: memoryview  # of their tokens in the row group, and where the last one ends
    places: Array  # a row for each: where its stored bytes start and stop, and any unpacked size


class PageReader:
    """Gives a shard's tokens from a start to a stop. It raises ValueError on damage."""

    def __init__(self, chunks: list[ColumnChunk], read: Callable[[int, int], Array]) -> None:
        self._chunks, self._read = chunks, read
        self._offsets = offsets_of([chunk.tokens for chunk in chunks]).data
        self._pages: dict[int, _Pages] = {}

    def __call__(self, start: int, stop: int) -> Array:
        parts = []
        for group, low, high in ranges_across(self._offsets, start, stop):
            offsets = (self._pages.get(group) or self._list_pages(group)).offsets
            first, last = bisect_right(offsets, low) - 1, bisect_right(offsets, high - 1)
            # Consecutive windows share a page. A longer range is not asked for again.
            decode = _kept_tokens if last - first == 1 else PageReader.tokens_in
            tokens = decode(self, group, first, last)
            parts.append(tokens[low - offsets[first] : high - offsets[first]])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def tokens_in(self, group: int, first: int, last: int) -> Array:
        """Decompress a row group's pages from `first` up to `last`, which one request fetches."""
        offsets, places = self._pages[group]
        rows, tokens = places[first:last].tolist(), []
        stored = self._read(low := rows[0][0], rows[-1][1])
        for page, (start, stop, size) in enumerate(rows, first):
            data, count = stored[start - low : stop - low], offsets[page + 1] - offsets[page]
            data = _ZSTD.decompress(data, size) if size else data
            tokens.append(np.frombuffer(data, "<u4", count, len(data) - 4 * count))
        return tokens[0] if len(tokens) == 1 else np.concatenate(tokens)

    def _list_pages(self, group: int) -> _Pages:
        chunk, offsets, places = self._chunks[group], [0], []
        data, position = self._read(chunk.start, chunk.stop).data, 0
        while position < len(data):
            header, start = _read_struct(data, position)
            position = start + abs(header[_STORED_SIZE])
            page = header.get(_VERSION_1) or header[_VERSION_2]
            levels = sum(page[field] for field in _LEVEL_SIZES) if _VERSION_2 in header else 0
            size = header[_SIZE] - levels if page.get(_IS_COMPRESSED, True) else 0
            offsets.append(offsets[-1] + page[_VALUES])
            places.append((chunk.start + start + levels, chunk.start + position, size))
        if offsets[-1] != chunk.tokens:
            raise ValueError(f"row group {group + 1} has lost tokens")
        self._pages[group] = _Pages(np.array(offsets).data, np.array(places))
        return self._pages[group]


_kept_tokens = functools.lru_cache(_PAGES_KEPT)(PageReader.tokens_in)


def _read_struct(data: memoryview, position: int) -> tuple[dict[int, Any], int]:
    """Read a Thrift struct of numbers and structs. Return its fields by number, and its end."""
    fields: dict[int, Any] = {}
    number = 0
    while head := data[position]:
        number, kind, position = number + (head >> 4), head & 15, position + 1
        if kind == _STRUCT:
            fields[number], position = _read_struct(data, position)
        elif kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        else:
            value, position = _read_varint(data, position)
            fields[number] = value >> 1 ^ -(value & 1)
            position += value if kind == _BINARY else 0
    return fields, position + 1


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[position]) & 0x80:
        value, shift, position = value | (byte & 0x7F) << shift, shift + 7, position + 1
    return value | byte << shift, position + 1
