"""MosaicML Streaming's shards, with one column, `tokens`, and an `index.json` for each split.

A shard is its number of samples, the offset of each and of its end, all as uint32, a JSON header,
and the samples. A packed row is bare tokens. A document has its size and its shape before them.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Final

import numpy as np

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.corpus.batch import Batch
from bpe_spark.errors import refusal
from bpe_spark.shards.batches import lengths_of, tokens_of
from bpe_spark.shards.formats.base import Format, ReadTokens, Write, byte_reader, write_with_header
from bpe_spark.shards.packing import Fragments
from bpe_spark.shards.shard import Shard, scratch_file
from bpe_spark.storage.manifest import FileRecord

INDEX_NAME = "index.json"
_HASH: Final = "xxh3_128"  # Streaming's name for it, and the manifest's
_HEAD = np.dtype([("bytes", "<u4"), ("shape_type", "u1"), ("length", "<u4")])
_ONE_UINT32 = 1 << 2 | 2  # the number of dimensions, and the type of their lengths


class Mds(Format):
    suffixes = (".mds",)
    is_cached_by_name = True

    @contextmanager
    def writer(self, shard: Shard) -> Iterator[Write]:
        pack, lengths = shard.layout.pack, list[I64]()

        def write(batch: Batch) -> None:
            lengths.append(lengths_of(batch))
            tokens = tokens_of(batch)
            samples.write((tokens if pack else _with_heads(tokens, lengths[-1])).data)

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
        offsets = (places - places[0] - head * np.arange(count + 1)) // kind.itemsize

        def tokens(start: int, stop: int) -> Array:
            first, last = offsets.searchsorted(start, "right"), offsets.searchsorted(stop)
            low, high = (
                places[0] + np.array([start, stop]) * kind.itemsize + [head * first, head * last]
            )
            heads = (places[first:last, None] - low + np.arange(head)).ravel()
            return np.delete(read(int(low), int(high)), heads).view(kind)

        return tokens

    def agrees(self, shard: Shard, fragments: Fragments) -> bool:
        pack, location = shard.layout.pack, shard.file(".mds")
        header = _header(shard, np.arange(0, shard.stored + 1, pack) if pack else fragments.offsets)
        is_whole = (location.info() or {}).get("size") == _file_size(shard)
        return is_whole and location.read_bytes(0, len(header)) == header

    def folder_files(
        self, shards: Sequence[Shard], records: Mapping[str, FileRecord]
    ) -> dict[str, bytes]:
        entries = []
        for shard in shards:
            folder, slash, name = shard.name.rpartition("/")
            hashes = {_HASH: records[f"{shard.name}.mds"][_HASH]}
            file = {"basename": f"{name}.mds", "bytes": _file_size(shard), "hashes": hashes}
            own = {"raw_data": file, "samples": _samples(shard)[0], "zip_data": None}
            entries.append(_config(shard) | {"hashes": [_HASH]} | own)
        index = json.dumps({"shards": entries, "version": 2}).encode()
        return {folder + slash + INDEX_NAME: index} if shards else {}


def _samples(shard: Shard) -> tuple[int, int]:
    """How many there are, and the bytes before each one's tokens."""
    pack = shard.layout.pack
    return (shard.stored // pack, 0) if pack else (shard.documents, _HEAD.itemsize)


def _config(shard: Shard) -> dict[str, Any]:
    layout, pack = shard.layout, shard.layout.pack
    return {
        "column_encodings": [f"ndarray:{layout.dtype}" + (f":{pack}" if pack else "")],
        "column_names": ["tokens"],
        "column_sizes": [pack and pack * layout.token_type.itemsize],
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
    return _first_sample(shard) + count * head + shard.stored * shard.layout.token_type.itemsize


def _header(shard: Shard, offsets: I64) -> bytes:
    """`offsets` are the samples', in tokens."""
    heads = _samples(shard)[1] * np.arange(len(offsets))
    places = _first_sample(shard) + heads + offsets * shard.layout.token_type.itemsize
    numbers = np.append(len(offsets) - 1, places).astype("<u4")
    return numbers.tobytes() + json.dumps(_config(shard)).encode()


def _with_heads(tokens: Array, lengths: I64) -> Array:
    heads = np.empty(len(lengths), _HEAD)
    heads["bytes"] = lengths * tokens.itemsize + _HEAD.itemsize - 4
    heads["shape_type"], heads["length"] = _ONE_UINT32, lengths
    places = np.repeat(offsets_of(lengths)[:-1] * tokens.itemsize, _HEAD.itemsize)
    return np.insert(tokens.view(np.uint8), places, heads.view(np.uint8))
