"""The `count` command: count the words of documents into a word table.

`train` and `run` count through `count_words` too. `wordcount/driver.py` runs the jobs.
"""

import time

from bpe_spark.commands.arguments import CountArguments, read_options
from bpe_spark.commands.inputs import open_destination, open_source
from bpe_spark.dedup.driver import Deduplicator
from bpe_spark.errors import Message
from bpe_spark.options import Options
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.progress import log, size_text
from bpe_spark.readers.accounting import warn_of_reading
from bpe_spark.readers.source import Source, reading_identity
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.identity import identity_of
from bpe_spark.storage.manifest import StoredManifest
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.models.kinds import MAX_VOCAB_SIZE
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.wordcount.driver import default_partitions, write_table
from bpe_spark.wordcount.options import RuleOptions
from bpe_spark.wordcount.rules import Rules, given_rules, vocabulary_rules
from bpe_spark.wordcount.table import FORMAT, VERSION
from bpe_spark.wordcount.tasks import CountTask


def count_command(runner: Runner, arguments: CountArguments) -> StoredManifest:
    # The rules are settled as for training, so that a tokenizer can be trained on the table.
    spec = TrainerSpec.agreed(
        TrainOptions(vocab_size=(MAX_VOCAB_SIZE,), **vars(arguments.only(RuleOptions)))
    )
    reading = read_options(arguments)
    source = open_source(runner, arguments.input, arguments, reading, spec.has_split_points)
    return count_words(
        runner,
        source,
        Deduplicator(runner, [source]),
        spec,
        open_destination(runner, arguments),
        arguments,
        by_source=bool(arguments.source_field),
        extra_rules=vocabulary_rules(given_rules(spec.options)),
    )


def count_words(
    runner: Runner,
    source: Source,
    deduplicator: Deduplicator,
    spec: TrainerSpec,
    destination: Destination,
    arguments: Options,
    *,
    by_source: bool,
    extra_rules: Rules | None = None,
    is_temporary: bool = False,
) -> StoredManifest:
    """Count an opened source into a word table.

    Args:
        by_source: Keep each source's counts apart.
        extra_rules: Rules for the table to record, besides those that split its words.
        is_temporary: The table is in a work folder, so the caller warns of what was not read.
    """
    options = arguments.only(CountArguments)
    rules = spec.pre_tokenizer.to_json() | (extra_rules or {})
    template_tokens = sorted(source.options.template.spelled(spec.all_special_tokens))
    identity = identity_of(
        options,
        **reading_identity([source]),
        **rules,
        by_source=by_source,
        template_tokens=template_tokens,
        prepared_by=spec.preparation and spec.parent_hash,
        deduplicate=deduplicator.deduplicate,
        deduplicated_with=deduplicator.deduplicate and reading_identity(deduplicator.sources),
    )
    version = VERSION if by_source else 1  # which older releases can read
    pre_tokenizer = PreTokenizer.from_json(rules)
    with OutputFolder(destination, FORMAT, version, identity, source.inputs) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        pre_tokenizer.warn_if_slow()
        corpus = deduplicator.corpus(source, folder)
        task = CountTask(
            source.options,
            pre_tokenizer,
            options.partitions or default_partitions(corpus.expanded_bytes),
            options.table_bytes,
            folder.work,
            by_source,
            template_tokens,
            spec.preparation,
        )
        manifest, files = write_table(
            runner, corpus, source.options, task, folder, rules, options.step_bytes
        )
        stored = folder.finish(manifest, files)

    totals, ending = manifest.totals, "." if is_temporary else f": {folder.target}"
    if not is_temporary:
        warn_of_reading(manifest.input, folder.target)
    if totals.normalized_texts:
        log.info(Message("Texts that {normalize} changed: {:,}.", totals.normalized_texts))
    log.info(
        f"Counted {totals.words:,} words, {totals.distinct_words:,} distinct, in "
        f"{manifest.input.documents:,} documents ({size_text(totals.text_bytes)}) "
        f"in {time.monotonic() - started:.1f} s{ending}"
    )
    return stored
