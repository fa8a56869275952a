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

from bpe_spark.corpus.source import READER_VERSION
from bpe_spark.errors import refusal
from bpe_spark.progress import log
from bpe_spark.shards.checks import require_readable
from bpe_spark.shards.folder import FORMAT, TOKENIZER_FOLDER, TOKENIZER_MODEL, VERSION, ShardFolder
from bpe_spark.shards.hashing import decoded_keys
from bpe_spark.shards.holding_out import may_leak, shared_rule
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss import LOSS
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.ordering.drawing import Draw, Drawing
from bpe_spark.shards.ordering.pools import Pool, Size, pools_of
from bpe_spark.shards.ordering.ranges import RangeReader, ShardRange, ranges_of
from bpe_spark.shards.ordering.shares import wanted_tokens
from bpe_spark.shards.provenance import MASK_HASH, TEXT_HASH, carried_schema
from bpe_spark.shards.separators import layout_around
from bpe_spark.shards.shared_tokenizer import SharedTokenizer
from bpe_spark.shards.summary import describe_mix, describe_shares, summarize_mix
from bpe_spark.shards.writing.grouping import groups_of
from bpe_spark.shards.writing.tasks import Written
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.spark.runner import Runner
from bpe_spark.stages.arguments import MixArguments, MixPreviewArguments
from bpe_spark.stages.census import Sizes, census
from bpe_spark.stages.matching import MatchJobs
from bpe_spark.stages.mix_screening import MixScreen, Pools
from bpe_spark.stages.opening import open_destination
from bpe_spark.stages.publishing import name_and_index, publish
from bpe_spark.stages.sharding import Sharder
from bpe_spark.storage.identity import identity_of
from bpe_spark.storage.inputs import INPUTS_NAME, Inputs
from bpe_spark.storage.manifest import Manifest, verify_files, verify_sizes
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.files.hugging_face.chat_files import ChatFiles
from bpe_spark.tokenizer.files.origin import Origin


def mix_stage(runner: Runner, arguments: MixArguments) -> Manifest:
    folders = _open(arguments)
    old, tokenizer, pools = folders[0].layout, folders[0].tokenizer(), _pools(folders, arguments)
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
            screen = MixScreen(
                MatchJobs(runner, output.location), decoded, options.sources_left_out
            )
            pools = screen.without_held_out(pools, folders) if is_leaky else pools
            pools = screen.without_duplicates(pools) if options.deduplicate else pools
        pools = _fitting(pools, has_prompts, layout, options)
        sizes = _sizes(runner, pools)
        drawings = _drawings(runner, pools, sizes, options)

        sharder = Sharder("Mixing", runner, output, layout, options)
        reader = RangeReader(
            options.seed or 0, drawings, _carried(folders), layout, bool(options.loss_on)
        )
        ranges = {split: ranges_of(split, pools[split], drawings[split]) for split in pools}
        if options.is_shuffled:
            written = sharder.write_shuffled(list(chain(*ranges.values())), reader)
        else:
            written = [task for own in ranges.items() for task in _in_order(sharder, reader, *own)]
        drafts = {split: sharder.balance(written, split) for split in pools}
        shards = name_and_index(runner, sharder.tasks, drafts)
        shards.body.update(describe_mix(shards.body, sizes, drawings, tokenizer))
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
    pools: Pools = {}
    for number, folder in enumerate(folders):
        source = None if options.weighs_inner_sources else str(folder.location)
        for split in folder.manifest["splits"]:
            pools.setdefault(split, []).extend(pools_of(folder.shards(split), number, source))
    return pools


def _fitting(pools: Pools, has_prompts: list[bool], layout: Layout, options: MixOptions) -> Pools:
    """Limit conversations to the packed row's length. `has_prompts` is by folder."""
    if not layout.is_best_fit:
        return pools
    rows, truncates = replace(layout, has_mask=not options.loss_on), options.overlong == "truncate"

    def held(pool: Pool) -> Pool:
        return pool._replace(rows=rows, truncates=truncates) if has_prompts[pool.folder] else pool

    return {split: list(map(held, own)) for split, own in pools.items()}


def _chat_files(folders: list[ShardFolder]) -> ChatFiles | None:
    """Those of the first folder with conversations. Plain text may come with a template too."""
    ranked = sorted(
        folders, key=lambda f: (not f.manifest["identity"].get("chat_field"), not f.layout.has_mask)
    )
    found = (ChatFiles.of(Origin(folder.location / TOKENIZER_MODEL)) for folder in ranked)
    return next((files for files in found if files.templates), None)


def _sizes(runner: Runner, pools: Pools) -> Sizes:
    """Every split has every source. Folders keep their order."""
    sizes = census(runner, pools)
    folders = [pool.source for pool in pools["train"] if pool.source]
    names = dict.fromkeys(folders or sorted(set().union(*sizes.values())))
    return {split: {name: own.get(name, Size()) for name in names} for split, own in sizes.items()}


def _drawings(
    runner: Runner, pools: Pools, sizes: Sizes, options: MixOptions
) -> dict[str, Drawing]:
    for name in sizes["train"].keys() - options.sources_left_out if not options.overlong else ():
        if count := sum(own[name].overlong for own in sizes.values()):
            raise refusal(
                "{} has conversations that are longer than a row: {:,}. "
                "Raise {pack}, or use {overlong:truncate} or {overlong:drop}.",
                *(name, count),
            )
    wanted = wanted_tokens(sizes["train"], options)
    draws = {name: Draw.of(size, wanted[name]) for name, size in sizes["train"].items()}
    drawings = {"train": _settled(runner, Drawing(draws, options.seed or 0), pools["train"])}
    if not drawings["train"].documents:
        raise refusal("{tokens} is too few for even one document. Raise it.")
    if "validation" in sizes:
        left_out = dict.fromkeys(options.sources_left_out, Size())
        drawings["validation"] = Drawing.of_all(sizes["validation"] | left_out)
    return drawings


def _settled(runner: Runner, drawing: Drawing, pools: list[Pool]) -> Drawing:
    while unsettled := {name for name, draw in drawing.draws.items() if draw.open_bits}:
        asked = [pool for pool in pools if pool.source is None or pool.source in unsettled]
        partitions = min(len(unsettled), runner.slots)
        send = partial(drawing.send_histograms, partitions)
        for narrowed in runner.shuffle(
            "Choosing documents", send, asked, 1, drawing.narrow, partitions
        ):
            drawing = replace(drawing, draws=drawing.draws | narrowed)
    return drawing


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
