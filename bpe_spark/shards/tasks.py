"""What executors do to make shards. Each step writes its files whole, and then a marker."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from bpe_spark.corpus.accounting import spilled_rejects, tallying
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.read import read_split
from bpe_spark.corpus.splits import InputSplit
from bpe_spark.shards.assembly import ShardPlan, write_shard
from bpe_spark.shards.encoding import encode_to_parts
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.ordering.shuffle import scatter, sort_bucket
from bpe_spark.shards.parts import Part, PartWriter, read_part
from bpe_spark.storage import Location
from bpe_spark.storage.markers import Markers
from bpe_spark.storage.output import WORK_FOLDER
from bpe_spark.tokenizer.tokenizer import Tokenizer

if TYPE_CHECKING:
    from pyspark import Broadcast

# A step's name, and its result as its marker holds it.
Done = tuple[str, Any]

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

    def encode(self, serialized: "Broadcast[bytes]", split: InputSplit) -> Done:
        if self.tokenizer_sha256 not in _tokenizers:
            _tokenizers.clear()
            _tokenizers[self.tokenizer_sha256] = Tokenizer.deserialize(serialized.value)
        tokenizer, step = _tokenizers[self.tokenizer_sha256], part_step(split)
        with tallying(self.work, split, self.reading) as tally:
            read = read_split(split, self.reading, tally, with_ids=True)
            encoded = encode_to_parts(read, tokenizer, self.layout, self.options, self.work, step)
        files = _files_of(encoded.parts.values())
        if tally.rejected:
            files.append(spilled_rejects(self.work, split).url.removeprefix(f"{self.output.url}/"))
        return self._done(step, {"tally": tally.to_json(), **encoded.to_json()}, files)

    def scatter(self, partitions: dict[int, int], item: Scattered) -> Iterator[tuple[int, bytes]]:
        """`partitions` has a place for each bucket that is still to be written."""
        batches = read_part(self.work, item.part, 0, item.part.documents)
        for index, message in scatter(batches, item.first, self.options.seed, len(item.buckets)):
            if item.buckets[index] in partitions:
                yield partitions[item.buckets[index]], message

    def sort(
        self, buckets: list[int], partition: int, messages: Iterable[tuple[int, bytes]]
    ) -> list[Done]:
        step = bucket_step(buckets[partition])
        with PartWriter(self.work, step, self.options.shard_tokens) as writer:
            for batch in sort_bucket(message for _, message in messages):
                writer.write(batch)
        return [self._done(step, vars(writer.part), _files_of([writer.part]))]

    def assemble(self, origins: pa.RecordBatch, plan: ShardPlan) -> Done:
        records = write_shard(plan, self.work, origins)
        return self._done(shard_step(plan), records, [record["name"] for record in records])

    def _done(self, step: str, result: Any, files: list[str]) -> Done:
        Markers(self.output).write(step, result, files)
        return step, result


def _files_of(parts: Iterable[Part]) -> list[str]:
    return [f"{WORK_FOLDER}/{part.name}" for part in parts if part.documents]
