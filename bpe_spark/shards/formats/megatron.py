"""Megatron's indexed dataset, with one sequence for each document.

`.bin` holds the tokens. `.idx` holds a header, then int32 lengths, int64 byte offsets into `.bin`,
and the int64 number of each document's first sequence, with the count of sequences at the end.
"""

import struct
from collections.abc import Callable, Iterator

import numpy as np

from bpe_spark.arrays import I64, offsets_of
from bpe_spark.shards.formats.base import FlatFormat
from bpe_spark.shards.packing import Fragments
from bpe_spark.shards.provenance import read_numbers
from bpe_spark.shards.shard import Shard

# Megatron has no uint32. Its int32 has the same bytes for every ID below 2**31.
_TYPE_CODES = {"uint16": 8, "uint32": 4}


class Megatron(FlatFormat):
    suffixes = (".bin", ".idx")

    def write_index(self, shard: Shard, fragments: Callable[[], Fragments]) -> None:
        with shard.create(f"{shard.name}.idx") as file:
            file.writelines(_index(shard, *read_numbers(shard, "tokens")))

    def index_agrees(self, shard: Shard, fragments: Fragments) -> bool:
        expected = _index(shard, np.diff(fragments.offsets))
        return shard.file(".idx").read_bytes() == b"".join(expected)


def _index(shard: Shard, lengths: I64) -> Iterator[bytes]:
    count, code = shard.documents, _TYPE_CODES[shard.layout.dtype]
    yield struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, code, count, count + 1)
    yield lengths.astype("<i4").tobytes()
    yield offsets_of(lengths * shard.layout.token_type.itemsize)[:-1].tobytes()
    yield np.arange(count + 1, dtype="<i8").tobytes()
