"""The mix stage: folders of shards to one, by shares of tokens. Nothing is tokenized again.

A few small jobs on the provenance tables settle which documents are drawn. Tasks then read those
from the sources for the writer that `encode` uses, in order or by way of a shuffle.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from bpe_spark.errors import refusal
from bpe_spark.progress import log
from bpe_spark.shards.folder import FORMAT, TOKENIZER_FOLDER, VERSION, ShardFolder
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.ordering.drawing import Draw
from bpe_spark.shards.ordering.held_out import (
    HASHES_PER_PARTITION,
    HELD_OUT,
    send_hashes,
    send_matches,
    without_matches,
)
from bpe_spark.shards.ordering.pools import Pool, pools_of
from bpe_spark.shards.ordering.ranges import RangeReader, ShardRange, ranges_of
from bpe_spark.shards.ordering.shares import wanted_tokens
from bpe_spark.shards.provenance import carried_schema
from bpe_spark.shards.separators import layout_around
from bpe_spark.shards.summary import require_all_written, summarize_shards
from bpe_spark.shards.writing.grouping import groups_of
from bpe_spark.shards.writing.tasks import Written
from bpe_spark.spark.runner import MiddleStage, Runner
from bpe_spark.stages.arguments import MixArguments, MixPreviewArguments
from bpe_spark.stages.opening import open_destination
from bpe_spark.stages.publishing import name_and_index, publish
from bpe_spark.stages.sharding import Sharder
from bpe_spark.storage import Location
from bpe_spark.storage.inputs import Inputs
from bpe_spark.storage.manifest import Manifest, verify_files, verify_sizes
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.tokenizer import Tokenizer

_SHARDS_A_TASK = 16


def mix_stage(runner: Runner, arguments: MixArguments) -> Manifest:
    sources = _open(arguments)
    pools = {
        split: [pools_of(source.shards(split)) for source in sources] for split in _splits(sources)
    }
    old, tokenizer = sources[0].layout, sources[0].tokenizer()
    options = arguments.only(MixOptions, format=arguments.format or old.format)
    name = old.tokenizer_name or str(arguments.folder / TOKENIZER_FOLDER)
    layout, seed = (
        layout_around(old.bos_id, old.eos_id, options, tokenizer, name),
        options.seed or 0,
    )
    # Options that come to the same make the same run.
    identity = replace(options, weights=(), temperature=None, tokens=None, seed=None).identity | {
        "shards": [source.manifest["xxh3_128"] for source in sources],
        "tokens": _wanted(sources, pools["train"], arguments),
        "seed": seed,
        "shuffle": options.is_shuffled,
        **layout.identity,
    }
    if may_leak := _may_leak(sources):  # the shares are then settled on what is left
        identity |= {"held_out_texts": "left out", "budget": options.tokens}
        identity |= {"weights": options.weights, "temperature": options.temperature}
    destination, inputs = open_destination(runner, arguments), Inputs([s.location for s in sources])
    with OutputFolder(destination, FORMAT, VERSION, identity, inputs) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        for source in sources:
            verify_files(source.location, source.files, runner.map)
        if may_leak:
            pools["train"] = _without_held_out(runner, pools, tokenizer, folder.work)
        wanted = _wanted(sources, pools["train"], arguments)
        draws = {"train": _draw(runner, pools["train"], wanted, seed)}
        if "validation" in pools:
            draws["validation"] = [Draw.of_all(own) for own in pools["validation"]]

        sharder = Sharder("mix", runner, folder, layout, options)
        schemas = [carried_schema(source.shards()[0]) for source in sources]
        reader = RangeReader(seed, pa.unify_schemas(schemas), layout)
        ranges = {split: ranges_of(split, pools[split], draws[split]) for split in draws}
        if options.is_shuffled:
            written = sharder.write_shuffled(list(chain(*ranges.values())), draws, reader)
        else:
            written = [task for own in ranges.items() for task in _in_order(sharder, reader, *own)]
        drafts = {split: sharder.balance(written, split) for split in draws}
        shards = name_and_index(runner, sharder.tasks, drafts)

        all_draws = list(chain(*draws.values()))
        count = sum(draw.documents for draw in all_draws)
        require_all_written(shards.body, count, sum(draw.tokens for draw in all_draws))
        report = _report(sources, pools["train"], [draw.tokens for draw in draws["train"]])
        for facts, draw in zip(report.values(), draws["train"], strict=True):
            facts["documents"] = draw.documents
        shards.body["records"] = {"read": count, "written": count, "empty": 0, "rejected": 0}
        shards.body.update(tokenizer={"sha256": tokenizer.sha256}, sources=report)
        manifest = publish(folder, shards, tokenizer, options)
    for line in source_lines(manifest["sources"]):
        log.info(line)
    summary, seconds = summarize_shards(manifest), time.monotonic() - started
    log.info(f"Mixed {count:,} documents into {summary}, in {seconds:.1f} s.")
    return manifest


def preview_mix(arguments: MixPreviewArguments) -> dict[str, Any]:
    sources = _open(arguments)
    pools = [pools_of(source.shards("train")) for source in sources]
    wanted = _wanted(sources, pools, arguments)
    return {"tokens": sum(wanted), "sources": _report(sources, pools, wanted)}


def source_lines(sources: dict[str, Any]) -> Iterator[str]:
    for name, own in sources.items():
        yield (
            f"{name}: {own['tokens']:,} of its {own['available_tokens']:,} tokens, "
            f"{own['share']:.1%} of the mix, {own['repeats']:.3g} repeats."
        )
        if count := own.get("held_out_documents"):
            yield f"{name}: left out {count:,} documents whose text is in the validation split."


def _open(arguments: MixPreviewArguments) -> list[ShardFolder]:
    sources = [ShardFolder.open(arguments.location(path)) for path in arguments.shards]
    places = [source.location.real_url for source in sources]
    for source, place in zip(sources, places, strict=True):
        if places.count(place) > 1:
            raise refusal(
                "{} is given twice. Give it once, with a larger {weights}.", source.location
            )
        if not source.shards("train"):
            raise refusal("{} has no training tokens. Leave it out of {shards}.", source.location)
        verify_sizes(source.location, source.files)
        sources[0].require_same_tokens(source)
    return sources


def _splits(sources: list[ShardFolder]) -> list[str]:
    return list(dict.fromkeys(split for source in sources for split in source.manifest["splits"]))


def _may_leak(sources: list[ShardFolder]) -> bool:
    """Folders that `encode` wrote with one fraction agree on every text. A mix records none."""
    fractions = {source.manifest["identity"].get("validation_fraction") for source in sources}
    are_agreed = len(fractions) == 1 and None not in fractions
    return not are_agreed and any(source.shards("validation") for source in sources)


def _without_held_out(
    runner: Runner, pools: dict[str, list[list[Pool]]], tokenizer: Tokenizer, work: Location
) -> list[list[Pool]]:
    """Each source's training pools, less the texts that any source holds out."""
    training = list(chain.from_iterable(pools["train"]))
    shards = [(number, pool.shard) for number, pool in enumerate(training)]
    shards += [(HELD_OUT, pool.shard) for pool in chain.from_iterable(pools["validation"])]
    partitions = sum(shard.documents for _, shard in shards) // HASHES_PER_PARTITION + 1
    nbytes = sum(shard.tokens * shard.layout.token_type.itemsize for _, shard in shards)
    send = partial(send_hashes, runner.share(tokenizer.serialize()), partitions)
    receive, middle = (
        partial(without_matches, training, work),
        MiddleStage(send_matches, partitions),
    )
    kept = iter(
        runner.shuffle(
            "find held-out texts", send, shards, nbytes, receive, len(training), middle=middle
        )
    )
    return [list(islice(kept, len(own))) for own in pools["train"]]


def _tokens(pools: list[Pool]) -> int:
    return sum(pool.tokens for pool in pools)


def _wanted(sources: list[ShardFolder], pools: list[list[Pool]], options: MixOptions) -> list[int]:
    """The training tokens to draw from each source."""
    sizes = {str(source.location): _tokens(own) for source, own in zip(sources, pools, strict=True)}
    for name in (name for name, size in sizes.items() if not size):
        raise refusal(
            "Other folders hold out every training document of {}. Leave it out of {shards}.", name
        )
    return wanted_tokens(sizes, options)


def _report(
    sources: Sequence[ShardFolder], pools: list[list[Pool]], drawn: Sequence[int]
) -> dict[str, dict[str, Any]]:
    return {
        str(source.location): {
            "tokens": tokens,
            "share": tokens / max(sum(drawn), 1),
            "repeats": tokens / _tokens(own),
            "available_tokens": _tokens(own),
            "held_out_documents": sum(pool.shard.documents - pool.documents for pool in own),
        }
        for source, own, tokens in zip(sources, pools, drawn, strict=True)
    }


def _draw(runner: Runner, pools: list[list[Pool]], wanted: list[int], seed: int) -> list[Draw]:
    draws, groups = [], []
    for number, own in enumerate(pools):
        draws.append(Draw.of(own, wanted[number], xxh3_64_intdigest(b"draw %d" % number, seed)))
        groups += [
            (number, own[n : n + _SHARDS_A_TASK]) for n in range(0, len(own), _SHARDS_A_TASK)
        ]
    while asked := [
        (number, draws[number], own) for number, own in groups if draws[number].open_bits
    ]:
        counts: dict[int, Any] = {}
        answers = runner.map("draw", lambda each: each[1].histogram(each[2]), asked, 1)
        for (number, _, _), answer in zip(asked, answers, strict=True):
            counts[number] = counts.get(number, 0) + answer
        for number, own in counts.items():
            draws[number] = draws[number].narrowed(own)
    if not any(draw.documents for draw in draws):
        raise refusal("{tokens} is too few for even one document. Raise it.")
    return draws


def _in_order(
    sharder: Sharder, reader: RangeReader, split: str, ranges: list[ShardRange]
) -> list[Written]:
    tokens = [item.tokens for item in ranges]
    groups = groups_of(f"groups/{split}", ranges, tokens, sharder.tasks.capacity)
    return sharder.write_groups(groups, reader.in_order, {split: 1})
