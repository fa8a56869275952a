"""Count what each source gave to a folder of shards, for its manifest."""

from collections.abc import Mapping

from msgspec.structs import asdict

from bpe_spark.mixing.folders import MixInputs
from bpe_spark.mixing.sampling import SourceSampling
from bpe_spark.mixing.source_shards import Size, Sizes, source_shards_of, source_stats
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


def describe_shares(sizes: Mapping[str, Size], drawn: Mapping[str, int]) -> dict[str, SourceShare]:
    """Compare the tokens that are drawn from each source with those that it has."""
    total = max(sum(drawn.values()), 1)
    return {
        name: SourceShare(
            tokens=drawn[name],
            share=drawn[name] / total,
            repeats=drawn[name] / max(size.tokens, 1),
            available_tokens=size.tokens,
            held_out_documents=size.held_out,
        )
        for name, size in sizes.items()
    }


def describe_mix(
    shards: ReadyShards,
    inputs: MixInputs,
    options: MixOptions,
    sizes: Sizes,
    samplings: Mapping[str, SourceSampling],
) -> MixManifest:
    """Make a mix's manifest, and refuse shards that do not hold all that was sampled."""
    written = sum(sampling.documents for sampling in samplings.values())
    shards.require_totals(written, sum(sampling.tokens for sampling in samplings.values()))
    draws, validation = samplings["train"].draws, samplings.get("validation")
    shares = describe_shares(sizes["train"], {name: draw.tokens for name, draw in draws.items()})
    sources = {
        name: MixedSource(
            **asdict(share),
            documents=draws[name].documents,
            duplicate_documents=sum(sizes[split][name].duplicate for split in sizes),
            validation_documents=validation.draws[name].documents if validation else None,
        )
        for name, share in shares.items()
    }
    all_sizes = [size for split in sizes for size in sizes[split].values()]
    duplicate = sum(size.duplicate for size in all_sizes)
    overlong = sum(size.overlong for size in all_sizes)
    return MixManifest(
        **asdict(shards.listing),
        records=RecordOutcomes(
            read=written + duplicate + overlong,
            written=written,
            empty=0,
            rejected=0,
            filtered=0,
            excluded=0,
            duplicate=duplicate,
            overlong=overlong,
        ),
        truncated_documents=sum(size.truncated for size in all_sizes),
        tokenizer=TokenizerId(inputs.tokenizer.sha256),
        sources=sources,
        validation_rule=inputs.holdouts.shared_rule(truncates=options.overlong == "truncate"),
    )
