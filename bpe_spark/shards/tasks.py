"""What executors do to make shards. Each step writes its files whole, and then a marker."""

import gc
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from bpe_spark.arrays import release_free_memory
from bpe_spark.corpus.accounting import lists_rejects
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.read import read_split
from bpe_spark.corpus.splits import InputSplit
from bpe_spark.corpus.tally import Tally
from bpe_spark.shards.assembly import ShardPlan, write_shard
from bpe_spark.shards.batches import Batch
from bpe_spark.shards.encoding import EncodedSplit, encode_to_parts
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions, ShardOptions
from bpe_spark.shards.ordering.shuffle import scatter, sort_bucket
from bpe_spark.shards.parts import Part, PartWriter, read_part
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord, is_intact
from bpe_spark.storage.markers import Markers
from bpe_spark.storage.swap import WORK_FOLDER
from bpe_spark.tokenizer.tokenizer import Tokenizer

# A Python worker outlives its task, and so does the word cache of the tokenizer kept here.
_tokenizers: dict[str, Tokenizer] = {}


class Scattered(NamedTuple):
    """A part, and the position of its first document in its split."""

    part: Part
    first: int


def part_step(split: InputSplit) -> str:
    return f"parts/{split.index}"


def bucket_step(bucket: int) -> str:
    return f"buckets/{bucket}"


def shard_step(plan: ShardPlan) -> str:
    return f"shards/{plan.shard.name}"


@dataclass(frozen=True)
class ShardTasks:
    """The steps from parts on, which `encode` and `mix` share."""

    output: Location
    options: ShardOptions
    layout: Layout

    @property
    def work(self) -> Location:
        return self.output / WORK_FOLDER

    def sort(
        self, pending: list[int], partition: int, messages: Iterable[tuple[int, bytes]]
    ) -> Part:
        return self.write_part(bucket_step(pending[partition]), sort_bucket(m for _, m in messages))

    def write_part(self, step: str, batches: Iterable[Batch]) -> Part:
        with PartWriter(self.work, step, self.options) as writer:
            for batch in batches:
                writer.write(batch)
        Markers(self.output).write(step, writer.part)
        return writer.part

    def assemble(self, origins: pa.RecordBatch | None, plan: ShardPlan) -> list[FileRecord]:
        records = write_shard(plan, self.work, origins)
        Markers(self.output).write(shard_step(plan), records)
        return records

    def has_shard(self, plan: ShardPlan, records: list[FileRecord]) -> bool:
        shard, settled = plan.shard, FORMATS[self.layout.format]().settled_files(plan.shard)
        return all(is_intact(self.output, record) for record in records) and all(
            shard.file(suffix + shard.hiding_suffix).read_bytes() == data
            for suffix, data in settled.items()
        )


@dataclass(frozen=True)
class EncodeTasks(ShardTasks):
    options: EncodeOptions
    reading: ReadOptions
    tokenizer_sha256: str

    def encode(self, serialized: Any, split: InputSplit) -> EncodedSplit:
        """`serialized` is the tokenizer, as the runner shares it."""
        if self.tokenizer_sha256 not in _tokenizers:
            _tokenizers.clear()
            gc.collect()  # and let go of what the stage before left in this worker
            release_free_memory()
            _tokenizers[self.tokenizer_sha256] = Tokenizer.deserialize(serialized.value)
        tokenizer, step, tally = _tokenizers[self.tokenizer_sha256], part_step(split), Tally()
        read = read_split(split, self.reading, tally, self.work, with_ids=True)
        encoded = encode_to_parts(read, tokenizer, self.layout, self.options, self.work, step)
        encoded.tally = tally
        Markers(self.output).write(step, encoded)
        return encoded

    def scatter(self, item: Scattered, buckets: int) -> Iterator[tuple[int, bytes]]:
        batches = read_part(self.work, item.part, 0, item.part.documents)
        return scatter(batches, item.first, self.options.seed, buckets)

    def has_rejects(self, split: InputSplit, encoded: EncodedSplit) -> bool:
        return lists_rejects(self.work, split, encoded.tally)
