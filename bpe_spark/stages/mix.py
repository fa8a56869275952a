"""The mix stage: folders of shards to one, by shares of tokens. Nothing is tokenized again.

A few small jobs on the provenance tables settle which documents are drawn. Tasks then read those
from the sources and deal them to buckets, and `sharding` takes it from there.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xxhash import xxh3_64_intdigest

from bpe_spark.arrays import offsets_of
from bpe_spark.errors import refusal
from bpe_spark.progress import log
from bpe_spark.shards.assembly import plan_shards
from bpe_spark.shards.folder import FORMAT, TOKENIZER_FOLDER, VERSION, ShardFolder
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.mixing import MixTasks, Portion, portions_of
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.ordering.drawing import Draw
from bpe_spark.shards.ordering.shares import wanted_tokens
from bpe_spark.shards.parts import Part
from bpe_spark.shards.summary import describe_shards, summarize_shards
from bpe_spark.spark.runner import Runner
from bpe_spark.stages.arguments import MixArguments, MixPreviewArguments
from bpe_spark.stages.opening import open_destination
from bpe_spark.stages.sharding import PartsBySplit, Sharder, Unshuffled
from bpe_spark.stages.steps import step_of_parts
from bpe_spark.storage.inputs import Inputs
from bpe_spark.storage.manifest import Manifest, verify_files, verify_sizes
from bpe_spark.storage.output import OutputFolder

_SHARDS_A_TASK = 16


def mix_stage(runner: Runner, arguments: MixArguments) -> Manifest:
    sources, wanted = _open(arguments)
    old, tokenizer = sources[0].layout, sources[0].tokenizer()
    options = arguments.only(MixOptions, format=arguments.format or old.format)
    name = old.tokenizer_name or str(arguments.folder / TOKENIZER_FOLDER)
    layout, seed = (
        Layout.around(old.bos_id, old.eos_id, options, tokenizer, name),
        options.seed or 0,
    )
    # Options that come to the same make the same run.
    identity = replace(options, weights=(), temperature=None, tokens=None, seed=None).identity | {
        "shards": [source.manifest["xxh3_128"] for source in sources],
        "tokens": wanted,
        "seed": seed,
        "shuffle": options.is_shuffled,
        "dtype": layout.dtype,
        "pad": layout.pad_id,
    }
    destination, inputs = open_destination(runner, arguments), Inputs([s.location for s in sources])
    with OutputFolder(destination, FORMAT, VERSION, identity, inputs) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        for source in sources:
            verify_files(source.location, source.files, runner.map)
        draws = {"train": _draw(runner, sources, wanted, seed)}
        if any("validation" in source.manifest["splits"] for source in sources):
            held = [source.shards("validation") for source in sources]
            draws["validation"] = [Draw.of(own, sum(s.tokens for s in own), 0) for own in held]

        tasks = MixTasks(folder.location, options, layout, seed)
        sharder = Sharder("mix", runner, folder, tasks)
        drawn = {split: _unshuffled(split, sources, own) for split, own in draws.items()}
        if options.is_shuffled:
            parts = sharder.shuffle(drawn, tasks.scatter)
        else:
            parts = _copied(runner, sharder, tasks, drawn)
        plans = plan_shards(folder.location, layout, options, parts, folder.digest)
        body = describe_shards(tasks, draws, plans, (each._asdict() for each in drawn.values()))
        files = sharder.assemble(plans, None)
        files += sharder.write_beside(plans, files, tokenizer)
        count = body["documents"]
        body |= {
            "records": {"read": count, "written": count, "empty": 0, "rejected": 0},
            "tokenizer": {"sha256": tokenizer.sha256},
            "sources": _report(sources, [draw.tokens for draw in draws["train"]]),
        }
        for source, draw in zip(body["sources"].values(), draws["train"], strict=True):
            source["documents"] = draw.documents
        manifest = folder.finish(body | sharder.count_cuts(plans), files)
    for line in source_lines(manifest["sources"]):
        log.info(line)
    written, seconds = summarize_shards(manifest), time.monotonic() - started
    log.info(f"Mixed {count:,} documents into {written}, in {seconds:.1f} s.")
    return manifest


def preview_mix(arguments: MixPreviewArguments) -> dict[str, Any]:
    sources, wanted = _open(arguments)
    return {"tokens": sum(wanted), "sources": _report(sources, wanted)}


def source_lines(sources: dict[str, Any]) -> list[str]:
    return [
        f"{name}: {own['tokens']:,} of its {own['available_tokens']:,} tokens, "
        f"{own['share']:.1%} of the mix, {own['repeats']:.3g} repeats."
        for name, own in sources.items()
    ]


def _open(arguments: MixPreviewArguments) -> tuple[list[ShardFolder], list[int]]:
    """The sources, and the training tokens that are wanted of each."""
    sources = [ShardFolder.open(arguments.location(path)) for path in arguments.shards]
    places = [source.location.real_url for source in sources]
    for source, place in zip(sources, places, strict=True):
        if places.count(place) > 1:
            raise refusal(
                "{} is given twice. Give it once, with a larger {weights}.", source.location
            )
        if not _size(source):
            raise refusal("{} has no training tokens. Leave it out of {shards}.", source.location)
        verify_sizes(source.location, source.files)
        sources[0].require_same_tokens(source)
    if (
        len({source.manifest["identity"].get("validation_fraction") for source in sources} - {None})
        > 1
    ):
        log.warning(
            "The folders hold out different fractions for validation. A text that two of them "
            "share may be held out in one and trained on in the other."
        )
    return sources, wanted_tokens({str(each.location): _size(each) for each in sources}, arguments)


def _size(source: ShardFolder) -> int:
    return int(source.manifest["splits"]["train"]["tokens"])


def _report(sources: Sequence[ShardFolder], tokens: Sequence[int]) -> dict[str, dict[str, Any]]:
    return {
        str(source.location): {
            "tokens": own,
            "share": own / max(sum(tokens), 1),
            "repeats": own / _size(source),
            "available_tokens": _size(source),
        }
        for source, own in zip(sources, tokens, strict=True)
    }


def _draw(runner: Runner, sources: list[ShardFolder], wanted: list[int], seed: int) -> list[Draw]:
    draws, groups = [], []
    for number, source in enumerate(sources):
        shards = source.shards("train")
        draws.append(Draw.of(shards, wanted[number], xxh3_64_intdigest(b"draw %d" % number, seed)))
        placed = list(zip(shards, offsets_of([s.documents for s in shards]).tolist(), strict=False))
        groups += [
            (number, placed[n : n + _SHARDS_A_TASK]) for n in range(0, len(placed), _SHARDS_A_TASK)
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


def _unshuffled(split: str, sources: list[ShardFolder], draws: list[Draw]) -> Unshuffled:
    portions, position = list[Portion](), 0
    for number, (source, draw) in enumerate(zip(sources, draws, strict=True)):
        shards = source.shards(split)
        portions += (
            portions_of(f"{split}-{number}", shards, draw, position) if draw.documents else []
        )
        position += (draw.copies + 1) * sum(shard.documents for shard in shards)
    return Unshuffled(portions, sum(d.documents for d in draws), sum(d.tokens for d in draws))


def _copied(
    runner: Runner, sharder: Sharder, tasks: MixTasks, drawn: dict[str, Unshuffled]
) -> PartsBySplit:
    def job(pending: list[Portion]) -> list[Part]:
        nbytes = (
            sum(each.shard.tokens // each.portions for each in pending)
            * tasks.layout.token_type.itemsize
        )
        return runner.map("copy", tasks.copy, pending, nbytes)

    step = step_of_parts("portions", lambda portion: portion.name)
    return {split: sharder.steps.complete(step, own.items, job) for split, own in drawn.items()}
