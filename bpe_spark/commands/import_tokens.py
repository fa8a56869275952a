"""The `import` command: copy the token files that another tool wrote into a folder of shards."""

import time
from collections import Counter

from msgspec.structs import asdict

from bpe_spark.commands.arguments import ImportArguments
from bpe_spark.commands.inputs import open_destination, open_tokenizer
from bpe_spark.errors import dead_end
from bpe_spark.mixing.accounting import count_encoded_sources
from bpe_spark.readers.options import ReadOptions
from bpe_spark.shards.encode_setup import choose_layout
from bpe_spark.shards.importing import ADDED, Importer, file_ranges, require_right_tokenizer
from bpe_spark.shards.manifest import FORMAT, VERSION, ImportManifest, RecordOutcomes, TokenizerId
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.publish import name_and_index, publish
from bpe_spark.shards.summary import summarize_import
from bpe_spark.shards.token_files import list_token_files
from bpe_spark.shards.writing.plan import groups_of
from bpe_spark.shards.writing.sharder import Sharder
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.identity import identity_of
from bpe_spark.storage.inputs import Inputs
from bpe_spark.storage.manifest import StoredManifest
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.options import RuleOverrides

_FILES_JUDGED = 64  # at most, of each input


def import_command(runner: Runner, arguments: ImportArguments) -> StoredManifest:
    output, options = arguments.folder, arguments.only(EncodeOptions)
    overrides = arguments.only(RuleOverrides)
    tokenizer = open_tokenizer(arguments.tokenizer, overrides, arguments, [output])
    layout = choose_layout(options, tokenizer, ReadOptions(), output, None)
    paths = list(map(arguments.location, arguments.input))
    files = list_token_files(paths, arguments.token_type, tokenizer.vocab_size)
    inputs, importer = Inputs(paths, [file.facts for file in files]), Importer.of(layout, tokenizer)
    identity = identity_of(
        arguments,
        input=inputs.fingerprint,
        tokenizer=tokenizer.sha256,
        **dict.fromkeys((*RuleOverrides.declared, "eos_id", "bos_id", "no_bos")),
        **layout.settled,
        eos=layout.eos_id,
        bos=layout.bos_id,
    )
    if not arguments.trust_tokenizer:
        for path in paths:
            of_path = [file for file in files if file.facts.source == str(path) and file.tokens]
            for file in of_path[:: len(of_path) // _FILES_JUDGED + 1]:
                require_right_tokenizer(importer, file, tokenizer)
    with OutputFolder(
        open_destination(runner, arguments), FORMAT, VERSION, identity, inputs
    ) as folder:
        if folder.finished:
            return folder.finished
        started, ranges = time.monotonic(), file_ranges(files)
        sharder = Sharder("Importing", runner, folder, layout, options)
        groups = groups_of("groups", ranges, [r.tokens for r in ranges], sharder.tasks.capacity)
        written = sharder.write_groups(groups, importer.read, {"train": 1})
        staged_shards = {"train": sharder.balance(written, "train")}
        counts = [counts for task in written for counts in task.counts.values()]
        documents, empty = sum(c.documents for c in counts), sum(c.stats.empty for c in counts)
        if not documents:
            raise dead_end("{input} has no document with a token besides its separators.")
        sources = count_encoded_sources(sharder, staged_shards, list(map(str, paths)))
        shards = name_and_index(runner, sharder.tasks, staged_shards)
        shards.require_totals(documents, sum(c.tokens for c in counts))
        manifest = ImportManifest(
            **asdict(shards.listing),
            records=RecordOutcomes.of(written=documents, empty=empty),
            tokenizer=TokenizerId(tokenizer.sha256),
            sources=sources,
            imported=Counter(file.format for file in files),
            added_separators=sum(c.losses[ADDED] for c in counts),
        )
        stored = publish(folder, manifest, shards, tokenizer)
    summarize_import(manifest, output, time.monotonic() - started)
    return stored
