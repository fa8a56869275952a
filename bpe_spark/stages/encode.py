"""The encode stage: documents to token shards.

Tasks encode each input split to a part in the work folder and, for a shuffle, deal the parts to
buckets. `sharding` takes it from there.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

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
from bpe_spark.shards.assembly import plan_shards
from bpe_spark.shards.encoding import EncodedSplit
from bpe_spark.shards.folder import FORMAT, TOKENIZER_FOLDER, VERSION, ShardFolder
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.parts import Part
from bpe_spark.shards.separators import layout_for
from bpe_spark.shards.summary import describe, summarize
from bpe_spark.shards.tasks import EncodeTasks, Scattered, part_step
from bpe_spark.spark.runner import Runner
from bpe_spark.stages.appending import (
    ADDITION,
    REWRITTEN,
    join,
    new_files,
    require_same_options,
    seen_files,
    with_folders_layout,
)
from bpe_spark.stages.arguments import EncodeArguments
from bpe_spark.stages.opening import open_destination, open_source, open_tokenizer
from bpe_spark.stages.rereading import reading_difference
from bpe_spark.stages.sharding import Sharder, Unshuffled
from bpe_spark.stages.steps import Step
from bpe_spark.storage import Location
from bpe_spark.storage.destination import Destination, locked
from bpe_spark.storage.manifest import MANIFEST_NAME, Manifest, verify_sizes
from bpe_spark.storage.options import StoreOptions
from bpe_spark.storage.output import OutputFolder
from bpe_spark.storage.swap import clear_work, complete_swap
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel
from bpe_spark.tokenizer.options import RuleFillers
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.training.options import DEFAULT_SPECIAL_TOKEN


def encode_stage(runner: Runner, arguments: EncodeArguments) -> Manifest:
    source = open_source(runner, arguments.input, arguments, arguments.only(ReadOptions))
    output, options = arguments.folder, arguments.only(EncodeOptions)
    tokenizer = open_tokenizer(arguments.tokenizer, arguments.only(RuleFillers), arguments, output)
    tokenizer = _with_end_token(tokenizer, options.eos_id)
    destination = open_destination(runner, arguments)
    if arguments.append and (output / MANIFEST_NAME).exists():
        return _append(runner, source, tokenizer, destination, options, arguments)
    return encode_source(runner, source, tokenizer, destination, options)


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
    tokenizer_at: Location | None = None,
) -> Manifest:
    """`tokenizer_at` is the folder that will hold the tokenizer, if it is not there yet."""
    output = destination.location
    name = tokenizer_at or tokenizer.origin.loadable_name or output / TOKENIZER_FOLDER
    layout, identity = _settled(source, tokenizer, options, str(name))
    compare = partial(reading_difference, runner, [source], None)
    with OutputFolder(
        destination, FORMAT, VERSION, identity, source.inputs, compare=compare
    ) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        manifest = _write(runner, source, tokenizer, folder, options, layout)
    summarize(manifest, output, time.monotonic() - started)
    return manifest


def _append(
    runner: Runner,
    source: Source,
    tokenizer: Tokenizer,
    destination: Destination,
    options: EncodeOptions,
    store: StoreOptions,
) -> Manifest:
    """The new files become a finished output inside the work folder, which then joins the old."""
    output, started = destination.location, time.monotonic()
    source.inputs.refuse_overlap(output)
    with locked(output):
        complete_swap(output)
        old = ShardFolder.open(output)
        verify_sizes(output, old.manifest["files"])
        options = with_folders_layout(options, old.layout)
        name = old.layout.tokenizer_name or ""
        require_same_options(old, _settled(source, tokenizer, options, name)[1])
        seen = seen_files(old, source, store)
        new = new_files(runner, source, seen, store)
        if not new.inputs.files:
            if any(name.startswith((ADDITION, REWRITTEN)) for name in output.files()):
                clear_work(output)
            log.info(f"{output} already has all {len(seen):,} files. There is nothing to append.")
            return old.manifest
        identity = new.identity | {"after": old.manifest["xxh3_128"]}
        inner = replace(destination, location=output / ADDITION, overwrite=True)
        with OutputFolder(inner, FORMAT, VERSION, identity, new.inputs) as folder:
            earlier = {split: len(old.shards(split)) for split in options.splits}
            added = folder.finished or _write(
                runner, new, tokenizer, folder, options, old.layout, earlier
            )
        manifest, added = join(old, added)
    summarize(added, output, time.monotonic() - started)
    log.info(
        f"{output} now has {manifest['documents']:,} documents and {manifest['tokens']:,} tokens."
    )
    return manifest


def _settled(
    source: Source, tokenizer: Tokenizer, options: EncodeOptions, tokenizer_name: str
) -> tuple[Layout, dict[str, Any]]:
    """The layout and the identity."""
    options.check(tokenizer.kind, tokenizer.engine)
    layout = layout_for(options, tokenizer, tokenizer_name)
    identity = source.identity | options.identity | {"tokenizer": tokenizer.sha256}
    identity |= layout.identity | {
        "eos": layout.eos_id,
        "no_eos": layout.eos_id is None,
        "bos": layout.bos_id,
    }
    seed = options.seed if options.shuffle or options.dropout else 0
    return layout, identity | {"dropout": float(options.dropout or 0), "seed": seed}


def _write(
    runner: Runner,
    source: Source,
    tokenizer: Tokenizer,
    folder: OutputFolder,
    options: EncodeOptions,
    layout: Layout,
    earlier: dict[str, int] | None = None,
) -> Manifest:
    """`earlier` counts the shards of each split that these are to follow."""
    corpus = source.corpus(folder.work)
    tasks = EncodeTasks(folder.location, options, layout, source.options, tokenizer.sha256)
    sharder = Sharder("encode", runner, folder, tasks)

    def job(splits: list[InputSplit]) -> list[EncodedSplit]:
        task = partial(tasks.encode, runner.share(tokenizer.serialize()))
        return runner.map("encode", task, splits, sum(split.nbytes for split in splits))

    step = Step(
        "splits", part_step, EncodedSplit, tasks.has_rejects, lambda own: own.parts.values()
    )
    encoded = sharder.steps.complete(step, corpus.splits, job)
    offsets = line_offsets(corpus.splits, [each.tally for each in encoded])
    for each, own in zip(encoded, offsets, strict=True):
        for part in each.parts.values():
            part.line_offsets = {file: lines for file, lines in own.items() if lines}
    parts = {split: [each.parts[split] for each in encoded] for split in options.splits}
    if options.shuffle:
        parts = sharder.shuffle({s: _unshuffled(own) for s, own in parts.items()}, tasks.scatter)
    plans = plan_shards(folder.location, layout, options, parts, folder.digest, earlier)
    body = describe(tasks, tokenizer.engine, corpus, encoded, plans)
    files = sharder.assemble(plans, _origins(corpus, folder.work))
    files += [] if earlier else sharder.write_beside(plans, files, tokenizer)
    files += list_rejects(folder, corpus.splits, [each.tally for each in encoded])
    return folder.finish(body | sharder.count_cuts(plans), files)


def _unshuffled(parts: list[Part]) -> Unshuffled:
    firsts = offsets_of([part.documents for part in parts]).tolist()
    return Unshuffled(list(map(Scattered, parts, firsts)), firsts[-1], sum(p.tokens for p in parts))


def _origins(corpus: Corpus, work: Location) -> pa.RecordBatch:
    """Each input file's source and name. A DataFrame's files pass, so only their names are kept."""

    def column(names: Iterator[str]) -> pa.Array:
        return Texts.of(printable(name).encode() for name in names).to_arrow().cast(pa.large_utf8())

    sources = column(file.source for file in corpus.files)
    files = column(str(file.location).removeprefix(f"{work}/") for file in corpus.files)
    return pa.RecordBatch.from_arrays([sources, files], ["source", "file"])
