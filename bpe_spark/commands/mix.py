"""The `mix` command: combine folders of shards into one, by shares of tokens.

Nothing is tokenized again. A source of the mix is a folder, one of the sources inside the folders,
or a selection. A few small jobs on the provenance tables choose the documents and their order.
Tasks then give those to the writer that `encode` uses, with their tokens or, for an index, without.
"""

import time
from typing import Any

from bpe_spark.commands.arguments import MixArguments, MixPreviewArguments
from bpe_spark.commands.inputs import open_blocklist, open_destination
from bpe_spark.dedup.jobs import HashJoinJobs
from bpe_spark.mixing.accounting import describe_mix, describe_shares
from bpe_spark.mixing.budget import budget_of, shares_of, wanted_tokens
from bpe_spark.mixing.dedup import leave_out_documents
from bpe_spark.mixing.draw import draw_documents, given_before
from bpe_spark.mixing.folders import MixInputs
from bpe_spark.mixing.ranges import RangeReader
from bpe_spark.mixing.writing import write_as_drawn, write_in_order
from bpe_spark.progress import log
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.source import READER_VERSION, Source
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.manifest import FORMAT, VERSION, SourceShare
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.publish import name_and_index, publish
from bpe_spark.shards.summary import summarize_mix
from bpe_spark.shards.writing.sharder import Sharder
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.identity import Identity, identity_of
from bpe_spark.storage.inputs import Inputs
from bpe_spark.storage.manifest import StoredManifest
from bpe_spark.storage.output import OutputFolder


def mix_command(runner: Runner, arguments: MixArguments) -> StoredManifest:
    inputs, blocklist = MixInputs(arguments, arguments), open_mix_blocklist(arguments)
    options = arguments.only(MixOptions, format=arguments.format or inputs.default_format)
    layout = inputs.choose_layout(options, arguments.folder)
    identity = mix_identity(arguments, inputs, layout, blocklist)
    destination = open_destination(runner, arguments)
    locations = Inputs([folder.location for folder in inputs.depended_on])
    with OutputFolder(destination, FORMAT, VERSION, identity, locations) as output:
        if output.finished:
            return output.finished
        started, jobs = time.monotonic(), HashJoinJobs(runner, output.location)
        inputs.verify(runner, layout)

        # Choose the documents, and their order.
        source_shards = leave_out_documents(jobs, inputs, options, blocklist)
        source_shards = inputs.fitted_to_rows(source_shards, layout)
        sizes = inputs.measure(runner, source_shards)
        draw = draw_documents(jobs, source_shards, inputs.earlier_shards, sizes, options)
        source_shards = draw.applied(source_shards, output.work)

        # Write them into staged shards, and join the shards that came out small.
        sharder = Sharder("Mixing", runner, output, layout, options)
        reader = RangeReader(0, layout, inputs.carried_columns, bool(options.loss_on))
        if options.is_shuffled:
            written = write_as_drawn(sharder, source_shards, reader, sizes, draw)
        else:
            written = write_in_order(sharder, source_shards, reader)
        staged_shards = {split: sharder.balance(written, split) for split in source_shards}

        # Name and index the shards, and move them into place with their manifest.
        shards = name_and_index(runner, sharder.tasks, staged_shards)
        manifest = describe_mix(shards, inputs, options, sizes, draw, arguments.folder)
        shards.files.extend(inputs.write_input_list(output))
        stored = publish(output, manifest, shards, inputs.tokenizer, inputs.chat_files())
    summarize_mix(manifest, arguments.folder, time.monotonic() - started)
    return stored


def mix_identity(
    arguments: MixArguments, inputs: MixInputs, layout: Layout, blocklist: Source | None
) -> Identity:
    checksums = (folder.manifest.checksum for folder in inputs.folders)
    folders, count = list(zip(inputs.names, checksums, strict=True)), len(arguments.shards)
    return identity_of(
        arguments,
        **layout.settled,
        shards=folders[:count],
        validation_shards=folders[count:],
        after=[stage.digest for stage in inputs.earlier],
        exclude_ids=blocklist.fingerprint if blocklist else None,
        seed=arguments.seed or 0,
        shuffle=arguments.is_shuffled,
        reader=READER_VERSION,
    )


def open_mix_blocklist(arguments: MixPreviewArguments) -> Source | None:
    return open_blocklist(arguments, ReadOptions(exclude_ids=arguments.exclude_ids))


def planned_shares(arguments: MixPreviewArguments) -> tuple[int, dict[str, SourceShare]]:
    """Work out the mix's budget and what it would take from each source, without Spark."""
    inputs = MixInputs(arguments, arguments)
    sizes = inputs.measure(InlineRunner(), inputs.source_shards)
    shares = shares_of(sizes["train"], arguments)
    given = given_before(inputs.source_shards, inputs.earlier_shards, shares)
    budget = budget_of(shares, sizes["train"], given, arguments)
    if open_mix_blocklist(arguments) or arguments.deduplicate:
        log.info("A dry run does not look for duplicates or listed IDs, so these include them.")
    return budget, describe_shares(sizes, wanted_tokens(shares, budget), given)


def preview_mix(arguments: MixPreviewArguments) -> dict[str, Any]:
    """Return the result of a dry run, as the Python API gives it."""
    budget, shares = planned_shares(arguments)
    return {"tokens": budget, "sources": {name: share.to_json() for name, share in shares.items()}}
