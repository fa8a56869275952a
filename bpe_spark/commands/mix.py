"""The mix stage: folders of shards to one, by shares of tokens. Nothing is tokenized again.

A source of the mix is a folder, or one of the sources inside the folders. A few small jobs on the
provenance tables settle which documents are drawn. Tasks then read those for the writer that
`encode` uses, in order or by way of a shuffle.
"""

import time
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from bpe_spark.commands.arguments import MixArguments, MixPreviewArguments
from bpe_spark.commands.inputs import open_destination
from bpe_spark.commands.publish import name_and_index, publish
from bpe_spark.commands.shard_summary import describe_mix, describe_shares, summarize_mix
from bpe_spark.commands.sharding import Sharder
from bpe_spark.dedup.jobs import HashJoinJobs
from bpe_spark.errors import refusal
from bpe_spark.mixing.dedup import MixDeduplicator, Pools
from bpe_spark.mixing.ranges import RangeReader, ShardRange, ranges_of
from bpe_spark.mixing.sampling import Draw, SourceSampling
from bpe_spark.mixing.shares import wanted_tokens
from bpe_spark.mixing.source_shards import Size, Sizes, SourceShard, source_shards_of, source_stats
from bpe_spark.progress import log
from bpe_spark.readers.source import READER_VERSION
from bpe_spark.shards.checks import require_readable
from bpe_spark.shards.folder import FORMAT, TOKENIZER_FOLDER, TOKENIZER_MODEL, VERSION, ShardFolder
from bpe_spark.shards.holdout import may_leak, shared_rule
from bpe_spark.shards.keys import decoded_keys
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import LOSS
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.provenance import MASK_HASH, TEXT_HASH, carried_schema
from bpe_spark.shards.separators import layout_around
from bpe_spark.shards.shared_tokenizer import SharedTokenizer
from bpe_spark.shards.writing.plan import groups_of
from bpe_spark.shards.writing.tasks import Written
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.identity import identity_of
from bpe_spark.storage.inputs import INPUTS_NAME, Inputs
from bpe_spark.storage.manifest import Manifest, verify_files, verify_sizes
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.io.hugging_face.chat_files import ChatFiles
from bpe_spark.tokenizer.io.origin import Origin


def mix_command(runner: Runner, arguments: MixArguments) -> Manifest:
    folders = _open(arguments)
    old, tokenizer, source_shards = (
        folders[0].layout,
        folders[0].tokenizer(),
        _pools(folders, arguments),
    )
    masked = [] if arguments.loss_on else [own.layout for own in folders if own.layout.has_mask]
    options = arguments.only(MixOptions, format=arguments.format or (masked or [old])[0].format)
    name = old.tokenizer_name or str(arguments.folder / TOKENIZER_FOLDER)
    has_prompts = [LOSS in carried_schema(folder.shards()[0]).names for folder in folders]
    layout = layout_around(
        old.bos_id, old.eos_id, options, tokenizer, name, bool(masked), any(has_prompts)
    )
    require_readable(layout, tokenizer, options)
    identity = identity_of(
        arguments,
        **layout.settled,
        shards=[(str(folder.location), folder.manifest["xxh3_128"]) for folder in folders],
        seed=options.seed or 0,
        shuffle=options.is_shuffled,
        reader=READER_VERSION,
    )
    destination, inputs = open_destination(runner, arguments), Inputs([f.location for f in folders])
    with OutputFolder(destination, FORMAT, VERSION, identity, inputs) as output:
        if output.finished:
            return output.finished
        started = time.monotonic()
        for folder in folders:
            verify_files(folder.location, folder.files, runner.map)
        if (is_leaky := may_leak(folders)) or options.deduplicate:
            shared = SharedTokenizer(tokenizer.sha256, runner.share(tokenizer.serialize()))
            decoded = partial(decoded_keys, shared, bool(masked))
            deduplicator = MixDeduplicator(
                HashJoinJobs(runner, output.location), decoded, options.sources_left_out
            )
            source_shards = (
                deduplicator.without_held_out(source_shards, folders) if is_leaky else source_shards
            )
            source_shards = (
                deduplicator.without_duplicates(source_shards)
                if options.deduplicate
                else source_shards
            )
        source_shards = _fitting(source_shards, has_prompts, layout, options)
        sizes = _sizes(runner, source_shards)
        samplings = _drawings(runner, source_shards, sizes, options)

        sharder = Sharder("Mixing", runner, output, layout, options)
        reader = RangeReader(
            options.seed or 0, samplings, _carried(folders), layout, bool(options.loss_on)
        )
        ranges = {
            split: ranges_of(split, source_shards[split], samplings[split])
            for split in source_shards
        }
        if options.is_shuffled:
            written = sharder.write_shuffled(list(chain(*ranges.values())), reader)
        else:
            written = [task for own in ranges.items() for task in _in_order(sharder, reader, *own)]
        staged_shards = {split: sharder.balance(written, split) for split in source_shards}
        shards = name_and_index(runner, sharder.tasks, staged_shards)
        shards.body.update(describe_mix(shards.body, sizes, samplings, tokenizer))
        shards.body["validation_rule"] = shared_rule(folders, options.overlong == "truncate")
        if all(folder.inputs for folder in folders):  # for a later mix to know the records by
            files = list(dict.fromkeys(chain(*(folder.inputs for folder in folders))))
            shards.files.extend(
                output.write({INPUTS_NAME: Inputs(files=files).stored}, "_sources/")
            )
        manifest = publish(output, shards, tokenizer, _chat_files(folders))
    summarize_mix(manifest, arguments.folder, time.monotonic() - started)
    return manifest


def preview_mix(arguments: MixPreviewArguments) -> dict[str, Any]:
    sizes = _sizes(InlineRunner(), _pools(_open(arguments), arguments))["train"]
    wanted = wanted_tokens(sizes, arguments)
    if arguments.deduplicate:
        log.info("A dry run does not look for duplicates, so these figures include them.")
    return {"tokens": sum(wanted.values()), "sources": describe_shares(sizes, wanted)}


def _open(arguments: MixPreviewArguments) -> list[ShardFolder]:
    folders = [ShardFolder.open(arguments.location(path)) for path in arguments.shards]
    places = [folder.location.real_url for folder in folders]
    for folder, place in zip(folders, places, strict=True):
        if places.count(place) > 1:
            raise refusal(
                "{} is given twice. Give it once, with a larger {weights}.", folder.location
            )
        if not folder.shards("train"):
            raise refusal("{} has no training tokens. Leave it out of {shards}.", folder.location)
        verify_sizes(folder.location, folder.files)
        folders[0].require_same_tokens(folder)
    return folders


def _pools(folders: list[ShardFolder], options: MixOptions) -> Pools:
    source_shards: Pools = {}
    for number, folder in enumerate(folders):
        source = None if options.weighs_inner_sources else str(folder.location)
        for split in folder.manifest["splits"]:
            source_shards.setdefault(split, []).extend(
                source_shards_of(folder.shards(split), number, source)
            )
    return source_shards


def _fitting(
    source_shards: Pools, has_prompts: list[bool], layout: Layout, options: MixOptions
) -> Pools:
    """Limit conversations to the packed row's length. `has_prompts` is by folder."""
    if not layout.is_best_fit:
        return source_shards
    rows, truncates = replace(layout, has_mask=not options.loss_on), options.overlong == "truncate"

    def held(source_shard: SourceShard) -> SourceShard:
        return (
            source_shard._replace(rows=rows, truncates=truncates)
            if has_prompts[source_shard.folder]
            else source_shard
        )

    return {split: list(map(held, own)) for split, own in source_shards.items()}


def _chat_files(folders: list[ShardFolder]) -> ChatFiles | None:
    """Those of the first folder with conversations. Plain text may come with a template too."""
    ranked = sorted(
        folders, key=lambda f: (not f.manifest["identity"].get("chat_field"), not f.layout.has_mask)
    )
    found = (ChatFiles.of(Origin(folder.location / TOKENIZER_MODEL)) for folder in ranked)
    return next((files for files in found if files.templates), None)


def _sizes(runner: Runner, source_shards: Pools) -> Sizes:
    """Every split has every source. Folders keep their order."""
    sizes = source_stats(runner, source_shards)
    folders = [
        source_shard.source for source_shard in source_shards["train"] if source_shard.source
    ]
    names = dict.fromkeys(folders or sorted(set().union(*sizes.values())))
    return {split: {name: own.get(name, Size()) for name in names} for split, own in sizes.items()}


def _drawings(
    runner: Runner, source_shards: Pools, sizes: Sizes, options: MixOptions
) -> dict[str, SourceSampling]:
    for name in sizes["train"].keys() - options.sources_left_out if not options.overlong else ():
        if count := sum(own[name].overlong for own in sizes.values()):
            raise refusal(
                "{} has conversations that are longer than a row: {:,}. "
                "Raise {pack}, or use {overlong:truncate} or {overlong:drop}.",
                *(name, count),
            )
    wanted = wanted_tokens(sizes["train"], options)
    draws = {name: Draw.of(size, wanted[name]) for name, size in sizes["train"].items()}
    samplings = {
        "train": _settled(runner, SourceSampling(draws, options.seed or 0), source_shards["train"])
    }
    if not samplings["train"].documents:
        raise refusal("{tokens} is too few for even one document. Raise it.")
    if "validation" in sizes:
        left_out = dict.fromkeys(options.sources_left_out, Size())
        samplings["validation"] = SourceSampling.of_all(sizes["validation"] | left_out)
    return samplings


def _settled(
    runner: Runner, sampling: SourceSampling, source_shards: list[SourceShard]
) -> SourceSampling:
    while unsettled := {name for name, draw in sampling.draws.items() if draw.open_bits}:
        asked = [
            source_shard
            for source_shard in source_shards
            if source_shard.source is None or source_shard.source in unsettled
        ]
        partitions = min(len(unsettled), runner.slots)
        send = partial(sampling.send_histograms, partitions)
        for narrowed in runner.shuffle(
            "Choosing documents", send, asked, 1, sampling.narrow, partitions
        ):
            sampling = replace(sampling, draws=sampling.draws | narrowed)
    return sampling


def _carried(folders: list[ShardFolder]) -> pa.Schema:
    """A mix cannot be appended to, so it has no use for texts' hashes."""
    schemas = [carried_schema(folder.shards()[0]) for folder in folders]
    return pa.schema(
        field for field in pa.unify_schemas(schemas) if field.name not in (TEXT_HASH, MASK_HASH)
    )


def _in_order(
    sharder: Sharder, reader: RangeReader, split: str, ranges: list[ShardRange]
) -> list[Written]:
    tokens = [item.tokens for item in ranges]
    groups = groups_of(f"groups/{split}", ranges, tokens, sharder.tasks.capacity)
    return sharder.write_groups(groups, reader.in_order, {split: 1})
