"""The work of one mix task: from a portion of a source's shard to its drawn documents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import offsets_of
from bpe_spark.shards.batches import Batch, make_batch, taken, to_arrow, to_numpy, unframe
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.ordering.drawing import Draw
from bpe_spark.shards.ordering.shuffle import BUCKET_WEIGHT, deal, shuffle_keys
from bpe_spark.shards.parts import Part
from bpe_spark.shards.provenance import read_origins
from bpe_spark.shards.shard import Shard
from bpe_spark.shards.tasks import ShardTasks


class Portion(NamedTuple):
    """One of a shard's `portions`, which are even in tokens."""

    name: str
    shard: Shard
    number: int
    portions: int
    draw: Draw
    first: int  # the position of the shard's first document in its source
    firsts: range  # and in the mix, for each copy


def portions_of(name: str, shards: Sequence[Shard], draw: Draw, position: int) -> list[Portion]:
    """The copies of these shards' documents take the positions from `position` on."""
    firsts, portions = offsets_of([shard.documents for shard in shards]).tolist(), []
    for number, shard in enumerate(shards):
        start, count = position + firsts[number], -(-shard.tokens // BUCKET_WEIGHT)
        copies = range(start, start + (draw.copies + 1) * firsts[-1], firsts[-1])
        portions += [
            Portion(
                f"parts/{name}-{number}-{index}", shard, index, count, draw, firsts[number], copies
            )
            for index in range(count)
        ]
    return portions


@dataclass(frozen=True)
class MixTasks(ShardTasks):
    seed: int

    def scatter(self, portion: Portion, buckets: int) -> Iterator[tuple[int, bytes]]:
        return deal(self._drawn(portion), buckets)

    def copy(self, portion: Portion) -> Part:
        return self.write_part(portion.name, (b.drop_columns("key") for b in self._drawn(portion)))

    def _drawn(self, portion: Portion) -> Iterator[Batch]:
        shard, draw = OpenShard(portion.shard), portion.draw
        edges = [portion.shard.tokens * (portion.number + n) // portion.portions for n in (0, 1)]
        for start, stop in shard.runs(*shard.offsets.searchsorted(edges).tolist()):
            extra = np.flatnonzero(draw.is_extra(portion.first + start, stop - start))
            if not (draw.copies or len(extra)):
                continue
            batch = self._documents(shard, start, stop)
            for copy, first in enumerate(portion.firsts):
                keys = to_arrow(shuffle_keys(first + start, len(batch), self.seed))
                keyed = batch.append_column("key", keys)
                yield from [keyed] if copy < draw.copies else taken(keyed, extra)

    def _documents(self, shard: OpenShard, start: int, stop: int) -> Batch:
        (tokens, offsets), old = shard.documents(start, stop), shard.shard.layout
        if old.prefix != self.layout.prefix:  # llm.c has the separator first
            from bpe_spark.shards.framing import frame

            tokens, offsets = frame(*unframe(tokens, offsets, old), self.layout)
        origins = read_origins(shard.shard, start, stop)
        source, file, line, ids = (column.combine_chunks() for column in origins.columns)
        tokens = np.require(tokens, self.layout.token_type, "A")
        batch = make_batch(tokens, offsets, 0, to_numpy(line), ids)
        batch = batch.append_column("source", source.cast(pa.large_string()))
        return batch.append_column("path", file.cast(pa.large_string()))
