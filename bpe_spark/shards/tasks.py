"""What executors do to make shards. Each step writes its files whole, and then a marker."""

import gc
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from bpe_spark.corpus.accounting import lists_rejects
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.read import read_split
from bpe_spark.corpus.splits import InputSplit
from bpe_spark.corpus.tally import Tally
from bpe_spark.shards.assembly import ShardPlan, write_shard
from bpe_spark.shards.encoding import EncodedSplit, encode_to_parts
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.ordering.shuffle import scatter, sort_bucket
from bpe_spark.shards.parts import Part, PartWriter, is_whole_part, read_part
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord, is_intact
from bpe_spark.storage.markers import Markers
from bpe_spark.storage.swap import WORK_FOLDER
from bpe_spark.tokenizer.tokenizer import Tokenizer

# A Python worker outlives its task, and so does the word cache of the tokenizer kept here.
_tokenizers: dict[str, Tokenizer] = {}


class Scattered(NamedTuple):
    """A part, the position of its first document in its split, and that split's buckets."""

    part: Part
    first: int
    buckets: range


def part_step(split: InputSplit) -> str:
    return f"parts/{split.index}"


def bucket_step(bucket: int) -> str:
    return f"buckets/{bucket}"


def shard_step(plan: ShardPlan) -> str:
    return f"shards/{plan.shard.name}"


@dataclass(frozen=True)
class EncodeTasks:
    output: Location
    reading: ReadOptions
    options: EncodeOptions
    layout: Layout
    tokenizer_sha256: str

    @property
    def work(self) -> Location:
        return self.output / WORK_FOLDER

    def encode(self, serialized: Any, split: InputSplit) -> EncodedSplit:
        """`serialized` is the tokenizer, as the runner shares it."""
        if self.tokenizer_sha256 not in _tokenizers:
            _tokenizers.clear()
            gc.collect()  # and let go of what the stage before left in this worker
            pa.default_memory_pool().release_unused()
            _tokenizers[self.tokenizer_sha256] = Tokenizer.deserialize(serialized.value)
        tokenizer, step, tally = _tokenizers[self.tokenizer_sha256], part_step(split), Tally()
        read = read_split(split, self.reading, tally, self.work, with_ids=True)
        encoded = encode_to_parts(read, tokenizer, self.layout, self.options, self.work, step)
        encoded.tally, files = tally, _files_of(encoded.parts.values())
        if tally.rejected:
            files.append(f"{WORK_FOLDER}/{split.rejects_name}")
        Markers(self.output).write(step, encoded, files)
        return encoded

    def scatter(
        self, pending: list[int], items: Iterable[Scattered]
    ) -> Iterator[tuple[int, bytes]]:
        """There is a partition for each bucket that is still to be written."""
        partitions = {bucket: partition for partition, bucket in enumerate(pending)}
        for part, first, buckets in items:
            batches = read_part(self.work, part, 0, part.documents)
            for index, message in scatter(batches, first, self.options.seed, len(buckets)):
                if buckets[index] in partitions:
                    yield partitions[buckets[index]], message

    def sort(
        self, pending: list[int], partition: int, messages: Iterable[tuple[int, bytes]]
    ) -> Part:
        step = bucket_step(pending[partition])
        with PartWriter(self.work, step, self.options.shard_tokens) as writer:
            for batch in sort_bucket(message for _, message in messages):
                writer.write(batch)
        Markers(self.output).write(step, writer.part, _files_of([writer.part]))
        return writer.part

    def assemble(self, origins: pa.RecordBatch, plan: ShardPlan) -> list[FileRecord]:
        records = write_shard(plan, self.work, origins)
        Markers(self.output).write(shard_step(plan), records, [each["name"] for each in records])
        return records

    def has_split(self, split: InputSplit, encoded: EncodedSplit) -> bool:
        has_parts = all(is_whole_part(self.work, part) for part in encoded.parts.values())
        return has_parts and lists_rejects(self.work, split, encoded.tally)

    def has_bucket(self, bucket: int, part: Part) -> bool:
        return is_whole_part(self.work, part)

    def has_shard(self, plan: ShardPlan, records: list[FileRecord]) -> bool:
        return all(is_intact(self.output, record) for record in records)


def _files_of(parts: Iterable[Part]) -> list[str]:
    return [f"{WORK_FOLDER}/{part.name}" for part in parts if part.documents]
