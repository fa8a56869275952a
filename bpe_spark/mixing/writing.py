"""Write drawn documents from source shards into new shards, in order or through a shuffle."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

from bpe_spark.mixing.draw import Draw
from bpe_spark.mixing.ranges import RangeReader, ShardRange, ranges_of
from bpe_spark.mixing.source_shards import Sizes, SourceShards, source_shards_of
from bpe_spark.progress import sized
from bpe_spark.shards.batches import DOCUMENT_WEIGHT
from bpe_spark.shards.shuffle import Bucket, deal, read_message
from bpe_spark.shards.writing.plan import group_count, group_tokens, groups_of
from bpe_spark.shards.writing.sharder import Sharder
from bpe_spark.shards.writing.tasks import Written
from bpe_spark.spark.runner import Keyed, MiddleStage

_MOST_DIRECT_BUCKETS = 512
_BYTES_AN_ADDRESS = 1 << 10  # as work for a task
Partitions = dict[tuple[str, int], int]  # of a shuffle, by a split and a range of its keys


class KeyRanges(NamedTuple):
    """A split's keys, as `total` ranges of one `width`. A full range has about this `weight`."""

    total: int
    width: int
    weight: int

    def coarser(self) -> "KeyRanges":
        joined = max(math.isqrt(self.total) // 4, 1)
        return KeyRanges(-(-self.total // joined), self.width * joined, self.weight * joined)


def write_in_order(
    sharder: Sharder, source_shards: SourceShards, reader: RangeReader
) -> list[Written]:
    """Write the drawn documents as they lie in their sources."""
    written = []
    for split, shards in source_shards.items():
        items = ranges_of(split, shards, whole=False)
        tokens = [item.tokens for item in items]
        groups = groups_of(f"groups/{split}", items, tokens, sharder.tasks.capacity)
        written += sharder.write_groups(groups, reader.in_order, {split: 1})
    return written


def write_as_drawn(
    sharder: Sharder, source_shards: SourceShards, reader: RangeReader, sizes: Sizes, draw: Draw
) -> list[Written]:
    """Write the documents in the order of their keys.

    A bucket's size does not depend on the budget, so a shorter mix also packs the same rows.
    """
    span, key_ranges = group_tokens(sharder.tasks.capacity), {}
    for split in source_shards:
        counts = draw.taken.values() if split == "train" else sizes[split].values()
        documents, tokens = sum(c.documents for c in counts), sum(c.tokens for c in counts)
        end = draw.budget if split == "train" else tokens
        weight = DOCUMENT_WEIGHT * documents + (0 if reader.is_index else tokens)
        total = -(-end // span)
        span_here = span if total > 1 else max(end, 1)
        width = span_here * draw.keys_per_token
        key_ranges[split] = KeyRanges(total, width, weight * span_here // max(end, 1))
    return _write_shuffled(sharder, source_shards, reader, key_ranges)


def shuffle_spill_files(
    sharder: Sharder, spilled: list[Written], splits: Iterable[str], seed: int
) -> list[Written]:
    """Shuffle what `encode` has spilled. The keys come from the documents' positions."""
    tasks, source_shards, key_ranges = sharder.tasks, {}, {}
    for split in splits:
        shards = [
            staged_shard.shard(tasks.work, tasks.layout.bare)
            for task in spilled
            for staged_shard in task.staged_shards[split]
        ]
        source_shards[split] = source_shards_of(shards)
        if tokens := sum(shard.tokens for shard in shards):
            total = group_count(tokens, tasks.capacity)
            weight = tokens + DOCUMENT_WEIGHT * sum(shard.documents for shard in shards)
            key_ranges[split] = KeyRanges(total, -(-(2**64) // total), weight // total)
    return _write_shuffled(sharder, source_shards, RangeReader(seed), key_ranges)


def _write_shuffled(
    sharder: Sharder,
    source_shards: SourceShards,
    reader: RangeReader,
    key_ranges: Mapping[str, KeyRanges],
) -> list[Written]:
    """Deal the documents by key through Spark's shuffle. Each reducer writes about one shard."""
    ranges = [
        item
        for split, shards in source_shards.items()
        for item in ranges_of(split, shards, whole=reader.is_index)
    ]
    buckets = [
        Bucket(split, number, keys.width, keys.weight)
        for split, keys in key_ranges.items()
        for number in range(keys.total)
    ]
    tasks, tokens = sharder.tasks, sum(item.tokens for item in ranges)
    label = sized("Shuffling", tokens, "tokens")
    nbytes = int(tokens) * tasks.layout.token_type.itemsize
    if reader.is_index:
        nbytes = _BYTES_AN_ADDRESS * sum(item.source_shard.shard.documents for item in ranges)

    def job(pending: list[Bucket]) -> list[Written]:
        partitions = {(bucket.split, bucket.number): n for n, bucket in enumerate(pending)}
        send, middle = partial(_send, reader, key_ranges, partitions), None
        if len(buckets) > _MOST_DIRECT_BUCKETS:  # each message would be tiny
            fewer = {split: keys.coarser() for split, keys in key_ranges.items()}
            coarse = [(split, number) for split in fewer for number in range(fewer[split].total)]
            send = partial(_send, reader, fewer, {key: n for n, key in enumerate(coarse)})
            middle = MiddleStage(partial(_send_on, coarse, key_ranges, partitions), len(coarse))
        receive = partial(tasks.write_bucket, pending)
        return sharder.runner.shuffle(
            label, send, ranges, nbytes, receive, len(pending), middle=middle
        )

    return sharder.resumed({bucket.name: bucket for bucket in buckets}, job)


def _send(
    reader: RangeReader,
    key_ranges: Mapping[str, KeyRanges],
    partitions: Partitions,
    ranges: Iterable[ShardRange],
) -> Keyed:
    for item in ranges:
        keys = key_ranges[item.split]
        dealt = deal(reader.keyed(item), keys.total, keys.width)
        yield from _addressed(dealt, item.split, partitions)


def _send_on(
    coarse: list[tuple[str, int]],
    key_ranges: Mapping[str, KeyRanges],
    partitions: Partitions,
    partition: int,
    messages: Keyed,
) -> Keyed:
    """Deal a middle partition's documents on. It is a range of keys, so it has few buckets."""
    split, batches = coarse[partition][0], (read_message(message) for _, message in messages)
    keys = key_ranges[split]
    return _addressed(deal(batches, keys.total, keys.width), split, partitions)


def _addressed(dealt: Keyed, split: str, partitions: Partitions) -> Keyed:
    """Address each message to its bucket's partition, unless the bucket is already written."""
    for bucket, message in dealt:
        if (split, bucket) in partitions:
            yield partitions[split, bucket], message
