"""Copy sampled documents from source shards into new shards, in order or through a shuffle."""

import math
from collections.abc import Iterable, Mapping
from functools import partial

from bpe_spark.mixing.ranges import RangeReader, ShardRange, ranges_of
from bpe_spark.mixing.sampling import SourceSampling
from bpe_spark.mixing.source_shards import SourceShard, source_shards_of, source_stats
from bpe_spark.progress import sized
from bpe_spark.shards.batches import DOCUMENT_WEIGHT
from bpe_spark.shards.shuffle import Bucket, deal, read_message
from bpe_spark.shards.writing.plan import group_count, groups_of
from bpe_spark.shards.writing.sharder import Sharder
from bpe_spark.shards.writing.tasks import Written
from bpe_spark.spark.runner import Keyed, MiddleStage

_MOST_DIRECT_BUCKETS = 512
Partitions = dict[tuple[str, int], int]  # of a shuffle, by a split and a range of its keys


def write_sampled(
    sharder: Sharder,
    source_shards: Mapping[str, list[SourceShard]],
    reader: RangeReader,
    shuffle: bool,
) -> list[Written]:
    """Write the documents that the reader's samplings take. `source_shards` is by split."""
    ranges = {
        split: ranges_of(split, shards, reader.samplings[split])
        for split, shards in source_shards.items()
    }
    if shuffle:
        all_ranges = [item for items in ranges.values() for item in items]
        return _write_shuffled(sharder, all_ranges, reader)
    written = []
    for split, items in ranges.items():
        tokens = [item.tokens for item in items]
        groups = groups_of(f"groups/{split}", items, tokens, sharder.tasks.capacity)
        written += sharder.write_groups(groups, reader.in_order, {split: 1})
    return written


def shuffle_spill_files(
    sharder: Sharder, spilled: list[Written], splits: Iterable[str], seed: int
) -> list[Written]:
    """Shuffle what `encode` has spilled, as a mix of one source that takes each document once."""
    tasks, source_shards = sharder.tasks, {}
    for split in splits:
        shards = [
            staged_shard.shard(tasks.work, tasks.layout.bare)
            for task in spilled
            for staged_shard in task.staged_shards[split]
        ]
        source_shards[split] = source_shards_of(shards, source="parts")
    sizes = source_stats(sharder.runner, source_shards)
    samplings = {split: SourceSampling.of_all(sizes[split]) for split in sizes}
    return write_sampled(sharder, source_shards, RangeReader(seed, samplings), shuffle=True)


def _write_shuffled(
    sharder: Sharder, ranges: list[ShardRange], reader: RangeReader
) -> list[Written]:
    """Deal the documents by key through Spark's shuffle. Each reducer writes about one shard."""
    tasks, tokens = sharder.tasks, sum(item.tokens for item in ranges)
    buckets = [
        bucket
        for split, sampling in reader.samplings.items()
        for bucket in _buckets(split, sampling, tasks.capacity)
    ]
    counts = {bucket.split: bucket.total for bucket in buckets}
    label = sized("Shuffling", tokens, "tokens")
    nbytes = int(tokens) * tasks.layout.token_type.itemsize

    def job(pending: list[Bucket]) -> list[Written]:
        partitions = {(bucket.split, bucket.number): n for n, bucket in enumerate(pending)}
        send, middle = partial(_send, reader, counts, partitions), None
        if len(buckets) > _MOST_DIRECT_BUCKETS:  # each message would be tiny
            fewer = {split: min(4 * math.isqrt(count), count) for split, count in counts.items()}
            coarse = [(split, number) for split in fewer for number in range(fewer[split])]
            send = partial(_send, reader, fewer, {key: n for n, key in enumerate(coarse)})
            middle = MiddleStage(partial(_send_on, coarse, counts, partitions), len(coarse))
        receive = partial(tasks.write_bucket, pending)
        return sharder.runner.shuffle(
            label, send, ranges, nbytes, receive, len(pending), middle=middle
        )

    return sharder.resumed({bucket.name: bucket for bucket in buckets}, job)


def _buckets(split: str, sampling: SourceSampling, capacity: int) -> list[Bucket]:
    tokens, documents = sampling.tokens, sampling.documents
    count = group_count(tokens, capacity) if documents else 0
    weight = tokens + DOCUMENT_WEIGHT * documents
    return [Bucket(split, number, count, weight // count) for number in range(count)]


def _send(
    reader: RangeReader,
    counts: dict[str, int],
    partitions: Partitions,
    ranges: Iterable[ShardRange],
) -> Keyed:
    for item in ranges:
        yield from _addressed(deal(reader.keyed(item), counts[item.split]), item.split, partitions)


def _send_on(
    coarse: list[tuple[str, int]],
    counts: dict[str, int],
    partitions: Partitions,
    partition: int,
    messages: Keyed,
) -> Keyed:
    """Deal a middle partition's documents on. It is a range of keys, so it has few buckets."""
    split, batches = coarse[partition][0], (read_message(message) for _, message in messages)
    return _addressed(deal(batches, counts[split]), split, partitions)


def _addressed(dealt: Keyed, split: str, partitions: Partitions) -> Keyed:
    """Address each message to its bucket's partition, unless the bucket is already written."""
    for bucket, message in dealt:
        if (split, bucket) in partitions:
            yield partitions[split, bucket], message
