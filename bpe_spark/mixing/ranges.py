"""Reads the drawn documents of stored shards, a range of a shard to a task, with their keys."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import offsets_of
from bpe_spark.mixing.sampling import SourceSampling
from bpe_spark.mixing.source_shards import SourceShard
from bpe_spark.readers.batch import Batch, to_arrow, with_column
from bpe_spark.shards.batches import lengths_of, taken, token_column, tokens_of, unframe
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import LOSS, learning_all, truncated
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.shuffle import shuffle_keys

_RANGE_TOKENS = 2**25


class ShardRange(NamedTuple):
    """One of a shard's `total` ranges, which are even in tokens."""

    split: str
    source_shard: SourceShard
    number: int
    total: int
    firsts: range  # the position of the shard's first document in the split, for each copy
    tokens: float  # about how many are drawn


def ranges_of(
    split: str, source_shards: Sequence[SourceShard], sampling: SourceSampling
) -> list[ShardRange]:
    """Each copy of each document has a position of its own."""
    ranges, position = [], 0
    all_tokens = sum(source_shard.shard.tokens for source_shard in source_shards)
    for _, run in groupby(source_shards, lambda source_shard: source_shard.folder):
        folder = list(run)
        draws, documents = (
            sampling.draws_of(folder[0]),
            sum(source_shard.shard.documents for source_shard in folder),
        )
        stored = (
            sum(source_shard.shard.tokens for source_shard in folder)
            if folder[0].source
            else all_tokens
        )
        repeats = sum(draw.tokens for draw in draws) / stored
        end = position + (max(draw.copies for draw in draws) + 1) * documents
        for source_shard in folder if repeats else ():
            count = -(-source_shard.shard.tokens // _RANGE_TOKENS)
            firsts = range(position + source_shard.first, end, documents)
            ranges += [
                ShardRange(
                    split,
                    source_shard,
                    number,
                    count,
                    firsts,
                    repeats * source_shard.shard.tokens / count,
                )
                for number in range(count)
            ]
        position = end
    return ranges


@dataclass(frozen=True)
class RangeReader:
    """Without `reframe`, the documents are as the output is to have them."""

    seed: int
    samplings: Mapping[str, SourceSampling]  # by split
    carried: pa.Schema | None = None  # the columns of all sources together
    reframe: Layout | None = None
    drops_masks: bool = False

    def keyed(self, item: ShardRange) -> Iterator[Batch]:
        source_shard = item.source_shard
        shard, copies = (
            OpenShard(source_shard.shard),
            self.samplings[item.split].copies(source_shard),
        )
        edges = [source_shard.shard.tokens * (item.number + step) // item.total for step in (0, 1)]
        runs = list(shard.runs(*shard.offsets.searchsorted(edges).tolist()))
        for (start, stop), batch in zip(runs, shard.batches(runs, self.carried), strict=True):
            if self.reframe:
                batch = _reframed(batch, source_shard.shard.layout, self.reframe)
            if self.drops_masks and LOSS in batch.column_names:
                batch = learning_all(batch)
            if source_shard.rows and source_shard.truncates:
                batch = truncated(batch, source_shard.rows)
            for copy in range(copies[start:stop].max()):
                keys = shuffle_keys(item.firsts[copy] + start, len(batch), self.seed)
                rows = np.flatnonzero(copies[start:stop] > copy)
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
