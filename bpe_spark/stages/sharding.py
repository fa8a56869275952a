"""The steps that `encode` and `mix` share, from documents in parts to a folder of shards.

The driver sees only the sizes of blocks, and cuts those into shards, which tasks copy together.
Shards are written in waves, and each wave frees the room of the parts that it used up.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from bpe_spark.arrays import offsets_of
from bpe_spark.errors import Message
from bpe_spark.progress import log
from bpe_spark.shards.assembly import ShardPlan
from bpe_spark.shards.folder import TOKENIZER_FOLDER
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.ordering.shuffle import bucket_count, deal, opened, relay_count
from bpe_spark.shards.parts import Part
from bpe_spark.shards.shard import Shard
from bpe_spark.shards.tasks import ShardTasks, bucket_step, shard_step
from bpe_spark.spark.runner import Keyed, Relay, Runner
from bpe_spark.stages.steps import Step, Steps, step_of_parts
from bpe_spark.storage.manifest import FileRecord
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.files.exports import portable_files
from bpe_spark.tokenizer.files.origin import JSON_FILE
from bpe_spark.tokenizer.tokenizer import Tokenizer

PartsBySplit = dict[str, list[Part]]
Scatter = Callable[[Any, int], Iterable[tuple[int, bytes]]]  # of an item and a number of buckets


_LEAST_WAVE_BYTES = 64 << 20


class Unshuffled(NamedTuple):
    """One split's documents, as items for a `Scatter`."""

    items: Sequence[Any]
    documents: int
    tokens: int


class Sharder:
    def __init__(self, stage: str, runner: Runner, folder: OutputFolder, tasks: ShardTasks) -> None:
        self._runner, self._folder, self._tasks = runner, folder, tasks
        self.steps = Steps(stage, runner, folder)
        self._token_bytes = tasks.layout.token_type.itemsize

    def shuffle(self, splits: Mapping[str, Unshuffled], scatter: Scatter) -> PartsBySplit:
        counts = [bucket_count(own.tokens, own.documents) for own in splits.values()]
        buckets, count = dict(zip(splits, _end_to_end(counts), strict=True)), sum(counts)
        # A relay is a range of keys, as a bucket is, so its documents go on to few buckets.
        is_relayed = any(map(relay_count, counts))
        relays = _end_to_end([relay_count(each) or each for each in counts])
        targets = zip(splits.values(), relays, strict=True)
        items = [(item, own) for unshuffled, own in targets for item in unshuffled.items]
        unshuffled_parts = list(self.steps.parts)

        def job(pending: list[int]) -> list[Part]:
            self.steps.require(unshuffled_parts)
            nbytes = sum(own.tokens for own in splits.values()) * self._token_bytes
            receive, first, relay = partial(self._tasks.sort, pending), pending, None
            if is_relayed:
                first = list(range(relays[-1].stop))
                onward = [
                    own for own, its in zip(buckets.values(), relays, strict=True) for _ in its
                ]
                relay = Relay(partial(_send_on, pending, onward), len(first))
            send = partial(_send, scatter, first)
            parts = self._runner.shuffle(
                "shuffle", send, items, nbytes, receive, len(pending), relay=relay
            )
            self.steps.release(unshuffled_parts)
            return parts

        shuffled = self.steps.complete(step_of_parts("buckets", bucket_step), range(count), job)
        return {split: [shuffled[bucket] for bucket in buckets[split]] for split in splits}

    def assemble(self, plans: list[ShardPlan], origins: pa.RecordBatch | None) -> list[FileRecord]:
        def job(pending: list[ShardPlan]) -> list[list[FileRecord]]:
            waves = list(self._waves(pending))
            last_use = {
                each.part.name: number
                for number, wave in enumerate(waves)
                for plan in wave
                for each in plan.ranges
            }
            self.steps.require(last_use)
            task, records = partial(self._tasks.assemble, origins), []
            for number, wave in enumerate(waves):
                nbytes = sum(plan.shard.tokens for plan in wave) * self._token_bytes
                label = (
                    f"write shards, {number + 1} of {len(waves)}" if waves[1:] else "write shards"
                )
                records += self._runner.map(label, task, wave, nbytes)
                if number + 1 < len(waves):
                    self.steps.release(name for name, last in last_use.items() if last == number)
            return records

        form = FORMATS[self._tasks.layout.format]()
        self._folder.announce(
            name + plan.shard.hiding_suffix for plan in plans for name in form.names(plan.shard)
        )
        step = Step("shards", shard_step, list[FileRecord], self._tasks.has_shard)
        return [record for records in self.steps.complete(step, plans, job) for record in records]

    def _waves(self, plans: list[ShardPlan]) -> Iterator[list[ShardPlan]]:
        tokens = [plan.shard.tokens for plan in plans]
        cuts = wave_cuts(tokens, _LEAST_WAVE_BYTES // self._token_bytes, self._runner.slots)
        return (plans[first:last] for first, last in pairwise(cuts))

    def count_cuts(self, plans: list[ShardPlan]) -> dict[str, int]:
        """For the manifest, once the shards are written."""
        if not self._tasks.layout.pack:
            return {}
        shards = [plan.shard for plan in plans]
        counts = self._runner.map("count cuts", _cuts_in, shards, 1) if shards else []
        return {"cut_documents": sum(n for n, _ in counts), "cuts": sum(n for _, n in counts)}

    def write_beside(
        self, plans: list[ShardPlan], written: list[FileRecord], tokenizer: Tokenizer
    ) -> list[FileRecord]:
        """The tokenizer, and what the format has for each split."""
        layout, options = self._tasks.layout, self._tasks.options
        roles = {"eos_token": layout.eos_id, "bos_token": layout.bos_id, "pad_token": layout.pad_id}
        files = portable_files(tokenizer, **roles)
        if JSON_FILE not in files and layout.format == "nanotron" and not options.tokenizer_name:
            problem = "No tokenizer.json can express this tokenizer, so nanotron cannot load it"
            log.warning(Message("{}. Give {tokenizer_name} one that it can load.", problem))
        records = self._folder.write(files, f"{TOKENIZER_FOLDER}/")
        by_name = {record["name"]: record for record in written}
        for split in dict.fromkeys(plan.split for plan in plans):
            shards = [plan.shard for plan in plans if plan.split == split]
            if own := FORMATS[layout.format]().folder_files(shards, by_name):
                records += self._folder.write(own)
        return records


def wave_cuts(tokens: list[int], least: int, slots: int) -> list[int]:
    """Each wave is a tenth of the shards' tokens, or up to a fifth if that fills the slots."""
    ends, cuts = offsets_of(tokens), [0]
    while (first := cuts[-1]) < len(tokens):
        enough = int(ends.searchsorted(ends[first] + max(ends[-1] // 10, least, 1)))
        fitting = int(ends.searchsorted(ends[first] + ends[-1] // 5, "right")) - 1
        filling = enough + (first - enough) % slots
        cuts.append(min(max(enough, min(filling, fitting)), len(tokens)))
    return cuts


def _send(
    scatter: Scatter, pending: list[int], items: Iterable[tuple[Any, range]]
) -> Iterator[tuple[int, bytes]]:
    """There is a partition for each bucket that is still to be written."""
    partitions = {bucket: partition for partition, bucket in enumerate(pending)}
    for item, buckets in items:
        for index, message in scatter(item, len(buckets)):
            if buckets[index] in partitions:
                yield partitions[buckets[index]], message


def _send_on(pending: list[int], onward: list[range], relay: int, messages: Keyed) -> Keyed:
    return _send(deal, pending, [(opened(message for _, message in messages), onward[relay])])


def _end_to_end(counts: list[int]) -> list[range]:
    return [range(*ends) for ends in pairwise(offsets_of(counts).tolist())]


def _cuts_in(shard: Shard) -> tuple[int, int]:
    return OpenShard(shard).cuts()
