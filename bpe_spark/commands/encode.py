"""The `encode` command: turn documents into shards of token IDs.

1. Load the tokenizer, and list the input's files.
2. Settle the shards' layout, and claim the output folder.
3. Encode the documents into staged shards (`write_shards.py`).
4. Move the shards into place with their manifest.
"""

import time
from dataclasses import replace

from bpe_spark.commands.append import append_source
from bpe_spark.commands.arguments import EncodeArguments, EncodingArguments, read_options, with_loss
from bpe_spark.commands.inputs import open_destination, open_source, open_tokenizer
from bpe_spark.commands.write_shards import write_shards
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.source import Source
from bpe_spark.shards.append import earlier_patterns
from bpe_spark.shards.encode_setup import (
    chat_files_of,
    choose_layout,
    encode_identity,
    log_templates,
    with_end_token,
)
from bpe_spark.shards.manifest import FORMAT, VERSION
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.publish import publish
from bpe_spark.shards.summary import summarize_encoding
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.commit import holds_output
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.hub import Commits
from bpe_spark.storage.manifest import StoredManifest
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.chat_templates import chat_settings
from bpe_spark.tokenizer.options import RuleOverrides
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.trainers.options import DEFAULT_SPECIAL_TOKEN


def encode_command(
    runner: Runner, arguments: EncodeArguments, commits: Commits | None = None
) -> StoredManifest:
    tokenizer, reading = open_encoding(arguments, arguments.folder)
    source = open_source(runner, arguments.input, arguments, reading, commits=commits)
    destination = open_destination(runner, arguments)
    if arguments.append and holds_output(arguments.folder):
        return append_source(runner, source, tokenizer, destination, arguments)
    return encode_source(runner, source, tokenizer, destination, arguments)


def open_encoding(
    arguments: EncodingArguments, output: Location | None
) -> tuple[Tokenizer, ReadOptions]:
    """Load the tokenizer for `encode`, and the options for reading that depend on it.

    A dry run has no `output`.
    """
    overrides, outputs = arguments.only(RuleOverrides), [output] if output else []
    tokenizer = open_tokenizer(arguments.tokenizer, overrides, arguments, outputs)
    tokenizer = with_end_token(tokenizer, arguments.eos_id, DEFAULT_SPECIAL_TOKEN)
    reading, chat = read_options(arguments), None
    if arguments.append:
        trusted = earlier_patterns(output) if output else reading.filters
        reading = replace(reading, trusted_patterns=trusted)
    if reading.conversations:
        limit, allow_special = reading.max_document_bytes, bool(arguments.allow_special)
        chat = chat_settings(tokenizer, arguments, arguments, limit, allow_special, output)
    return tokenizer, with_loss(reading, arguments, chat)


def encode_source(
    runner: Runner,
    source: Source,
    tokenizer: Tokenizer,
    destination: Destination,
    arguments: EncodeArguments,
    tokenizer_folder: Location | None = None,
    hashes_folder: Location | None = None,
) -> StoredManifest:
    """Encode an opened source into a new folder of shards.

    `run` gives the last two arguments: where its tokenizer will be, and where counting has left
    the documents' hashes for deduplication.
    """
    output, options = destination.location, arguments.only(EncodeOptions)
    layout = choose_layout(options, tokenizer, source.options, output, tokenizer_folder)
    identity = encode_identity(arguments, source, tokenizer, layout)
    with OutputFolder(destination, FORMAT, VERSION, identity, source.inputs) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        log_templates(source.options, tokenizer)
        manifest, shards = write_shards(
            runner, source, tokenizer, folder, options, layout, hashes_folder=hashes_folder
        )
        stored = publish(folder, manifest, shards, tokenizer, chat_files_of(source.options.chat))
    summarize_encoding(manifest, source.id_field, output, time.monotonic() - started)
    return stored
