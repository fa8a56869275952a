"""`encode` with `append`: add the files that a finished folder has not seen, as new shards."""

import time
from dataclasses import replace

from bpe_spark.commands.arguments import EncodeArguments
from bpe_spark.commands.write_shards import write_shards
from bpe_spark.progress import log
from bpe_spark.readers.source import Source
from bpe_spark.shards.append import ADDITION, AppendTarget
from bpe_spark.shards.encode_setup import encode_identity
from bpe_spark.shards.manifest import FORMAT, VERSION
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.separators import layout_for
from bpe_spark.shards.summary import summarize_encoding
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.commit import clear_work, complete_commit
from bpe_spark.storage.destination import Destination, locked
from bpe_spark.storage.inputs import INPUTS_NAME
from bpe_spark.storage.manifest import StoredManifest, read_stored_manifest
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.tokenizer import Tokenizer


def append_source(
    runner: Runner,
    source: Source,
    tokenizer: Tokenizer,
    destination: Destination,
    arguments: EncodeArguments,
) -> StoredManifest:
    output, started = destination.location, time.monotonic()
    source.inputs.refuse_overlap(output)
    with locked(output):
        complete_commit(output, runner.map)
        target = AppendTarget(output)
        old = target.manifest

        # The new shards must be written as the old ones were.
        options = target.with_stored_layout(arguments.only(EncodeOptions))
        layout = layout_for(options, tokenizer, old.layout.tokenizer_name or "", source.options)
        target.require_same_options(encode_identity(arguments, source, tokenizer, layout))

        # Find what is new: files, a blocklist, or nothing.
        target.require_unchanged_files(source, arguments)
        new = target.without_known_files(runner, source, arguments)
        new.id_list = target.new_blocklist(source)
        if options.deduplicate and not new.files:
            target.require_deduplicated()
        if not (new.files or new.id_list):
            if (output / ADDITION).files():
                clear_work(output)
            known = len(target.folder.inputs)
            log.info(f"{output} already has all {known:,} files. There is nothing to append.")
            return read_stored_manifest(output)

        # Encode it as a separate run inside the work folder, which resumes as any run does.
        identity = encode_identity(arguments, new, tokenizer, layout) | {"after": old.checksum}
        addition = replace(destination, location=output / ADDITION, overwrite=True)
        with OutputFolder(addition, FORMAT, VERSION, identity, new.inputs) as folder:
            added, shards = write_shards(
                runner, new, tokenizer, folder, options, old.layout, target=target
            )
            shards.files.extend(folder.write({INPUTS_NAME: new.inputs.stored}))
        stored = target.join(added, shards, identity, runner.map)

    if new.files:
        summarize_encoding(added, source.id_field, output, time.monotonic() - started)
    else:
        log.info("There is no new file. The list names no old document, and is kept for appends.")
    documents, tokens = old.documents + added.documents, old.tokens + added.tokens
    log.info(f"{output} now has {documents:,} documents and {tokens:,} tokens.")
    return stored
