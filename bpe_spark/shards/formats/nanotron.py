"""The files of datatrove, which nanotron trains on.

`.ds` holds the tokens and `.ds.index` each document's end, in tokens, as uint64. `.ds.metadata` has
three lines: the tokenizer's name with the bytes per token, the token count, and the same in short.
In packed rows, the index also ends each stretch of padding, and a document's whole rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from bpe_spark.shards.formats.base import FlatFormat, WriteIndex
from bpe_spark.shards.ordering.packing import Segments
from bpe_spark.shards.shard import Shard


class Nanotron(FlatFormat):
    suffixes = (".ds", ".ds.index", ".ds.metadata")

    @contextmanager
    def index_writer(self, shard: Shard) -> Iterator[WriteIndex]:
        with shard.create(f"{shard.name}.ds.index") as index:
            yield lambda batch, offsets: index.write(offsets[1:])
        with shard.create(f"{shard.name}.ds.metadata") as file:
            file.write(_metadata(shard))

    def index_agrees(self, shard: Shard, segments: Segments) -> bool:
        stored = [shard.file(suffix).read_bytes() for suffix in self.suffixes[1:]]
        return stored == [segments.offsets[1:].tobytes(), _metadata(shard)]

    def settled_files(self, shard: Shard) -> dict[str, bytes]:
        return {".ds.metadata": _metadata(shard)}


def _metadata(shard: Shard) -> bytes:
    layout, tokens = shard.layout, shard.stored
    scale = min((len(str(tokens)) - 1) // 3, 4)
    short = f"{tokens / 1000**scale:.4g} {['', 'k', 'M', 'G', 'T'][scale]}T"
    return f"{layout.tokenizer_name}|{layout.token_type.itemsize}\n{tokens}\n{short}".encode()
