"""The work of one mix task: from a portion of a source's shard to its drawn documents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.shards.batches import Batch, make_batch, taken, to_arrow, to_numpy, unframe
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.ordering.drawing import Draw
from bpe_spark.shards.ordering.pools import Pool
from bpe_spark.shards.ordering.shuffle import BUCKET_WEIGHT, deal, shuffle_keys
from bpe_spark.shards.parts import Part
from bpe_spark.shards.provenance import read_origins
from bpe_spark.shards.tasks import ShardTasks


class Portion(NamedTuple):
    """One of a shard's `portions`, which are even in tokens."""

    name: str
    pool: Pool
    number: int
    portions: int
    draw: Draw
    firsts: range  # the position of the shard's first document in the mix, for each copy


def portions_of(name: str, pools: Sequence[Pool], draw: Draw, position: int) -> list[Portion]:
    """The copies of these shards' documents take the positions from `position` on."""
    documents, portions = sum(pool.shard.documents for pool in pools), []
    for number, pool in enumerate(pools):
        start, count = position + pool.first, -(-pool.shard.tokens // BUCKET_WEIGHT)
        copies = range(start, start + (draw.copies + 1) * documents, documents)
        portions += [
            Portion(f"parts/{name}-{number}-{index}", pool, index, count, draw, copies)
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
        pool, draw = portion.pool, portion.draw
        shard, is_kept = OpenShard(pool.shard), pool.is_kept()
        edges = [pool.shard.tokens * (portion.number + n) // portion.portions for n in (0, 1)]
        for start, stop in shard.runs(*shard.offsets.searchsorted(edges).tolist()):
            kept = is_kept[start:stop]
            extra = kept & draw.is_extra(pool.first + start, stop - start)
            if not (draw.copies or extra.any()):
                continue
            batch = self._documents(shard, start, stop)
            for copy, first in enumerate(portion.firsts):
                keys = to_arrow(shuffle_keys(first + start, len(batch), self.seed))
                keyed, rows = (
                    batch.append_column("key", keys),
                    kept if copy < draw.copies else extra,
                )
                yield from [keyed] if rows.all() else taken(keyed, np.flatnonzero(rows))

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
