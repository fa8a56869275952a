"""Count what each source gave to a folder of shards, for its manifest."""

from collections.abc import Mapping
from functools import reduce

from msgspec.structs import asdict

from bpe_spark.mixing.budget import Given
from bpe_spark.mixing.draw import Draw, Taken
from bpe_spark.mixing.folders import MixInputs
from bpe_spark.mixing.source_shards import Size, Sizes, source_shards_of, source_stats
from bpe_spark.readers.stats import LEFT_OUT
from bpe_spark.shards.manifest import (
    EncodedSource,
    MixedSource,
    MixManifest,
    RecordOutcomes,
    SourceShare,
    TokenizerId,
)
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.publish import ReadyShards
from bpe_spark.shards.writing.sharder import Sharder
from bpe_spark.shards.writing.staged import StagedShard
from bpe_spark.storage import Location


def count_encoded_sources(
    sharder: Sharder, staged_shards: Mapping[str, list[StagedShard]], inputs: list[str]
) -> dict[str, EncodedSource]:
    """Count each source's documents and tokens in the shards that `encode` has staged.

    `inputs` are the sources, if those are known beforehand. They are listed even if empty.
    """
    tasks, only_source = sharder.tasks, inputs[0] if len(inputs) == 1 else None
    source_shards = {
        split: source_shards_of(
            [shard.shard(tasks.work, tasks.layout) for shard in shards], source=only_source
        )
        for split, shards in staged_shards.items()
    }
    sizes = source_stats(sharder.runner, source_shards)
    sources = {}
    for name in dict.fromkeys([*inputs, *(name for split in sizes for name in sizes[split])]):
        by_split = {split: sizes[split].get(name, Size()) for split in sizes}
        sources[name] = EncodedSource(
            documents=sum(size.documents for size in by_split.values()),
            tokens=sum(size.tokens for size in by_split.values()),
            validation_documents=by_split["validation"].documents
            if "validation" in sizes
            else None,
        )
    return sources


def describe_shares(
    sizes: Sizes, drawn: Mapping[str, int], given: Mapping[str, Given]
) -> dict[str, SourceShare]:
    """Compare the tokens that are drawn from each source with those that it has."""
    total = max(sum(drawn.values()), 1)
    return {
        name: SourceShare(
            tokens=(tokens := drawn.get(name, 0)),
            share=tokens / total,
            repeats=tokens / max(size.tokens, 1),
            available_tokens=size.tokens,
            held_out_documents=sum(sizes[split][name].held_out for split in sizes),
            total_repeats=(given.get(name, Given()).tokens + tokens) / max(size.tokens, 1),
        )
        for name, size in sizes["train"].items()
    }


def describe_mix(
    shards: ReadyShards,
    inputs: MixInputs,
    options: MixOptions,
    sizes: Sizes,
    draw: Draw,
    output: Location,
) -> MixManifest:
    """Make a mix's manifest, and refuse shards that do not hold all that was drawn."""
    validation = sizes.get("validation", {})
    counts: list[Taken | Size] = [*draw.taken.values(), *validation.values()]
    written = sum(count.documents for count in counts)
    shards.require_totals(written, sum(count.tokens for count in counts))
    drawn = {name: taken.tokens for name, taken in draw.taken.items()}
    sources = {
        name: MixedSource(
            **asdict(share),
            documents=(taken := draw.taken.get(name, Taken())).documents,
            duplicate_documents=sum(sizes[split][name].duplicate for split in sizes),
            most_copies=taken.most_copies * sizes["train"][name].copies,
            validation_documents=validation[name].documents if validation else None,
        )
        for name, share in describe_shares(sizes, drawn, draw.given).items()
    }
    lost = reduce(Size.plus, (size for split in sizes for size in sizes[split].values()))
    left_out = {name: getattr(lost, name) for name in LEFT_OUT}
    # A conversion of a stage is still that stage.
    first, is_converted = inputs.folders[0], options.is_conversion and not options.is_shuffled
    earlier = map(first.follow, first.earlier_stages) if is_converted else inputs.earlier
    indexed = inputs.folders if shards.listing.layout.is_index else []
    return MixManifest(
        **asdict(shards.listing),
        records=RecordOutcomes.of(written=written, **left_out),
        truncated_documents=lost.truncated,
        tokenizer=TokenizerId(inputs.tokenizer.sha256),
        sources=sources,
        validation_rule=inputs.holdouts.shared_rule(truncates=options.overlong == "truncate"),
        validation_folders=inputs.validation_folders,
        is_stage=first.is_stage if is_converted else options.is_shuffled,
        after=[stage.link_from(output) for stage in earlier],
        indexed=[folder.link_from(output) for folder in indexed],
    )
