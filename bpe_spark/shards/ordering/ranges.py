"""Reads the drawn documents of stored shards, a range of a shard to a task, with their keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import offsets_of
from bpe_spark.corpus.batch import Batch, to_arrow, with_column
from bpe_spark.shards.batches import lengths_of, taken, token_column, tokens_of, unframe
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.ordering.drawing import Draw
from bpe_spark.shards.ordering.pools import Pool
from bpe_spark.shards.ordering.shuffle import shuffle_keys

_RANGE_TOKENS = 2**25


class ShardRange(NamedTuple):
    """One of a shard's `total` ranges, which are even in tokens."""

    split: str
    pool: Pool
    number: int
    total: int
    draw: Draw
    firsts: range  # the position of the shard's first document in the split, for each copy
    tokens: float  # about how many are drawn


def ranges_of(
    split: str, pools: Sequence[Sequence[Pool]], draws: Sequence[Draw]
) -> list[ShardRange]:
    """`pools` and `draws` are by source. Each copy of each document has a position of its own."""
    ranges, position = [], 0
    for source, draw in zip(pools, draws, strict=True):
        documents = sum(pool.shard.documents for pool in source)
        repeats = draw.tokens / max(sum(pool.tokens for pool in source), 1)
        end = position + (draw.copies + 1) * documents
        for pool in source if draw.documents else ():
            count, firsts = (
                -(-pool.shard.tokens // _RANGE_TOKENS),
                range(position + pool.first, end, documents),
            )
            ranges += [
                ShardRange(split, pool, number, count, draw, firsts, repeats * pool.tokens / count)
                for number in range(count)
            ]
        position = end
    return ranges


@dataclass(frozen=True)
class RangeReader:
    """Without `reframe`, the documents are as the output is to have them."""

    seed: int
    carried: pa.Schema | None = None  # the columns of all sources together
    reframe: Layout | None = None

    def keyed(self, item: ShardRange) -> Iterator[Batch]:
        pool, draw = item.pool, item.draw
        shard, is_kept = OpenShard(pool.shard), pool.is_kept()
        edges = [pool.shard.tokens * (item.number + step) // item.total for step in (0, 1)]
        runs = list(shard.runs(*shard.offsets.searchsorted(edges).tolist()))
        for (start, stop), batch in zip(runs, shard.batches(runs, self.carried), strict=True):
            if self.reframe:
                batch = _reframed(batch, pool.shard.layout, self.reframe)
            kept = is_kept[start:stop]
            extra = kept & draw.is_extra(pool.first + start, stop - start)
            for copy, first in enumerate(item.firsts):
                if len(rows := np.flatnonzero(kept if copy < draw.copies else extra)):
                    keys = shuffle_keys(first + start, len(batch), self.seed)
                    yield taken(batch.append_column("key", to_arrow(keys)), rows)

    def in_order(self, item: ShardRange, _: object) -> Iterator[tuple[str, Batch]]:
        return ((item.split, batch.drop_columns("key")) for batch in self.keyed(item))


def _reframed(batch: Batch, old: Layout, new: Layout) -> Batch:
    """With the new width of IDs, and the separator first for llm.c alone."""
    tokens, offsets = tokens_of(batch), offsets_of(lengths_of(batch))
    if old.prefix != new.prefix:
        from bpe_spark.shards.framing import frame

        tokens, offsets = frame(*unframe(tokens, offsets, old), new)
    column = token_column(tokens.astype(new.token_type, copy=False), offsets)
    return with_column(batch, "input_ids", column)
