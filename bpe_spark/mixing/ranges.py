"""Read the sampled documents of source shards, with their shuffle keys, a range to a task."""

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
    """Cut a split's source shards into ranges, and give each copy of a document a position."""
    ranges, position = [], 0
    all_tokens = sum(source_shard.shard.tokens for source_shard in source_shards)
    for _, run in groupby(source_shards, lambda source_shard: source_shard.folder):
        folder_shards = list(run)
        draws = sampling.draws_of(folder_shards[0])
        documents = sum(source_shard.shard.documents for source_shard in folder_shards)
        folder_tokens = sum(source_shard.shard.tokens for source_shard in folder_shards)
        stored = folder_tokens if folder_shards[0].source else all_tokens
        repeats = sum(draw.tokens for draw in draws) / stored
        end = position + (max(draw.copies for draw in draws) + 1) * documents
        for source_shard in folder_shards if repeats else ():
            count = -(-source_shard.shard.tokens // _RANGE_TOKENS)
            firsts = range(position + source_shard.first, end, documents)
            tokens = repeats * source_shard.shard.tokens / count
            ranges += [
                ShardRange(split, source_shard, number, count, firsts, tokens)
                for number in range(count)
            ]
        position = end
    return ranges


@dataclass(frozen=True)
class RangeReader:
    """The task that reads a `ShardRange`. `reframe` is the output's layout, if that may differ."""

    seed: int
    samplings: Mapping[str, SourceSampling]  # by split
    carried: pa.Schema | None = None  # the columns of all sources together
    reframe: Layout | None = None
    drops_masks: bool = False

    def keyed(self, item: ShardRange) -> Iterator[Batch]:
        """Yield each sampled copy of the range's documents, with a column `key` to shuffle by."""
        source_shard = item.source_shard
        shard = OpenShard(source_shard.shard)
        copies = self.samplings[item.split].copies(source_shard)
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
    """Convert a batch to the new width of IDs, and move the separator to or from llm.c's side."""
    tokens, offsets = tokens_of(batch), offsets_of(lengths_of(batch))
    if old.prefix != new.prefix:
        from bpe_spark.shards.framing import frame

        tokens, offsets = frame(*unframe(tokens, offsets, old), new)
    column = token_column(tokens.astype(new.token_type, copy=False), offsets)
    return with_column(batch, "input_ids", column)
