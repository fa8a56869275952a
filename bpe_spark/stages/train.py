"""The train stage: word tables, or documents to be counted first, to a tokenizer's files."""

import shutil
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bpe_spark.arrays import Texts
from bpe_spark.corpus.accounting import REJECTS_NAME, add_readings, warn_of_reading
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.parallel import read_parallel
from bpe_spark.corpus.source import Source
from bpe_spark.errors import as_flag
from bpe_spark.progress import log
from bpe_spark.spark.runner import Runner
from bpe_spark.stages.arguments import RunArguments, TrainArguments
from bpe_spark.stages.count import count_words
from bpe_spark.stages.fitting import Fitting
from bpe_spark.stages.learning import learn_from, weights_of_parts
from bpe_spark.stages.opening import open_destination, open_source, open_tokenizer
from bpe_spark.stages.rereading import reading_difference
from bpe_spark.stages.weighing import chosen_tables, in_order
from bpe_spark.storage import Location
from bpe_spark.storage.destination import RUN, Destination, read_run
from bpe_spark.storage.inputs import Inputs
from bpe_spark.storage.manifest import (
    MANIFEST_NAME,
    FileRecord,
    Manifest,
    create_recorded,
    read_manifest,
)
from bpe_spark.storage.output import OutputFolder
from bpe_spark.text.patterns import FAMILIES, PATTERNS
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.text.regex.dialects import PYTHON
from bpe_spark.tokenizer.files.hugging_face.settings import Settings
from bpe_spark.tokenizer.files.registry import left_out, tokenizer_files
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.tokenizer.options import RuleFillers
from bpe_spark.training.folder import (
    FORMAT,
    VERSION,
    forget_checkpoints,
    load_checkpoint,
    load_plain,
    save_plain,
)
from bpe_spark.training.loop import Learned
from bpe_spark.training.merges.superwords import plain_spec, superword_spec
from bpe_spark.training.options import TrainOptions
from bpe_spark.training.parents import parent_model, without_ids
from bpe_spark.training.slicing import Slicer, SliceRows
from bpe_spark.training.spec import TrainerSpec
from bpe_spark.training.summary import summarize_training
from bpe_spark.training.weights import weigh_sources
from bpe_spark.words.batch import WordBatch
from bpe_spark.words.options import CountOptions
from bpe_spark.words.table import WordTable, open_table

_SUPERWORDS = "superwords"


@dataclass(frozen=True)
class Counting:
    """The documents, for training that counts them itself, into its work folder."""

    sources: Sequence[Source]
    options: CountOptions

    def tables(
        self, runner: Runner, spec: TrainerSpec, destination: Destination, folder: Location
    ) -> tuple[list[WordTable], dict[str, Any]]:
        """A table for each source, at `folder` and a number, and the record of what was read."""
        by_source, tables, readings = spec.sources is not None, [], []
        for index, source in enumerate(self.sources):
            place = folder.parent / f"{folder.name}-{index}"
            words = replace(destination, location=place, overwrite=True, defers_swap=False)
            before = (place / MANIFEST_NAME).exists() and read_manifest(place)["totals"]
            counted = count_words(runner, source, spec, words, self.options, by_source, warn=False)
            if before and before != counted["totals"]:  # another release read other words
                forget_checkpoints(folder.parent)
            readings.append(counted["input"])
            tables.append(open_table(place))
        return tables, add_readings(readings)

    @property
    def identity(self) -> dict[str, Any]:
        fingerprints = " ".join(source.identity["input"] for source in self.sources)
        return self.sources[0].identity | {"input": fingerprints}

    @property
    def inputs(self) -> Inputs:
        return sum((source.inputs for source in self.sources), Inputs())


def train_stage(runner: Runner, arguments: TrainArguments) -> Manifest:
    tables = [open_table(arguments.location(path)) for path in arguments.words]
    options, choice = in_order(arguments, tables)
    spec = replace(spec_of(options, arguments, [arguments.folder], tables), sources=choice)
    destination = open_destination(runner, arguments)
    if tables:
        names = [str(table.location) for table in tables]
        return train_on_tables(runner, tables, names, spec, destination)

    spec = in_checkpoints_dialect(spec, destination)
    sources = weighable_sources(runner, arguments, spec)
    names = [str(path) for source in sources for path in source.paths] or ["DataFrame"]
    return train_on_tables(runner, [], names, spec, destination, Counting(sources, arguments))


def spec_of(
    options: TrainOptions,
    arguments: TrainArguments | RunArguments,
    outputs: list[Location],
    tables: Sequence[WordTable] = (),
) -> TrainerSpec:
    if options.parent is None:
        spec = TrainerSpec.agreed(options, None, tables)
        texts = read_parallel(list(map(arguments.location, options.parity_texts)), arguments)
        return replace(spec, parallel=tuple(_words_of(own, spec.pre_tokenizer) for own in texts))
    given = RuleFillers(pattern=options.pattern, normalize=options.normalize or ())
    parent = open_tokenizer(options.parent, given, arguments, *outputs)
    model = parent_model(parent, options.parent, options.special_tokens or ())
    if options.special_tokens:
        options = replace(options, special_tokens=without_ids(options.special_tokens))
    spec = TrainerSpec.agreed(options, model, tables)
    return replace(spec, settings=Settings.of(parent.origin, parent.leading_tokens))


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
    from bpe_spark.words.counter import WordCounter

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
    reading = arguments.only(ReadOptions, is_partial=len(inputs) > 1)
    if reading.is_partial and (reading.include or reading.exclude):  # each must match in some input
        Source(list(map(arguments.location, given)), arguments.only(ReadOptions))
    return [open_source(runner, each, arguments, reading, spec.has_seams) for each in inputs]


def train_on_tables(
    runner: Runner,
    tables: Sequence[WordTable],
    names: Sequence[str],
    spec: TrainerSpec,
    destination: Destination,
    counting: Counting | None = None,
) -> Manifest:
    """`counting` is needed if there are no tables yet, and for superwords."""
    identity = {"word_table": [table.fingerprint for table in tables]} if tables else {}
    identity |= (counting.identity if counting else {}) | spec.identity
    inputs = counting.inputs if counting else Inputs([table.location for table in tables])
    sources = counting.sources if counting else ()
    compare = partial(reading_difference, runner, sources, spec.pre_tokenizer.find_seam)
    with OutputFolder(
        destination, FORMAT, VERSION, identity, inputs, compare=compare, resumes_any_release=True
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
        body = _record_of(learned, last) | {"weights": weighed, "input": reading}
        if fitting:
            words = Slicer(weights_of_parts(last_tables, weighed), 1)
            body["parent"] = fitting.record(learned.models, words)
        files = fitting.files(learned.models) if fitting else map(tokenizer_files, learned.models)
        manifest = folder.finish(body, _write(folder, files, options, reading, tables))
    if reading:
        warn_of_reading(reading, folder.target)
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


def _write(
    folder: OutputFolder,
    files: Iterable[dict[str, bytes]],
    options: TrainOptions,
    reading: dict[str, Any] | None,
    tables: Sequence[WordTable],
) -> list[FileRecord]:
    """`files` are each size's. `reading` is the record of the documents, if they were counted."""
    *smaller, largest = files
    records = folder.write(largest)
    for size, own in zip(options.vocab_size, smaller, strict=False):
        records += folder.write(own, f"vocab-{size}/")
    if reading and reading["rejected"]:
        records.append(_keep_rejects(folder, tables))
    return records


def _text_bytes(runner: Runner, table: WordTable) -> int:
    if table.text_bytes is not None:
        return table.text_bytes
    slices = Slicer(Counter(table.parts), 1).deal(runner.slots)
    return sum(runner.map("Weighing the tables", SliceRows.text_bytes, slices))


def _keep_rejects(folder: OutputFolder, tables: Sequence[WordTable]) -> FileRecord:
    folder.announce([REJECTS_NAME])
    with create_recorded(folder.location, REJECTS_NAME) as kept:
        for table in tables:
            if (table.location / REJECTS_NAME).exists():
                with (table.location / REJECTS_NAME).open() as listed:
                    shutil.copyfileobj(listed, kept)
    return kept.record
