"""The steps from a source's documents to shards that are ready to move into place."""

from dataclasses import replace

from bpe_spark.dedup.driver import Deduplicator
from bpe_spark.mixing.accounting import count_encoded_sources
from bpe_spark.mixing.writing import shuffle_spill_files
from bpe_spark.readers.accounting import list_rejects
from bpe_spark.readers.source import Source
from bpe_spark.readers.stats import ReadStats, line_offsets
from bpe_spark.shards.append import AppendTarget
from bpe_spark.shards.checks import require_useful_shards
from bpe_spark.shards.encoding import SplitEncoder
from bpe_spark.shards.estimate import estimate_tokens
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.manifest import EncodeManifest
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.publish import ReadyShards, describe_encoding, name_and_index
from bpe_spark.shards.shared_tokenizer import SharedTokenizer
from bpe_spark.shards.writing.sharder import Sharder
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.tokenizer import Tokenizer


def write_shards(
    runner: Runner,
    source: Source,
    tokenizer: Tokenizer,
    folder: OutputFolder,
    options: EncodeOptions,
    layout: Layout,
    *,
    target: AppendTarget | None = None,
    hashes_folder: Location | None = None,
) -> tuple[EncodeManifest, ReadyShards]:
    """Encode the source into the work folder. An append gives the `target` that these follow."""
    shared = SharedTokenizer(tokenizer.sha256, runner.share(tokenizer.serialize()))
    encoder = SplitEncoder(folder.work, source.options, options, layout, False, shared)

    # Cut the files into input splits, and find the duplicate and blocklisted documents of each.
    deduplicator = Deduplicator(runner, [source], options.deduplicate, hashes_folder)
    if target:
        deduplicator.history = target.history(encoder)
    corpus = deduplicator.corpus(source, folder, options.most_split_bytes)
    encoder = replace(encoder, has_cut_files=corpus.has_cut_files)

    # Tasks read, encode and write. Then shards that came out small are joined.
    sharder = Sharder("Encoding", runner, folder, layout, options)
    if options.shuffle:
        encoded = sharder.write_spills(corpus.splits, encoder.read, options.shares)
        written = shuffle_spill_files(sharder, encoded, options.splits, options.seed)
    else:
        tokens = estimate_tokens(runner, folder.work, corpus, encoder)
        written = sharder.write_in_order(corpus.splits, tokens, encoder.read, options.shares)
        encoded = written
    staged_shards = {split: sharder.balance(written, split) for split in options.splits}

    # Add up the tasks' counts, and refuse a result that the user cannot have meant.
    by_index = {index: counts for task in encoded for index, counts in task.counts.items()}
    counts = [by_index[split.index] for split in corpus.splits]
    split_stats = [split.stats for split in counts]
    inputs = [] if source.options.source_field else list(ReadStats.total(split_stats).sources)
    sources = count_encoded_sources(sharder, staged_shards, inputs)
    require_useful_shards(source, options, counts, sources, staged_shards, target is not None)

    # Name and index the shards, and list what was rejected or left out.
    lines_before = [max(lines.values()) for lines in line_offsets(corpus.splits, split_stats)]
    earlier = target.shard_counts if target else None
    shards = name_and_index(runner, sharder.tasks, staged_shards, lines_before, earlier)
    manifest = describe_encoding(shards, source, corpus, counts, tokenizer, sources)
    shards.files.extend(list_rejects(folder, corpus.splits, split_stats))
    shards.files.extend(deduplicator.keep_left_out(folder))
    return manifest, shards
