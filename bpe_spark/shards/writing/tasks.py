"""Write staged shards, on the executors. Each task writes its files whole, and then a marker."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from bpe_spark.arrays import I64, offsets_of
from bpe_spark.readers.accounting import has_all_rejects
from bpe_spark.readers.batch import Batch
from bpe_spark.shards.encoding import EncodeCounts
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.shuffle import Bucket, sorted_ranges
from bpe_spark.shards.writing.plan import Group, ShardPlan
from bpe_spark.shards.writing.staged import IndexedShard, StagedShard, index_shard
from bpe_spark.shards.writing.writer import ShardWriter
from bpe_spark.storage import Location
from bpe_spark.storage.commit import WORK_FOLDER
from bpe_spark.storage.manifest import is_intact
from bpe_spark.storage.markers import Markers

_UNLIMITED = 2**62
Counts = dict[int, EncodeCounts]  # by input split
# Gives an item's documents, each batch with its split, and adds to the counts what it encodes.
Read = Callable[[Any, Counts], Iterable[tuple[str, Batch]]]


@dataclass
class Written:
    """The staged shards and the counts that one task wrote."""

    staged_shards: dict[str, list[StagedShard]]  # by split
    counts: Counts = field(default_factory=dict)


@dataclass(frozen=True)
class ShardTasks:
    """The tasks that `Sharder` sends to executors. `capacity` is the most tokens in a shard."""

    output: Location
    layout: Layout
    capacity: int
    is_synced: bool = True

    @property
    def work(self) -> Location:
        return self.output / WORK_FOLDER

    def write_group(self, read: Read, shares: Mapping[str, float], group: Group) -> Written:
        """Write a group's documents, and a marker.

        `shares` are the splits' expected shares of the tokens, until the first are seen.
        """
        counts: Counts = {}
        with ExitStack() as stack:
            writers = {
                split: stack.enter_context(self._writer(f"{group.name}/{split}"))
                for split in shares
            }
            passed, total = 0.0, sum(group.tokens)
            for item, estimate in zip(group.items, group.tokens, strict=True):
                for split, writer in writers.items():
                    writer.expect(
                        (total - passed) * (writer.received / passed if passed else shares[split])
                    )
                for split, batch in read(item, counts):
                    writers[split].write(batch)
                    del batch  # free a long document before the next is read
                passed += estimate
            staged_shards = {split: writer.finish() for split, writer in writers.items()}
        return self._with_marker(group.name, Written(staged_shards, counts))

    def write_bucket(
        self, buckets: Sequence[Bucket], partition: int, messages: Iterable[tuple[int, bytes]]
    ) -> Written:
        """Sort and write one bucket, as a reducer of the shuffle."""
        bucket = buckets[partition]
        with sorted_ranges(bucket, (message for _, message in messages)) as (ranges, tokens):
            return self.write_group(
                lambda batches, _: ((bucket.split, batch) for batch in batches),
                {bucket.split: 1},
                Group(bucket.name, ranges, tokens),
            )

    def write_spill(self, read: Read, shares: Mapping[str, float], group: Group) -> Written:
        """Spill bare tokens to a file for each split. A rerun checks it, so it is not synced."""
        bare = ShardTasks(self.output, self.layout.bare, _UNLIMITED, is_synced=False)
        return bare.write_group(read, shares, group)

    def read_spill(self, spill: Written, counts: Counts) -> Iterator[tuple[str, Batch]]:
        counts |= spill.counts
        for split, staged_shards in spill.staged_shards.items():
            for staged_shard in staged_shards:
                shard = OpenShard(staged_shard.shard(self.work, self.layout.bare))
                for batch in shard.batches(shard.runs(0, staged_shard.documents)):
                    yield split, batch

    def rewrite(self, split: str, name: str, plan: ShardPlan) -> Written:
        """Copy a plan's blocks into one shard, one by one, so that best-fit rows stay the same."""
        with self._writer(name) as writer:
            for staged_shard, first, last in plan:
                edges = offsets_of(staged_shard.block_documents)[first : last + 1].tolist()
                shard = OpenShard(staged_shard.shard(self.work, self.layout))
                for block in shard.batches(pairwise(edges), with_tokens=not self.layout.is_index):
                    writer.write(block)
                    writer.flush()
            staged_shards = writer.finish()
        return self._with_marker(name, Written({split: staged_shards}))

    def index(self, lines_before: I64, staged_shard: StagedShard, name: str) -> IndexedShard:
        return index_shard(
            staged_shard.shard(self.work, self.layout), staged_shard, name, lines_before
        )

    def is_intact(self, written: Written) -> bool:
        shards = (shard for shards in written.staged_shards.values() for shard in shards)
        if not all(is_intact(self.work, file) for shard in shards for file in shard.files):
            return False
        return all(
            has_all_rejects(self.work, index, counts.stats)
            for index, counts in written.counts.items()
        )

    def _writer(self, name: str) -> ShardWriter:
        return ShardWriter(self.work, name, self.layout, self.capacity, self.is_synced)

    def _with_marker(self, name: str, written: Written) -> Written:
        Markers(self.work).write(name, written)
        return written
