"""MosaicML Streaming's shards, with the column `tokens`, and an `index.json` for each split.

A shard is its number of samples, the offset of each and of its end, all as uint32, a JSON header,
and the samples. A packed row is bare tokens. A document has its size and its shape before them.
Any `loss_mask` is a column before the tokens, and is laid out in the same way.
"""

import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any, Final

import numpy as np

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.errors import refusal
from bpe_spark.readers.batch import Batch
from bpe_spark.shards.batches import lengths_of, tokens_of
from bpe_spark.shards.formats.base import Format, ReadTokens, Write, byte_reader, write_with_header
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import MASK, mask_of
from bpe_spark.shards.packing import Fragments, PackedRows, RowGatherer
from bpe_spark.shards.shard import Shard, scratch_file
from bpe_spark.storage.manifest import FileRecord

INDEX_NAME = "index.json"
_HASH: Final = "xxh3_128"  # Streaming's name for it, and the manifest's
_SIZE, _SHAPE = struct.Struct("<I"), struct.Struct("<BI")
_ONE_UINT32 = 1 << 2 | 2  # the number of dimensions, and the type of their lengths


class Mds(Format):
    suffixes = (".mds",)
    is_cached_by_name = True

    @contextmanager
    def writer(self, shard: Shard) -> Iterator[Write]:
        pack, lengths, gatherer = shard.layout.pack, list[I64](), RowGatherer(shard.layout)

        def write(batch: Batch) -> None:
            lengths.append(lengths_of(batch))
            if pack:
                samples.write(_row_samples(gatherer.add(batch)).data)
            else:
                samples.writelines(_document_samples(batch, shard.layout))

        with scratch_file() as samples:
            yield write
            offsets = offsets_of(np.concatenate(lengths))
            whole = replace(shard, documents=len(offsets) - 1, tokens=int(offsets[-1]), padding=0)
            if _file_size(whole) >= 2**32:
                raise refusal("An mds shard holds under 4 GiB. Lower {shard_tokens}.")
            header = _header(whole, np.arange(0, whole.stored + 1, pack) if pack else offsets)
            write_with_header(shard, f"{shard.name}.mds", header, samples)

    def reader(self, shard: Shard) -> ReadTokens:
        read, kind = byte_reader(shard, ".mds"), shard.layout.token_type
        count, head = _samples(shard)
        places = read(4, 4 * (count + 2)).view("<u4").astype(np.int64)
        offsets = (places - places[0] - head * np.arange(count + 1)) // _token_bytes(shard.layout)

        def tokens(start: int, stop: int) -> Array:
            first, last = offsets.searchsorted(start, "right") - 1, offsets.searchsorted(stop)
            edges = offsets[first : last + 1]
            ends = places[first + 1 : last + 1]  # the tokens come last in a sample
            lows = ends - (edges[1:] - edges[:-1].clip(start)) * kind.itemsize
            highs = ends - (edges[1:] - edges[1:].clip(None, stop)) * kind.itemsize
            around = read(int(lows[0]), int(highs[-1]))
            bounds = zip((lows - lows[0]).tolist(), (highs - lows[0]).tolist(), strict=True)
            return np.concatenate([around[low:high] for low, high in bounds]).view(kind)

        return tokens

    def agrees(self, shard: Shard, fragments: Fragments) -> bool:
        pack, location = shard.layout.pack, shard.file(".mds")
        header = _header(shard, np.arange(0, shard.stored + 1, pack) if pack else fragments.offsets)
        is_whole = (location.info() or {}).get("size") == _file_size(shard)
        return is_whole and location.read_bytes(0, len(header)) == header

    def folder_files(
        self, splits: Mapping[str, Sequence[Shard]], records: Mapping[str, FileRecord]
    ) -> dict[str, bytes]:
        return dict(_index(shards, records) for shards in splits.values())


def _index(shards: Sequence[Shard], records: Mapping[str, FileRecord]) -> tuple[str, bytes]:
    """Make a split's index, and return its name and its bytes."""
    entries = []
    for shard in shards:
        folder, slash, name = shard.name.rpartition("/")
        hashes = {_HASH: records[f"{shard.name}.mds"][_HASH]}
        file = {"basename": f"{name}.mds", "bytes": _file_size(shard), "hashes": hashes}
        entry = {"raw_data": file, "samples": _samples(shard)[0], "zip_data": None}
        entries.append(_config(shard) | {"hashes": [_HASH]} | entry)
    return folder + slash + INDEX_NAME, json.dumps({"shards": entries, "version": 2}).encode()


def _column_types(layout: Layout) -> dict[str, str]:
    return ({MASK: "uint8"} if layout.has_mask else {}) | {"tokens": layout.dtype}


def _token_bytes(layout: Layout) -> int:
    return layout.token_type.itemsize + layout.has_mask


def _samples(shard: Shard) -> tuple[int, int]:
    """Return the number of samples, and the bytes that each has for sizes and shapes."""
    pack, heads = shard.layout.pack, len(_column_types(shard.layout)) * (_SIZE.size + _SHAPE.size)
    return (shard.stored // pack, 0) if pack else (shard.documents, heads)


def _config(shard: Shard) -> dict[str, Any]:
    types, pack = _column_types(shard.layout), shard.layout.pack
    return {
        "column_encodings": [
            f"ndarray:{dtype}" + (f":{pack}" if pack else "") for dtype in types.values()
        ],
        "column_names": list(types),
        "column_sizes": [pack and pack * np.dtype(dtype).itemsize for dtype in types.values()],
        "compression": None,
        "format": "mds",
        "hashes": [],
        "size_limit": None,
        "version": 2,
    }


def _first_sample(shard: Shard) -> int:
    return 4 * (_samples(shard)[0] + 2) + len(json.dumps(_config(shard)))


def _file_size(shard: Shard) -> int:
    count, head = _samples(shard)
    return _first_sample(shard) + count * head + shard.stored * _token_bytes(shard.layout)


def _header(shard: Shard, offsets: I64) -> bytes:
    """Make the bytes before the first sample, from the samples' `offsets` in tokens."""
    heads = _samples(shard)[1] * np.arange(len(offsets))
    places = _first_sample(shard) + heads + offsets * _token_bytes(shard.layout)
    numbers = np.append(len(offsets) - 1, places).astype("<u4")
    return numbers.tobytes() + json.dumps(_config(shard)).encode()


def _row_samples(rows: PackedRows) -> Array:
    if not len(rows.mask):
        return rows.tokens
    count = len(rows.lengths)
    return np.hstack([rows.mask.reshape(count, -1), rows.tokens.view(np.uint8).reshape(count, -1)])


def _document_samples(batch: Batch, layout: Layout) -> Iterator[Any]:
    columns = [mask_of(batch), tokens_of(batch)] if layout.has_mask else [tokens_of(batch)]
    for start, stop in pairwise(offsets_of(lengths_of(batch)).tolist()):
        for column in columns:
            yield _SIZE.pack(_SHAPE.size + (stop - start) * column.itemsize)
        for column in columns:
            yield _SHAPE.pack(_ONE_UINT32, stop - start)
            yield column[start:stop].data
