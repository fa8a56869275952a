"""Megatron's indexed dataset, with one sequence for each document.

`.bin` holds the tokens. `.idx` holds a header, then int32 lengths, int64 byte offsets into `.bin`,
and the int64 number of each document's first sequence, with the count of sequences at the end.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bpe_spark.arrays import Array, offsets_of
from bpe_spark.shards.formats.base import FlatFormat, WriteIndex
from bpe_spark.shards.ordering.packing import Segments
from bpe_spark.shards.shard import Shard

# Megatron has no uint32. Its int32 has the same bytes for every ID below 2**31.
_TYPE_CODES = {"uint16": 8, "uint32": 4}
_STEP = 2**20


class Megatron(FlatFormat):
    suffixes = (".bin", ".idx")

    @contextmanager
    def index_writer(self, shard: Shard) -> Iterator[WriteIndex]:
        lengths: list[Array] = []
        yield lambda batch, offsets: lengths.append(np.diff(offsets).astype("<i4"))
        with shard.create(f"{shard.name}.idx") as file:
            for data in _index(shard, lengths):
                file.write(data)

    def index_agrees(self, shard: Shard, segments: Segments) -> bool:
        expected = _index(shard, [np.diff(segments.offsets).astype("<i4")])
        return shard.file(".idx").read_bytes() == b"".join(expected)


def _index(shard: Shard, lengths: list[Array]) -> Iterator[bytes]:
    count, code = shard.documents, _TYPE_CODES[shard.layout.dtype]
    yield struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, code, count, count + 1)
    yield from (run.tobytes() for run in lengths)
    before = 0
    for run in lengths:
        offsets = before + offsets_of(run) * shard.layout.token_type.itemsize
        before = int(offsets[-1])
        yield offsets[:-1].tobytes()
    for start in range(0, count + 1, _STEP):
        yield np.arange(start, min(start + _STEP, count + 1), dtype="<i8").tobytes()
