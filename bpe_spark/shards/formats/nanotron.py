"""The files of datatrove, which nanotron trains on.

`.ds` holds the tokens and `.ds.index` each document's end, in tokens, as uint64. `.ds.metadata` has
three lines: the tokenizer's name with the bytes per token, the token count, and the same in short.
In packed rows, the index also ends each run of padding, and a document's whole rows.
"""

from collections.abc import Callable

from bpe_spark.shards.formats.base import FlatFormat
from bpe_spark.shards.packing import Fragments
from bpe_spark.shards.shard import Shard


class Nanotron(FlatFormat):
    suffixes = (".ds", ".ds.index", ".ds.metadata")

    def write_index(self, shard: Shard, fragments: Callable[[], Fragments]) -> None:
        with shard.create(f"{shard.name}.ds.index") as index:
            index.write(fragments().offsets[1:])
        with shard.create(f"{shard.name}.ds.metadata") as file:
            file.write(_metadata(shard))

    def index_agrees(self, shard: Shard, fragments: Fragments) -> bool:
        stored = [shard.file(suffix).read_bytes() for suffix in self.suffixes[1:]]
        return stored == [fragments.offsets[1:].tobytes(), _metadata(shard)]


def _metadata(shard: Shard) -> bytes:
    layout, tokens = shard.layout, shard.stored
    scale = min((len(str(tokens)) - 1) // 3, 4)
    short = f"{tokens / 1000**scale:.4g} {['', 'k', 'M', 'G', 'T'][scale]}T"
    return f"{layout.tokenizer_name}|{layout.token_type.itemsize}\n{tokens}\n{short}".encode()
