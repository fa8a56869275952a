"""The train stage: word tables, or documents to be counted first, to a tokenizer's files."""

import shutil
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bpe_spark.corpus.accounting import REJECTS_NAME, add_readings, warn_of_reading
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.source import Source
from bpe_spark.errors import BpeSparkError, Message, as_flag
from bpe_spark.progress import log
from bpe_spark.spark.exchanges.jobs import JobExchange
from bpe_spark.spark.exchanges.peers import learn_in_tasks
from bpe_spark.spark.exchanges.resident import ResidentExchange
from bpe_spark.spark.runner import Runner
from bpe_spark.stages.arguments import RunArguments, TrainArguments
from bpe_spark.stages.count import count_words
from bpe_spark.stages.first_release import spec_as_begun
from bpe_spark.stages.opening import open_destination, open_source, open_tokenizer
from bpe_spark.storage import Location
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.inputs import Inputs
from bpe_spark.storage.manifest import FileRecord, Manifest, create_recorded
from bpe_spark.storage.options import StoreOptions
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.files.hugging_face.settings import Settings
from bpe_spark.tokenizer.files.registry import left_out, tokenizer_files
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.options import RuleFillers
from bpe_spark.training.folder import FORMAT, VERSION, load_checkpoint
from bpe_spark.training.loop import Learned, learn
from bpe_spark.training.merges.extension import PARENT_IDS_FILE, extensible
from bpe_spark.training.options import TrainOptions
from bpe_spark.training.sizing import count_slices
from bpe_spark.training.slicing import Slicer, SliceRows
from bpe_spark.training.spec import TrainerSpec
from bpe_spark.training.summary import summarize_training
from bpe_spark.training.weights import weigh_sources
from bpe_spark.words.table import WordTable, open_table
from bpe_spark.words.tasks import deal_words, write_part

_COMBINED_PARTITION_BYTES = 128 << 20


def train_stage(runner: Runner, arguments: TrainArguments) -> Manifest:
    tables = [open_table(arguments.location(path)) for path in arguments.words]
    spec = spec_of(arguments.only(TrainOptions), arguments, [arguments.folder], tables)
    destination = open_destination(runner, arguments)
    if tables:
        names = [str(table.location) for table in tables]
        return train_on_tables(runner, tables, names, spec, destination)

    spec = spec if arguments.overwrite else spec_as_begun(spec, destination.location)
    sources = weighable_sources(runner, arguments, spec)
    fingerprints = " ".join(source.identity["input"] for source in sources)
    identity = sources[0].identity | {"input": fingerprints} | spec.identity
    inputs = sum((source.inputs for source in sources), Inputs())
    with OutputFolder(destination, FORMAT, VERSION, identity, inputs) as folder:
        if folder.finished:
            return folder.finished
        rules, readings = spec.pre_tokenizer.to_json(), []
        for index, source in enumerate(sources):
            words = replace(destination, location=folder.work / f"words-{index}", overwrite=True)
            counted = count_words(runner, source, rules, words, arguments, warn=False)
            readings.append(counted["input"])
            tables.append(open_table(words.location))
        names = [str(path) for source in sources for path in source.paths] or ["DataFrame"]
        return _train(runner, tables, names, spec, folder, add_readings(readings))


def spec_of(
    options: TrainOptions,
    store: StoreOptions,
    outputs: list[Location],
    tables: Sequence[WordTable] = (),
) -> TrainerSpec:
    if options.extend is None:
        return TrainerSpec.agreed(options, None, tables)
    given = RuleFillers(pattern=options.pattern, normalize=options.normalize or ())
    parent = open_tokenizer(options.extend, given, store, *outputs)
    spec = TrainerSpec.agreed(options, extensible(parent, options.extend), tables)
    return replace(spec, settings=Settings.of(parent.origin))


def weighable_sources(
    runner: Runner, arguments: TrainArguments | RunArguments, spec: TrainerSpec
) -> list[Source]:
    """With weights, each input is counted into a table of its own."""
    inputs = [[each] for each in arguments.input] if arguments.is_weighted else [arguments.input]
    reading = arguments.only(ReadOptions)
    return [open_source(runner, each, arguments, reading, spec.has_seams) for each in inputs]


def train_on_tables(
    runner: Runner,
    tables: Sequence[WordTable],
    names: Sequence[str],
    spec: TrainerSpec,
    destination: Destination,
) -> Manifest:
    identity = {"word_table": [table.fingerprint for table in tables]} | spec.identity
    inputs = Inputs([table.location for table in tables])
    with OutputFolder(destination, FORMAT, VERSION, identity, inputs) as folder:
        return folder.finished or _train(runner, tables, names, spec, folder)


def _train(
    runner: Runner,
    tables: Sequence[WordTable],
    names: Sequence[str],
    spec: TrainerSpec,
    folder: OutputFolder,
    reading: dict[str, Any] | None = None,
) -> Manifest:
    """`reading` is the record of the documents, if they were counted just now."""
    options, started, weighed = spec.options, time.monotonic(), None
    load_checkpoint(folder.work)  # a damaged one is refused before Spark starts
    if options.is_weighted:
        sizes = [_text_bytes(runner, table) for table in tables]
        weighed = weigh_sources(names, sizes, options.weights, options.temperature)
    slicer = _slicer_of(runner, tables, weighed, folder.work, spec)

    (*smaller, model), totals = _learn(runner, slicer, folder, spec)

    missing = left_out(model)
    records = folder.write(_files_of(model, spec))
    for size, own in zip(options.vocab_size, smaller, strict=False):
        records += folder.write(_files_of(own, spec), f"vocab-{size}/")
    if reading and reading["rejected"]:
        records.append(_keep_rejects(folder, tables))
    body = {
        "model": options.model,
        "vocab_size": model.vocab_size,
        "merges": len(model.merges),
        "pairs_ran_out": model.vocab_size < (options.largest_size or 0),
        "left_out": {name: why.render(as_flag) for name, why in missing.items()},
        "totals": totals,
        "count_unit": spec.count_unit,
        "weights": weighed,
        "input": reading,
    }
    manifest = folder.finish(body, records)
    if reading:
        warn_of_reading(reading, folder.target)
    summarize_training(manifest, model, missing, spec, folder.target, time.monotonic() - started)
    return manifest


def _files_of(model: Model, spec: TrainerSpec) -> dict[str, bytes]:
    files = tokenizer_files(model)
    if spec.extension and spec.settings and isinstance(model, BpeModel):
        files = spec.settings.applied_to(files, model.eos)
        files[PARENT_IDS_FILE] = spec.extension.parent_ids(model)
    return files


def _text_bytes(runner: Runner, table: WordTable) -> int:
    if table.text_bytes is not None:
        return table.text_bytes
    slices = Slicer(Counter(table.files), 1).deal(runner.slots)
    return sum(runner.map("weigh", SliceRows.text_bytes, slices))


def _slicer_of(
    runner: Runner,
    tables: Sequence[WordTable],
    weighed: list[dict[str, Any]] | None,
    work: Location,
    spec: TrainerSpec,
) -> Slicer:
    from bpe_spark.words.parquet import row_groups

    weights: Counter[Location] = Counter()
    for index, table in enumerate(tables):
        for file in table.files:
            weights[file] += weighed[index]["multiplier"] if weighed else 1
    least = spec.options.min_word_count
    if least > 1 and (len(tables) > 1 or tables[0].is_bare):  # rare means rare in the sum
        groups = [(group, weights[group.file]) for group in row_groups(list(weights))]
        nbytes, folder = sum(group.nbytes for group, _ in groups), work / "combined"
        count = nbytes // _COMBINED_PARTITION_BYTES + 1
        send, receive = partial(deal_words, count), partial(write_part, folder)
        parts = runner.shuffle("combine", send, groups, nbytes, receive, count)
        weights = Counter(folder / part.file["name"] for part in parts)
    return Slicer(weights, least * spec.count_unit if least > 1 else 1)


def _learn(
    runner: Runner,
    slicer: Slicer,
    folder: OutputFolder,
    spec: TrainerSpec,
) -> Learned:
    from bpe_spark.training.learners import NO_WORDS, learner_for

    def count_characters(marking: int) -> Counter[int]:
        counts = runner.map(
            "alphabet", partial(SliceRows.count_codes, marking=marking), slicer.deal(count.wanted)
        )
        return sum(counts, Counter())

    options, learned = spec.options, None
    count = count_slices(slicer.nbytes, spec, runner.slots, *runner.capacity)
    learner = learner_for(spec, count_characters)
    is_resident = options.exchange == "resident"
    if is_resident and runner.driver_address is None:
        learned, is_resident = (
            learn_in_tasks(runner, learner, slicer, count, options, folder.work),
            False,
        )
        if learned is None:
            log.warning(Message("Tasks cannot reach each other. Going on with {exchange:jobs}."))
    if learned is None:
        exchange = (
            ResidentExchange(runner, slicer, learner.build_slice, count, options)
            if is_resident
            else JobExchange(runner, slicer, learner.build_slice, count.wanted)
        )
        try:
            learned = learn(learner, exchange, options, folder.work, folder.check_lock)
        finally:
            exchange.close(learned is not None)
    if not learned.models:
        raise BpeSparkError(NO_WORDS)
    return learned


def _keep_rejects(folder: OutputFolder, tables: Sequence[WordTable]) -> FileRecord:
    folder.announce([REJECTS_NAME])
    with create_recorded(folder.location, REJECTS_NAME) as kept:
        for table in tables:
            if (table.location / REJECTS_NAME).exists():
                with (table.location / REJECTS_NAME).open() as listed:
                    shutil.copyfileobj(listed, kept)
    return kept.record
