"""The train stage: word tables, or documents to be counted first, to a tokenizer's files."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bpe_spark.arrays import Texts
from bpe_spark.chat.options import ConversationOptions
from bpe_spark.commands.arguments import RunArguments, TrainArguments
from bpe_spark.commands.chat_setup import read_setup, reading_of
from bpe_spark.commands.count import count_words
from bpe_spark.commands.inputs import open_destination, open_id_list, open_source, open_tokenizer
from bpe_spark.commands.train_weights import chosen_tables, in_order
from bpe_spark.dedup.driver import Deduplicator
from bpe_spark.errors import as_flag, named, refusal
from bpe_spark.pretokenize.patterns import FAMILIES, PATTERNS
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex.dialects import PYTHON
from bpe_spark.progress import log
from bpe_spark.readers.accounting import add_readings, warn_of_reading, without_names
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.parallel import read_parallel
from bpe_spark.readers.source import Source, reading_identity
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.destination import RUN, Destination, read_run
from bpe_spark.storage.identity import Identity, identity_of
from bpe_spark.storage.inputs import Inputs, is_path
from bpe_spark.storage.manifest import (
    MANIFEST_NAME,
    FileRecord,
    Manifest,
    read_manifest,
)
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.io.hugging_face.settings import Settings
from bpe_spark.tokenizer.io.registry import left_out, tokenizer_files
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.tokenizer.options import RuleOverrides
from bpe_spark.trainers.adapt import Fitting
from bpe_spark.trainers.bpe.superwords import plain_spec, superword_spec
from bpe_spark.trainers.driver import learn_from, weights_of_parts
from bpe_spark.trainers.folder import (
    FORMAT,
    VERSION,
    forget_checkpoints,
    load_checkpoint,
    load_plain,
    save_plain,
)
from bpe_spark.trainers.loop import Learned
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.parent import parent_model, without_ids
from bpe_spark.trainers.slicing import Slicer, SliceRows
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.trainers.summary import summarize_training
from bpe_spark.trainers.weights import weigh_sources
from bpe_spark.wordcount.batch import WordBatch
from bpe_spark.wordcount.table import WordTable, open_table

_SUPERWORDS = "superwords"


@dataclass(frozen=True)
class Counting:
    """The documents, for training that counts them itself, into its work folder."""

    deduplicator: Deduplicator
    arguments: TrainArguments | RunArguments

    def tables(
        self, runner: Runner, spec: TrainerSpec, destination: Destination, folder: Location
    ) -> tuple[list[WordTable], dict[str, Any]]:
        """A table for each source, at `folder` and a number, and the record of what was read."""
        by_source, tables, readings = spec.sources is not None, [], []
        deduplicator = replace(
            self.deduplicator, shared=self.deduplicator.shared or destination.written
        )
        for index, source in enumerate(deduplicator.sources):
            place = folder.parent / f"{folder.name}-{index}"
            words = replace(
                destination, location=place, overwrite=True, defers_commit=False, is_step=True
            )
            before = (place / MANIFEST_NAME).exists() and read_manifest(place)["totals"]
            counted = count_words(
                runner, source, deduplicator, spec, words, self.arguments, by_source, warn=False
            )
            if before and before != counted["totals"]:  # another release read other words
                forget_checkpoints(folder.parent)
            readings.append(counted["input"])
            tables.append(open_table(place))
        return tables, add_readings(readings)

    @property
    def identity(self) -> Identity:
        reading = self.arguments.only(ReadOptions)
        settled = reading_identity(self.deduplicator.sources)
        identity = identity_of(reading, **settled, deduplicate=self.deduplicator.deduplicate)
        return identity | identity_of(self.arguments.only(ConversationOptions))

    @property
    def inputs(self) -> Inputs:
        return sum((source.inputs for source in self.deduplicator.sources), Inputs())


def train_command(runner: Runner, arguments: TrainArguments) -> Manifest:
    tables = [open_table(arguments.location(path)) for path in arguments.words]
    options, choice = in_order(arguments, tables)
    spec = replace(spec_of(options, arguments, [arguments.folder], tables), sources=choice)
    destination = open_destination(runner, arguments)
    if tables:
        _require_counted_alike(tables, arguments)
        names = [str(table.location) for table in tables]
        return train_on_tables(runner, tables, names, spec, destination)

    spec = in_checkpoints_dialect(spec, destination)
    sources = weighable_sources(runner, arguments, spec)
    names = [str(path) for source in sources for path in source.paths] or ["DataFrame"]
    counting = Counting(Deduplicator(runner, sources), arguments)
    return train_on_tables(runner, [], names, spec, destination, counting)


def _require_counted_alike(tables: Sequence[WordTable], arguments: TrainArguments) -> None:
    """A word table has no documents to filter, so it must have been counted with the filter."""
    id_list = open_id_list(arguments, arguments)
    filters = {"where": arguments.where, "exclude_ids": id_list and id_list.fingerprint}
    for table in tables if any(filters.values()) else ():
        counted = {} if table.is_bare else read_manifest(table.location)["identity"]
        for name in (
            name for name, value in filters.items() if value not in (None, counted.get(name))
        ):
            raise refusal(
                "{} was not counted with this {}, and has no documents to leave out. "
                "Count again with it, or give {input} in place of {words}.",
                *(table.location, named(name)),
            )


def spec_of(
    options: TrainOptions,
    arguments: TrainArguments | RunArguments,
    outputs: list[Location],
    tables: Sequence[WordTable] = (),
) -> TrainerSpec:
    if options.parent is None:
        spec = TrainerSpec.agreed(options, None, tables)
        texts = read_parallel(list(map(arguments.location, options.parity_texts)), arguments)
        spec = replace(spec, parallel=tuple(_words_of(own, spec.pre_tokenizer) for own in texts))
    else:
        given = RuleOverrides(pattern=options.pattern, normalize=options.normalize or ())
        parent = open_tokenizer(options.parent, given, arguments, *outputs)
        model = parent_model(parent, options.parent, options.special_tokens or ())
        if options.special_tokens:
            options = replace(options, special_tokens=without_ids(options.special_tokens))
        spec = TrainerSpec.agreed(options, model, tables)
        spec = replace(spec, settings=Settings.of(parent.origin, parent.leading_tokens))
    tokens = {*spec.all_special_tokens, *spec.added_tokens, *spec.inherited_tokens}
    return replace(spec, setup=read_setup(options, arguments, tokens))


def in_checkpoints_dialect(spec: TrainerSpec, destination: Destination) -> TrainerSpec:
    """A checkpoint whose run names no dialect was learned on the words of a Python regex."""
    rules, folder = spec.pre_tokenizer, destination.location
    if spec.options.pattern in (None, *PATTERNS, *FAMILIES) or spec.parent or destination.overwrite:
        return spec
    begun = (folder.is_folder() and (folder / RUN).exists() and read_run(folder)["identity"]) or {}
    if begun.get("pattern") != spec.options.pattern or "dialect" in begun:
        return spec
    python = PreTokenizer(begun["pattern"], rules.normalize, rules.digits, PYTHON)
    return replace(spec, pre_tokenizer=python)


def _words_of(texts: Texts, rules: PreTokenizer) -> WordBatch:
    from bpe_spark.wordcount.counter import WordCounter

    counter, (texts, _) = WordCounter(), rules.normalized(texts)
    for bounds in rules.chunks(texts):
        counter.add(texts.data, bounds)
    return counter.sorted_batch()


def weighable_sources(
    runner: Runner, arguments: TrainArguments | RunArguments, spec: TrainerSpec
) -> list[Source]:
    """With weights or parity, each input is counted into a table of its own."""
    given = arguments.input
    inputs = [[each] for each in given] if spec.keeps_inputs_apart else [given]
    reading = reading_of(arguments)
    if inputs[1:] and reading.filters:  # each must match in some input
        Source(list(map(arguments.location, given)), reading)
        reading = replace(reading, trusted_patterns=reading.filters)
    return [open_source(runner, each, arguments, reading, spec.has_split_points) for each in inputs]


def train_on_tables(
    runner: Runner,
    tables: Sequence[WordTable],
    names: Sequence[str],
    spec: TrainerSpec,
    destination: Destination,
    counting: Counting | None = None,
) -> Manifest:
    """`counting` is needed if there are no tables yet, and for superwords."""
    identity = identity_of(spec.options, **spec.settled, words=[t.fingerprint for t in tables])
    identity |= counting.identity if counting else {}
    inputs = counting.inputs if counting else Inputs([table.location for table in tables])
    with OutputFolder(
        *(destination, FORMAT, VERSION, identity, inputs),
        # `Counting` compares the words that another reader gives.
        checkpoint_despite=("reader", "tokenizer_config", "bos", "pad"),
        private=(*ReadOptions.declared, *ConversationOptions.declared, "sources"),
    ) as folder:
        if folder.finished:
            return folder.finished
        options, work, reading, weighed = spec.options, folder.work, None, None
        load_checkpoint(work)  # a damaged one is refused before Spark starts
        fitting = Fitting(runner, spec) if spec.parent else None
        if counting and not tables:
            tables, reading = counting.tables(runner, spec, destination, work / "words")
        started = time.monotonic()
        last, (last_tables, names) = spec, chosen_tables(tables, names, spec.sources)
        if options.is_weighted:
            sizes = [_text_bytes(runner, table) for table in last_tables]
            weighed = weigh_sources(names, sizes, options.weights, options.temperature)
        if fitting:
            fitting.weigh_parent(Slicer(weights_of_parts(last_tables, weighed), 1))
        if counting and options.superwords_from:
            last = superword_spec(spec, _plain_model(runner, last_tables, weighed, spec, folder))
            work /= _SUPERWORDS
            phrases, _ = counting.tables(runner, last, destination, work)
            last_tables, _ = chosen_tables(phrases, names, spec.sources)
        learn = partial(
            learn_from, runner, last_tables, weighed, work=work, check_lock=folder.check_lock
        )
        if fitting and options.shrink is not None:
            learned, last = fitting.shrunk(learn)
        else:
            learned = learn(spec=last)
        body = _record_of(learned, last) | _record_of_corpus(weighed, reading)
        if fitting:
            words = Slicer(weights_of_parts(last_tables, weighed), 1)
            body["parent"] = fitting.record(learned.models, words)
            if last.options.extend is not None and not options.superwords_from:
                body["parent"]["words_cut_at_marks"] = fitting.share_cut_at_marks(words)
        files = fitting.files(learned.models) if fitting else map(tokenizer_files, learned.models)
        ids = (model.special_tokens for model in learned.models)
        files = map(spec.setup.applied_to, files, ids)
        manifest = folder.finish(body, _write(folder, files, options))
    if reading:
        warn_of_reading(reading, None)
    summarize_training(
        manifest, learned.models[-1], last, folder.target, time.monotonic() - started
    )
    return manifest


def _plain_model(
    runner: Runner,
    tables: Sequence[WordTable],
    weighed: list[dict[str, Any]] | None,
    spec: TrainerSpec,
    folder: OutputFolder,
) -> BpeModel:
    """The first stage of superwords, which is kept for a rerun."""
    first, model = plain_spec(spec), load_plain(folder.work)
    if first and not model:
        (model,), _ = learn_from(runner, tables, weighed, first, folder.work, folder.check_lock)
        folder.check_lock()
        save_plain(folder.work, model)
    model = model or spec.parent
    assert isinstance(model, BpeModel)
    log.info(f"Going on from {model.vocab_size:,} tokens, with superwords.")
    return model


def _record_of(learned: Learned, spec: TrainerSpec) -> dict[str, Any]:
    model = learned.models[-1]
    return {
        "model": model.kind,
        "vocab_size": model.vocab_size,
        "merges": len(model.merges),
        "pairs_ran_out": model.vocab_size < (spec.options.largest_size or 0),
        "left_out": {name: why.render(as_flag) for name, why in left_out(model).items()},
        "totals": learned.totals,
        "count_unit": spec.count_unit,
    }


def _record_of_corpus(
    weighed: list[dict[str, Any]] | None, reading: dict[str, Any] | None
) -> dict[str, Any]:
    """Describe the corpus with no path in it, since people upload a tokenizer's folder."""
    weights = weighed and [
        source | ({"source": f"source {number}"} if is_path(source["source"]) else {})
        for number, source in enumerate(weighed, start=1)
    ]
    return {"weights": weights, "input": reading and without_names(reading)}


def _write(
    folder: OutputFolder, files: Iterable[dict[str, bytes]], options: TrainOptions
) -> list[FileRecord]:
    """`files` are each size's."""
    *smaller, largest = files
    records = folder.write(largest)
    for size, own in zip(options.vocab_size, smaller, strict=False):
        records += folder.write(own, f"vocab-{size}/")
    return records


def _text_bytes(runner: Runner, table: WordTable) -> int:
    if table.text_bytes is not None:
        return table.text_bytes
    slices = Slicer(Counter(table.parts), 1).deal(runner.slots)
    return sum(runner.map("Weighing the tables", SliceRows.text_bytes, slices))
