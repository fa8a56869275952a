"""The `mix` command: combine folders of shards into one, by shares of tokens.

Nothing is tokenized again. A source of the mix is a folder, or one of the sources inside the
folders. A few small jobs on the provenance tables choose the documents. Tasks then copy those into
the writer that `encode` uses, in order or through a shuffle.
"""

import time
from typing import Any

from bpe_spark.commands.arguments import MixArguments, MixPreviewArguments
from bpe_spark.commands.inputs import open_destination
from bpe_spark.mixing.accounting import describe_mix, describe_shares
from bpe_spark.mixing.dedup import drop_held_out_and_duplicates
from bpe_spark.mixing.folders import MixInputs, measure_sources
from bpe_spark.mixing.ranges import RangeReader
from bpe_spark.mixing.sampling import sample_sources, wanted_tokens
from bpe_spark.mixing.writing import write_sampled
from bpe_spark.progress import log
from bpe_spark.readers.source import READER_VERSION
from bpe_spark.shards.manifest import FORMAT, VERSION, SourceShare
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.publish import name_and_index, publish
from bpe_spark.shards.summary import summarize_mix
from bpe_spark.shards.writing.sharder import Sharder
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.identity import identity_of
from bpe_spark.storage.inputs import Inputs
from bpe_spark.storage.manifest import StoredManifest, verify_files
from bpe_spark.storage.output import OutputFolder


def mix_command(runner: Runner, arguments: MixArguments) -> StoredManifest:
    inputs = _open_folders(arguments)
    options = arguments.only(MixOptions, format=arguments.format or inputs.default_format)
    layout, seed = inputs.choose_layout(options, arguments.folder), options.seed or 0
    identity = identity_of(
        arguments,
        **layout.settled,
        shards=[(str(folder.location), folder.manifest.checksum) for folder in inputs.folders],
        seed=seed,
        shuffle=options.is_shuffled,
        reader=READER_VERSION,
    )
    destination = open_destination(runner, arguments)
    locations = Inputs([folder.location for folder in inputs.folders])
    with OutputFolder(destination, FORMAT, VERSION, identity, locations) as output:
        if output.finished:
            return output.finished
        started = time.monotonic()
        for folder in inputs.folders:
            verify_files(folder.location, folder.files, runner.map)

        # Choose the documents.
        source_shards = drop_held_out_and_duplicates(runner, inputs, options, output.location)
        source_shards = inputs.fitted_to_rows(source_shards, layout)
        sizes = measure_sources(runner, source_shards)
        samplings = sample_sources(runner, source_shards, sizes, options)

        # Copy them into staged shards, and join the shards that came out small.
        sharder = Sharder("Mixing", runner, output, layout, options)
        reader = RangeReader(seed, samplings, inputs.carried_columns, layout, bool(options.loss_on))
        written = write_sampled(sharder, source_shards, reader, options.is_shuffled)
        staged_shards = {split: sharder.balance(written, split) for split in source_shards}

        # Name and index the shards, and move them into place with their manifest.
        shards = name_and_index(runner, sharder.tasks, staged_shards)
        manifest = describe_mix(shards, inputs, options, sizes, samplings)
        shards.files.extend(inputs.write_input_list(output))
        stored = publish(output, manifest, shards, inputs.tokenizer, inputs.chat_files())
    summarize_mix(manifest, arguments.folder, time.monotonic() - started)
    return stored


def planned_shares(arguments: MixPreviewArguments) -> dict[str, SourceShare]:
    """Work out what the mix would take from each source, without Spark."""
    sizes = measure_sources(InlineRunner(), _open_folders(arguments).source_shards)["train"]
    shares = describe_shares(sizes, wanted_tokens(sizes, arguments))
    if arguments.deduplicate:
        log.info("A dry run does not look for duplicates, so these figures include them.")
    return shares


def preview_mix(arguments: MixPreviewArguments) -> dict[str, Any]:
    """Return the result of a dry run, as the Python API gives it."""
    shares = planned_shares(arguments)
    return {
        "tokens": sum(share.tokens for share in shares.values()),
        "sources": {name: share.to_json() for name, share in shares.items()},
    }


def _open_folders(arguments: MixPreviewArguments) -> MixInputs:
    return MixInputs(list(map(arguments.location, arguments.shards)), arguments)
