"""The `train` command: learn a tokenizer from word tables, or from documents.

1. Settle the options against the tables or the parent tokenizer, into a `TrainerSpec`.
2. Claim the output folder, and count the documents into it if there are no tables.
3. Learn the models (`trainers/training.py`).
4. Export them, and write the manifest.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bpe_spark.chat.options import ConversationOptions
from bpe_spark.commands.arguments import RunArguments, TrainArguments, read_options
from bpe_spark.commands.count import count_words
from bpe_spark.commands.inputs import open_blocklist, open_destination, open_source, open_tokenizer
from bpe_spark.dedup.driver import Deduplicator
from bpe_spark.errors import named, refusal
from bpe_spark.readers.accounting import add_readings, warn_of_reading
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.parallel import read_parallel
from bpe_spark.readers.source import Source, reading_identity
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.hub import Commits
from bpe_spark.storage.identity import Identity, identity_of
from bpe_spark.storage.inputs import Inputs
from bpe_spark.storage.manifest import MANIFEST_NAME, StoredManifest
from bpe_spark.storage.migrations import recorded_option
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.chat_templates import read_setup
from bpe_spark.tokenizer.io.hugging_face.settings import Settings
from bpe_spark.tokenizer.options import RuleOverrides
from bpe_spark.trainers.folder import FORMAT, VERSION, forget_checkpoints
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.parent import parent_model, without_ids
from bpe_spark.trainers.source_choice import choose_sources
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.trainers.summary import summarize_training
from bpe_spark.trainers.training import Training, describe_training, with_checkpoints_dialect
from bpe_spark.wordcount.driver import count_texts
from bpe_spark.wordcount.table import WordTable, WordTableManifest, open_table

# A checkpoint fits whatever these are. `CorpusCounter` notices if another reader gives other words.
_CHECKPOINT_IGNORES = ("reader", "tokenizer_config", "bos", "pad")
# People upload a tokenizer's folder, so its manifest has only fingerprints of these.
_PRIVATE_OPTIONS = (*ReadOptions.declared, *ConversationOptions.declared, "sources")


def train_command(runner: Runner, arguments: TrainArguments) -> StoredManifest:
    tables = [open_table(arguments.location(path)) for path in arguments.words]
    options, choice = choose_sources(arguments, arguments.source_field, tables)
    spec = replace(spec_of(options, arguments, [arguments.folder], tables), sources=choice)
    destination = open_destination(runner, arguments)
    if tables:
        _require_same_filters(tables, arguments)
        names = [str(table.location) for table in tables]
        return train_on_tables(runner, tables, names, spec, destination)

    spec = with_checkpoints_dialect(spec, destination)
    sources = weighable_sources(runner, arguments, spec)
    names = [str(path) for source in sources for path in source.paths] or ["DataFrame"]
    counter = CorpusCounter(Deduplicator(runner, sources), arguments, destination)
    return train_on_tables(runner, [], names, spec, destination, counter)


def spec_of(
    options: TrainOptions,
    arguments: TrainArguments | RunArguments,
    outputs: list[Location],
    tables: Sequence[WordTable] = (),
) -> TrainerSpec:
    """Load the files that the options name: a parent tokenizer, parallel texts, a chat template."""
    if options.parent is None:
        spec = TrainerSpec.agreed(options, None, tables)
        languages = read_parallel(list(map(arguments.location, options.parity_texts)), arguments)
        words = tuple(count_texts(texts, spec.pre_tokenizer) for texts in languages)
        spec = replace(spec, parallel=words)
    else:
        overrides = RuleOverrides(pattern=options.pattern, normalize=options.normalize or ())
        parent = open_tokenizer(options.parent, overrides, arguments, outputs)
        model = parent_model(parent, options.parent, options.special_tokens or ())
        if options.special_tokens:
            options = replace(options, special_tokens=without_ids(options.special_tokens))
        spec = TrainerSpec.agreed(options, model, tables)
        spec = replace(spec, settings=Settings.of(parent.origin, parent.leading_tokens))
    tokens = {*spec.all_special_tokens, *spec.added_tokens, *spec.inherited_tokens}
    return replace(spec, setup=read_setup(options, arguments, tokens))


def weighable_sources(
    runner: Runner, arguments: TrainArguments | RunArguments, spec: TrainerSpec
) -> list[Source]:
    """Open the inputs as one source or, with weights or parity, as a source for each."""
    inputs, reading = arguments.input, read_options(arguments)
    groups = [[path] for path in inputs] if spec.keeps_inputs_apart else [inputs]
    if len(groups) > 1 and reading.filters:
        # A pattern need match in only one input, so check the patterns against all inputs at once.
        Source(list(map(arguments.location, inputs)), reading)
        reading = replace(reading, trusted_patterns=reading.filters)
    commits: Commits = {}
    return [
        open_source(runner, group, arguments, reading, spec.has_split_points, commits)
        for group in groups
    ]


def train_on_tables(
    runner: Runner,
    tables: Sequence[WordTable],
    names: Sequence[str],
    spec: TrainerSpec,
    destination: Destination,
    counter: "CorpusCounter | None" = None,
) -> StoredManifest:
    """Train into the destination. `counter` is needed with no tables, and for superwords."""
    fingerprints = [table.fingerprint for table in tables]
    identity = identity_of(spec.options, **spec.settled, words=fingerprints)
    if counter:
        identity |= counter.identity
    inputs = counter.inputs if counter else Inputs([table.location for table in tables])
    with OutputFolder(
        destination,
        FORMAT,
        VERSION,
        identity,
        inputs,
        checkpoint_despite=_CHECKPOINT_IGNORES,
        private=_PRIVATE_OPTIONS,
    ) as folder:
        if folder.finished:
            return folder.finished
        training, reading = Training(runner, spec, folder), None
        if counter and not tables:
            tables = counter.count(spec, folder.work / "words")
            reading = add_readings(
                [WordTableManifest.read(table.location).input for table in tables]
            )
        started = time.monotonic()
        trained = training.learn(tables, names, counter.count if counter else None)
        manifest = describe_training(trained, reading)
        stored = folder.finish(manifest, training.write_files(trained))
    if reading:
        warn_of_reading(reading, None)
    model, seconds = trained.learned.models[-1], time.monotonic() - started
    summarize_training(manifest, model, trained.spec, folder.target, seconds)
    return stored


@dataclass(frozen=True)
class CorpusCounter:
    """Counts the documents into temporary word tables, inside the tokenizer's work folder."""

    deduplicator: Deduplicator  # it has the sources
    arguments: TrainArguments | RunArguments
    destination: Destination  # the tokenizer's

    @property
    def identity(self) -> Identity:
        """The part of the tokenizer's identity that says which documents are read, and how."""
        reading = self.arguments.only(ReadOptions)
        settled = reading_identity(self.deduplicator.sources)
        identity = identity_of(reading, **settled, deduplicate=self.deduplicator.deduplicate)
        return identity | identity_of(self.arguments.only(ConversationOptions))

    @property
    def inputs(self) -> Inputs:
        return sum((source.inputs for source in self.deduplicator.sources), Inputs())

    def count(self, spec: TrainerSpec, prefix: Location) -> list[WordTable]:
        """Count each source into a table, at `prefix` with the source's number added."""
        hashes_folder = self.deduplicator.shared or self.destination.written
        deduplicator, tables = replace(self.deduplicator, shared=hashes_folder), []
        for number, source in enumerate(deduplicator.sources):
            location = prefix.parent / f"{prefix.name}-{number}"
            destination = replace(
                self.destination,
                location=location,
                overwrite=True,
                defers_commit=False,
                is_step=True,
            )
            was_counted = (location / MANIFEST_NAME).exists()
            old_totals = WordTableManifest.read(location).totals if was_counted else None
            count_words(
                deduplicator.runner,
                source,
                deduplicator,
                spec,
                destination,
                self.arguments,
                by_source=spec.sources is not None,
                is_temporary=True,
            )
            if was_counted and old_totals != WordTableManifest.read(location).totals:
                forget_checkpoints(prefix.parent)  # an older release read other words
            tables.append(open_table(location))
        return tables


def _require_same_filters(tables: Sequence[WordTable], arguments: TrainArguments) -> None:
    """Refuse a filter that a table was not counted with, since it has no documents to filter."""
    blocklist = open_blocklist(arguments, arguments)
    filters = {"where": arguments.where, "exclude_ids": blocklist and blocklist.fingerprint}
    if not any(filters.values()):
        return
    for table in tables:
        identity = {} if table.is_bare else WordTableManifest.read(table.location).identity
        for name, value in filters.items():
            if value is not None and value != recorded_option(identity, name):
                raise refusal(
                    "{} was not counted with this {}, and has no documents to leave out. "
                    "Count again with it, or give {input} in place of {words}.",
                    table.location,
                    named(name),
                )
