"""The driver's side of the one writer, which `encode` and `mix` share: from documents to drafts.

A task's drafts stay until the run ends, beside a marker. So a rerun makes the same plan, checks
what has a marker, and does the rest.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from bpe_spark.mixing.ranges import RangeReader, ShardRange
from bpe_spark.mixing.sampling import SourceSampling
from bpe_spark.progress import BYTES, log, sized
from bpe_spark.shards.batches import DOCUMENT_WEIGHT
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import ShardOptions
from bpe_spark.shards.shuffle import Bucket, deal, opened
from bpe_spark.shards.writing.balance import balanced, is_as_written
from bpe_spark.shards.writing.plan import Group, group_count
from bpe_spark.shards.writing.staged import StagedShard
from bpe_spark.shards.writing.tasks import Read, ShardTasks, Written
from bpe_spark.spark.runner import Keyed, MiddleStage, Runner
from bpe_spark.storage.markers import Markers
from bpe_spark.storage.output import OutputFolder

_MOST_DIRECT_BUCKETS = 512
Partitions = dict[tuple[str, int], int]  # of a shuffle, by a split and a range of its keys


class Sharder:
    def __init__(
        self,
        stage: str,
        runner: Runner,
        folder: OutputFolder,
        layout: Layout,
        options: ShardOptions,
    ) -> None:
        self._stage, self._runner, self._folder = stage, runner, folder
        self._minimum = -(-options.shard_tokens // 4)
        self.tasks = ShardTasks(folder.location, layout, options.shard_capacity)

    def write_groups(
        self, groups: list[Group], read: Read, shares: Mapping[str, float]
    ) -> list[Written]:
        """A task reads each group's items in order, and streams them into its shards."""
        task = partial(self.tasks.write_group, read, shares)

        def job(pending: list[Group]) -> list[Written]:
            return self._runner.map(_in_tokens(self._stage, pending), task, pending)

        return self._resumed(_by_name(groups), job)

    def write_groups_by_parts(
        self, groups: list[Group], read: Read, shares: Mapping[str, float]
    ) -> list[Written]:
        """The same bytes, with a task for each item first. That keeps more slots busy."""

        def job(pending: list[Group]) -> list[Written]:
            items = [item for group in pending for item in group.items]
            parts = iter(self.write_parts(items, read, shares))
            joins = [group._replace(items=[next(parts) for _ in group.items]) for group in pending]
            task = partial(self.tasks.write_group, self.tasks.read_part, shares)
            return self._runner.map(_in_tokens("Writing shards", pending), task, joins)

        return self._resumed(_by_name(groups), job)

    def write_parts(
        self, items: Sequence[Any], read: Read, shares: Mapping[str, float]
    ) -> list[Written]:
        """Bare tokens, to be read again. The items are input splits."""
        task = partial(self.tasks.write_part, read, shares)

        def job(pending: list[Group]) -> list[Written]:
            nbytes = sum(group.items[0].nbytes for group in pending)
            return self._runner.map(sized(self._stage, nbytes, BYTES), task, pending, nbytes)

        return self._resumed(_by_name(Group(f"parts/{i.index}", [i], [0]) for i in items), job)

    def write_shuffled(self, ranges: list[ShardRange], reader: RangeReader) -> list[Written]:
        """Spark's shuffle deals the documents by key, and each reducer writes about one shard."""
        buckets = [bucket for own in reader.samplings.items() for bucket in self._buckets(*own)]
        nbytes = int(sum(item.tokens for item in ranges)) * self.tasks.layout.token_type.itemsize

        def job(pending: list[Bucket]) -> list[Written]:
            counts = {bucket.split: bucket.total for bucket in buckets}
            partitions = {(bucket.split, bucket.number): n for n, bucket in enumerate(pending)}
            send, middle = partial(_send, reader, counts, partitions), None
            if len(buckets) > _MOST_DIRECT_BUCKETS:  # each message would be tiny
                fewer = {
                    split: min(4 * math.isqrt(count), count) for split, count in counts.items()
                }
                coarse = [(split, number) for split in fewer for number in range(fewer[split])]
                send = partial(_send, reader, fewer, {key: n for n, key in enumerate(coarse)})
                middle = MiddleStage(partial(_send_on, coarse, counts, partitions), len(coarse))
            receive = partial(self.tasks.write_bucket, pending)
            label = sized("Shuffling", sum(item.tokens for item in ranges), "tokens")
            return self._runner.shuffle(
                label, send, ranges, nbytes, receive, len(pending), middle=middle
            )

        return self._resumed(_by_name(buckets), job)

    def balance(self, written: list[Written], split: str) -> list[StagedShard]:
        """The split's drafts in order, with those cut anew that came out too small."""
        staged_shards = [
            staged_shard for own in written for staged_shard in own.staged_shards.get(split, ())
        ]
        plans = balanced(staged_shards, self.tasks.capacity, self._minimum)
        named = {f"balanced/{split}-{number}": plan for number, plan in enumerate(plans)}
        changed = {name: (name, plan) for name, plan in named.items() if not is_as_written(plan)}
        rewrite = self.tasks.rewrite
        job = partial(self._runner.map, "Joining small shards", lambda pair: rewrite(split, *pair))
        rewritten = dict(zip(changed, self._resumed(changed, job), strict=True))
        return [
            rewritten[name].staged_shards[split][0] if name in changed else plan[0].staged_shard
            for name, plan in named.items()
        ]

    def _buckets(self, split: str, sampling: SourceSampling) -> list[Bucket]:
        tokens, documents = sampling.tokens, sampling.documents
        count = group_count(tokens, self.tasks.capacity) if documents else 0
        weight = tokens + DOCUMENT_WEIGHT * documents
        return [Bucket(split, number, count, weight // count) for number in range(count)]

    def _resumed(
        self, items: dict[str, Any], job: Callable[[list[Any]], list[Written]]
    ) -> list[Written]:
        """Each item's result, from the marker with its name, or else from the job."""
        check = partial(self._runner.map, "Checking files", self.tasks.is_intact)
        markers = Markers(self._folder.work)
        done = markers.finished(items, Written, lambda results: check(results, 1)) if items else {}
        if done:
            log.info(f"{len(done):,} of {len(items):,} parts of the work are already done.")
        if pending := [name for name in items if name not in done]:
            self._folder.check_lock()
            done.update(zip(pending, job([items[name] for name in pending]), strict=True))
        return [done[name] for name in items]


def _in_tokens(label: str, groups: list[Group]) -> str:
    return sized(label, sum(sum(group.tokens) for group in groups), "tokens")


def _by_name(items: Iterable[Group | Bucket]) -> dict[str, Any]:
    return {item.name: item for item in items}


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
    """A partition of the middle stage is a range of keys too, so it sends to few buckets."""
    split, batches = coarse[partition][0], (opened(message) for _, message in messages)
    return _addressed(deal(batches, counts[split]), split, partitions)


def _addressed(dealt: Keyed, split: str, partitions: Partitions) -> Keyed:
    """A bucket that is written already has no partition."""
    for bucket, message in dealt:
        if (split, bucket) in partitions:
            yield partitions[split, bucket], message
