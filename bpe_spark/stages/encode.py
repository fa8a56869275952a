"""The encode stage: documents to token shards.

Tasks encode each input split to a part in the work folder and, for a shuffle, deal the parts to
buckets. The driver sees only the sizes of blocks, and cuts those into shards, which tasks then copy
together. A rerun skips every part, bucket and shard that has its marker.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from bpe_spark.arrays import Texts, offsets_of
from bpe_spark.corpus.accounting import list_rejects
from bpe_spark.corpus.listing.plan import Corpus
from bpe_spark.corpus.splits import InputSplit
from bpe_spark.corpus.tally import Tally, line_offsets
from bpe_spark.errors import printable
from bpe_spark.progress import log
from bpe_spark.shards.assembly import ShardPlan, plan_shards
from bpe_spark.shards.encoding import EncodedSplit
from bpe_spark.shards.folder import FORMAT, TOKENIZER_FOLDER, TOKENIZER_MODEL, VERSION
from bpe_spark.shards.formats.registry import format_named
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.ordering.shuffle import bucket_count
from bpe_spark.shards.parts import Part
from bpe_spark.shards.summary import describe, summarize
from bpe_spark.shards.tasks import (
    Done,
    EncodeTasks,
    Scattered,
    bucket_step,
    part_step,
    shard_step,
)
from bpe_spark.spark.classic import Cluster
from bpe_spark.spark.frames import Source
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord, Manifest, write_recorded
from bpe_spark.storage.markers import Markers
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.tokenizer import Tokenizer

if TYPE_CHECKING:
    from pyspark import RDD

Item = TypeVar("Item")
PartsBySplit = dict[str, list[Part]]


def encode_dataset(
    cluster: Cluster,
    source: Source,
    tokenizer: Tokenizer,
    output: Location,
    options: EncodeOptions,
    *,
    overwrite: bool = False,
) -> Manifest:
    options.mode.check(tokenizer.kind, tokenizer.engine)
    layout = Layout.settle(options, tokenizer, saved_as=str(output / TOKENIZER_FOLDER))
    identity = source.identity | asdict(options) | {"tokenizer": tokenizer.sha256}
    # Options that spell out a default make the same run.
    identity |= {"dtype": layout.dtype, "eos": layout.eos_id, "pad": layout.pad_id}
    seed = options.seed if options.shuffle or options.dropout else 0
    identity |= {"dropout": options.mode.dropout, "seed": seed}
    with OutputFolder(
        output, FORMAT, VERSION, identity, inputs=source.paths, overwrite=overwrite
    ) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        corpus = source.corpus(cluster, folder.work)
        tasks = EncodeTasks(output, source.options, options, layout, tokenizer.sha256)
        run = _Run(cluster, folder, tasks)

        encoded, tallies = run.encode(corpus, tokenizer)
        parts = {split: [each.parts[split] for each in encoded] for split in options.splits}
        if options.shuffle:
            parts = run.shuffle(parts)
        plans = [
            plan
            for split in options.splits
            for plan in plan_shards(output, layout, options, split, parts[split])
        ]
        body = describe(tasks, tokenizer.engine, corpus, Tally.total(tallies), encoded, plans)
        files = run.assemble(corpus, plans) + run.save_tokenizer(tokenizer)
        if body["records"]["rejected"]:
            files.append(list_rejects(folder, corpus.splits, tallies))
        manifest = folder.finish(body, files)
    summarize(manifest, output, time.monotonic() - started)
    return manifest


class _Run:
    def __init__(self, cluster: Cluster, folder: OutputFolder, tasks: EncodeTasks) -> None:
        self._cluster, self._folder, self._tasks = cluster, folder, tasks

    def encode(
        self, corpus: Corpus, tokenizer: Tokenizer
    ) -> tuple[list[EncodedSplit], list[Tally]]:
        def job(splits: list[InputSplit]) -> "RDD[Done]":
            serialized = self._cluster.context.broadcast(tokenizer.serialize())
            spread = self._cluster.spread(splits, sum(split.nbytes for split in splits))
            return spread.map(partial(self._tasks.encode, serialized))

        results = self._complete("encode", "splits", corpus.splits, part_step, job)
        tallies = [Tally.from_json(result["tally"]) for result in results]
        encoded = [EncodedSplit.from_json(result) for result in results]
        for split, offsets in zip(encoded, line_offsets(corpus.splits, tallies), strict=True):
            for part in split.parts.values():
                part.line_offsets = {file: lines for file, lines in offsets.items() if lines}
        return encoded, tallies

    def shuffle(self, parts: PartsBySplit) -> PartsBySplit:
        buckets: dict[str, range] = {}
        items: list[Scattered] = []
        count = 0
        for split, own in parts.items():
            firsts = offsets_of([part.documents for part in own]).tolist()
            more = bucket_count(sum(part.tokens for part in own), firsts[-1])
            buckets[split], count = range(count, count + more), count + more
            items += [Scattered(*pair, buckets[split]) for pair in zip(own, firsts, strict=False)]

        def job(pending: list[int]) -> "RDD[Done]":
            partitions = {bucket: partition for partition, bucket in enumerate(pending)}
            spread = self._cluster.spread(items, self._bytes(sum(i.part.tokens for i in items)))
            messages = spread.flatMap(partial(self._tasks.scatter, partitions))
            dealt = messages.partitionBy(len(pending), int)
            return dealt.mapPartitionsWithIndex(partial(self._tasks.sort, pending))

        results = self._complete("shuffle", "buckets", range(count), bucket_step, job)
        return {split: [Part(**results[bucket]) for bucket in buckets[split]] for split in parts}

    def assemble(self, corpus: Corpus, plans: list[ShardPlan]) -> list[FileRecord]:
        def job(pending: list[ShardPlan]) -> "RDD[Done]":
            spread = self._cluster.spread(
                pending, self._bytes(sum(p.shard.tokens for p in pending))
            )
            return spread.map(partial(self._tasks.assemble, _origins(corpus, self._folder.work)))

        form = format_named(self._tasks.layout.format)
        self._folder.announce(name for plan in plans for name in form.names(plan.shard))
        results = self._complete("write shards", "shards", plans, shard_step, job)
        return [record for records in results for record in records]

    def save_tokenizer(self, tokenizer: Tokenizer) -> list[FileRecord]:
        files = {TOKENIZER_MODEL: tokenizer.serialize()}
        if exported := tokenizer.tokenizer_json():
            files[f"{TOKENIZER_FOLDER}/tokenizer.json"] = exported
            files[f"{TOKENIZER_FOLDER}/tokenizer_config.json"] = (
                b'{"tokenizer_class": "PreTrainedTokenizerFast"}\n'
            )
        elif self._tasks.layout.format == "nanotron" and not self._tasks.options.tokenizer_name:
            log.warning(
                "No tokenizer.json can express this tokenizer, so nanotron cannot load the one "
                "that the shards' metadata names. Give --tokenizer-name one that it can load."
            )
        self._folder.announce(files)
        return [write_recorded(self._folder.location, *file) for file in files.items()]

    def _complete(
        self,
        label: str,
        unit: str,
        items: Sequence[Item],
        step_of: Callable[[Item], str],
        job: Callable[[list[Item]], "RDD[Done]"],
    ) -> list[Any]:
        """Each item's result, from its marker or else from a job over those that have none."""
        steps = [step_of(item) for item in items]
        done = Markers(self._folder.location).read(steps)
        if done:
            log.info(f"{label}: {len(done):,} of {len(steps):,} {unit} are already done.")
        if pending := [item for item, step in zip(items, steps, strict=True) if step not in done]:
            self._folder.check_lock()
            done.update(self._cluster.collect(label, job(pending)))
        return [done[step] for step in steps]

    def _bytes(self, tokens: int) -> int:
        return tokens * self._tasks.layout.token_type.itemsize


def _origins(corpus: Corpus, work: Location) -> pa.RecordBatch:
    """Each input file's source and name. A DataFrame's files pass, so only their names are kept."""

    def column(names: Iterator[str]) -> pa.Array:
        return Texts.of(printable(name).encode() for name in names).to_arrow().cast(pa.large_utf8())

    sources = column(file.source for file in corpus.files)
    files = column(str(file.location).removeprefix(f"{work}/") for file in corpus.files)
    return pa.RecordBatch.from_arrays([sources, files], ["source", "file"])
