"""The encode stage: documents to token shards.

Tasks encode each input split to a part in the work folder and, for a shuffle, deal the parts to
buckets. The driver sees only the sizes of blocks, and cuts those into shards, which tasks then copy
together. A rerun skips every part, bucket and shard that has its marker.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import pyarrow as pa

from bpe_spark.arrays import Texts, offsets_of
from bpe_spark.corpus.accounting import list_rejects
from bpe_spark.corpus.listing.plan import Corpus
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.source import Source
from bpe_spark.corpus.splits import InputSplit
from bpe_spark.corpus.tally import line_offsets
from bpe_spark.errors import Message, printable
from bpe_spark.progress import log
from bpe_spark.shards.assembly import ShardPlan, plan_shards
from bpe_spark.shards.encoding import EncodedSplit
from bpe_spark.shards.folder import FORMAT, TOKENIZER_FOLDER, VERSION
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.ordering.shuffle import bucket_count
from bpe_spark.shards.parts import Part
from bpe_spark.shards.summary import describe, summarize
from bpe_spark.shards.tasks import EncodeTasks, Scattered, bucket_step, part_step, shard_step
from bpe_spark.spark.runner import Item, Result, Runner
from bpe_spark.stages.arguments import EncodeArguments
from bpe_spark.stages.first_release import tokenizer_as_begun
from bpe_spark.stages.opening import open_destination, open_source, open_tokenizer
from bpe_spark.storage import Location
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.manifest import FileRecord, Manifest, restored
from bpe_spark.storage.markers import Markers
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.files.exports import portable_files
from bpe_spark.tokenizer.files.origin import JSON_FILE
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel
from bpe_spark.tokenizer.options import RuleFillers
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.training.options import DEFAULT_SPECIAL_TOKEN

PartsBySplit = dict[str, list[Part]]


class Step(NamedTuple):
    """One kind of work that leaves markers. `is_intact` takes an item and its marker's result."""

    unit: str
    name_of: Callable[[Any], str]
    kind: Any
    is_intact: Callable[[Any, Any], bool]


def encode_stage(runner: Runner, arguments: EncodeArguments) -> Manifest:
    source = open_source(runner, arguments.input, arguments, arguments.only(ReadOptions))
    output, options = arguments.folder, arguments.only(EncodeOptions)
    tokenizer = open_tokenizer(arguments.tokenizer, arguments.only(RuleFillers), arguments, output)
    tokenizer = _with_end_token(tokenizer, options.eos_id)
    if not arguments.overwrite:
        tokenizer = tokenizer_as_begun(tokenizer, output)
    return encode_source(runner, source, tokenizer, open_destination(runner, arguments), options)


def _with_end_token(tokenizer: Tokenizer, eos_id: int | None) -> Tokenizer:
    """A bare rank file has no token for the ID that ends its model's documents."""
    model = tokenizer.model
    if not isinstance(model, BpeModel) or model.added_tokens or (eos_id or 0) < model.vocab_size:
        return tokenizer
    end = AddedToken(eos_id or 0, DEFAULT_SPECIAL_TOKEN)
    named = f"The tokenizer has no special tokens, so the ID {eos_id} is named {end.content}"
    log.warning(Message("{}. For its true name, use {special_tokens}.", named))
    return Tokenizer.from_model(replace(model, added_tokens=(end,)))


def encode_source(
    runner: Runner,
    source: Source,
    tokenizer: Tokenizer,
    destination: Destination,
    options: EncodeOptions,
) -> Manifest:
    output = destination.location
    options.check(tokenizer.kind, tokenizer.engine)
    layout = Layout.settle(options, tokenizer, saved_as=str(output / TOKENIZER_FOLDER))
    identity = source.identity | options.identity | {"tokenizer": tokenizer.sha256}
    # Options that spell out a default make the same run.
    identity |= {"dtype": layout.dtype, "eos": layout.eos_id, "pad": layout.pad_id}
    seed = options.seed if options.shuffle or options.dropout else 0
    identity |= {"dropout": float(options.dropout or 0), "seed": seed}
    with OutputFolder(destination, FORMAT, VERSION, identity, source.inputs) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        corpus = source.corpus(folder.work)
        tasks = EncodeTasks(folder.location, source.options, options, layout, tokenizer.sha256)
        encoded = _encode(runner, folder, tasks, corpus, tokenizer)
        parts = {split: [each.parts[split] for each in encoded] for split in options.splits}
        if options.shuffle:
            parts = _shuffle(runner, folder, tasks, parts)
        plans = [
            plan
            for split in options.splits
            for plan in plan_shards(folder.location, layout, options, split, parts[split])
        ]
        body = describe(tasks, tokenizer.engine, corpus, encoded, plans)
        files = _assemble(runner, folder, tasks, corpus, plans)
        files += folder.write(_tokenizer_copy(tokenizer, options, layout), f"{TOKENIZER_FOLDER}/")
        files += list_rejects(folder, corpus.splits, [each.tally for each in encoded])
        manifest = folder.finish(body, files)
    summarize(manifest, output, time.monotonic() - started)
    return manifest


def _encode(
    runner: Runner, folder: OutputFolder, tasks: EncodeTasks, corpus: Corpus, tokenizer: Tokenizer
) -> list[EncodedSplit]:
    def job(splits: list[InputSplit]) -> list[EncodedSplit]:
        task = partial(tasks.encode, runner.share(tokenizer.serialize()))
        return runner.map("encode", task, splits, sum(split.nbytes for split in splits))

    encoded = _complete(
        runner, folder, Step("splits", part_step, EncodedSplit, tasks.has_split), corpus.splits, job
    )
    offsets = line_offsets(corpus.splits, [each.tally for each in encoded])
    for each, own in zip(encoded, offsets, strict=True):
        for part in each.parts.values():
            part.line_offsets = {file: lines for file, lines in own.items() if lines}
    return encoded


def _shuffle(
    runner: Runner, folder: OutputFolder, tasks: EncodeTasks, parts: PartsBySplit
) -> PartsBySplit:
    buckets: dict[str, range] = {}
    items: list[Scattered] = []
    count = 0
    for split, own in parts.items():
        firsts = offsets_of([part.documents for part in own]).tolist()
        more = bucket_count(sum(part.tokens for part in own), firsts[-1])
        buckets[split], count = range(count, count + more), count + more
        items += [Scattered(*pair, buckets[split]) for pair in zip(own, firsts, strict=False)]

    def job(pending: list[int]) -> list[Part]:
        nbytes = sum(item.part.tokens for item in items) * tasks.layout.token_type.itemsize
        send, receive = partial(tasks.scatter, pending), partial(tasks.sort, pending)
        return runner.shuffle("shuffle", send, items, nbytes, receive, len(pending))

    shuffled = _complete(
        runner, folder, Step("buckets", bucket_step, Part, tasks.has_bucket), range(count), job
    )
    return {split: [shuffled[bucket] for bucket in buckets[split]] for split in parts}


def _assemble(
    runner: Runner, folder: OutputFolder, tasks: EncodeTasks, corpus: Corpus, plans: list[ShardPlan]
) -> list[FileRecord]:
    def job(pending: list[ShardPlan]) -> list[list[FileRecord]]:
        nbytes = sum(plan.shard.tokens for plan in pending) * tasks.layout.token_type.itemsize
        task = partial(tasks.assemble, _origins(corpus, folder.work))
        return runner.map("write shards", task, pending, nbytes)

    form = FORMATS[tasks.layout.format]()
    folder.announce(name for plan in plans for name in form.names(plan.shard))
    written = _complete(
        runner, folder, Step("shards", shard_step, list[FileRecord], tasks.has_shard), plans, job
    )
    return [record for records in written for record in records]


def _complete(
    runner: Runner,
    folder: OutputFolder,
    step: Step,
    items: Sequence[Item],
    job: Callable[[list[Item]], list[Result]],
) -> list[Result]:
    """Each item's result, from its marker if its files are intact, or else from a job."""
    steps, unit = {step.name_of(item): item for item in items}, step.unit
    done = {
        name: restored(result, step.kind)
        for name, result in Markers(folder.location).read(list(steps)).items()
    }
    marked = [(steps[name], result) for name, result in done.items()]
    verdicts = runner.map("check", lambda each: step.is_intact(*each), marked, 1) if done else []
    done = dict(compress(done.items(), verdicts))
    if len(done) < len(marked):
        log.warning(
            f"encode: {len(marked) - len(done):,} finished {unit} are damaged, and will be redone."
        )
    if done:
        log.info(f"encode: {len(done):,} of {len(steps):,} {unit} are already done.")
    if pending := {name: item for name, item in steps.items() if name not in done}:
        folder.check_lock()
        done.update(zip(pending, job(list(pending.values())), strict=True))
    return [done[name] for name in steps]


def _tokenizer_copy(
    tokenizer: Tokenizer, options: EncodeOptions, layout: Layout
) -> dict[str, bytes]:
    roles = {"eos_token": layout.eos_id, "bos_token": layout.bos_id, "pad_token": layout.pad_id}
    files = portable_files(tokenizer, **roles)
    if JSON_FILE not in files and options.format == "nanotron" and not options.tokenizer_name:
        problem = "No tokenizer.json can express this tokenizer, so nanotron cannot load it"
        log.warning(Message("{}. Give {tokenizer_name} one that it can load.", problem))
    return files


def _origins(corpus: Corpus, work: Location) -> pa.RecordBatch:
    """Each input file's source and name. A DataFrame's files pass, so only their names are kept."""

    def column(names: Iterator[str]) -> pa.Array:
        return Texts.of(printable(name).encode() for name in names).to_arrow().cast(pa.large_utf8())

    sources = column(file.source for file in corpus.files)
    files = column(str(file.location).removeprefix(f"{work}/") for file in corpus.files)
    return pa.RecordBatch.from_arrays([sources, files], ["source", "file"])
