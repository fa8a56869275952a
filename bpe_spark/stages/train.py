"""The train stage: word tables, or documents to be counted first, to a tokenizer's files."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from bpe_spark.corpus.accounting import REJECTS_NAME, add_readings, warn_of_reading
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import Progress, log
from bpe_spark.spark.classic import Cluster
from bpe_spark.spark.frames import Source
from bpe_spark.spark.job_exchange import JobExchange
from bpe_spark.spark.resident_exchange import ResidentExchange
from bpe_spark.stages.count import count_words
from bpe_spark.stages.train_words import count_characters, shares_of, weigh_tables
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord, Manifest, create_recorded, write_recorded
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.files.registry import left_out, tokenizer_files
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.training.checkpoint import load_checkpoint, save_checkpoint
from bpe_spark.training.folder import CHECKPOINT_NAME, FORMAT, VERSION
from bpe_spark.training.learner import Learner
from bpe_spark.training.messages import Exchange, SliceBuilder
from bpe_spark.training.options import TrainOptions
from bpe_spark.training.slicing import Slicer
from bpe_spark.training.spec import TrainerSpec
from bpe_spark.training.summary import summarize_training
from bpe_spark.words.options import CountOptions
from bpe_spark.words.table import WordTable, open_table

# The driver sums every slice's answer, so by default a small table is not spread thin.
_LEAST_SLICE_BYTES = 8 << 20
# The word tables, and the record of what was read if they were counted just now.
_WordSupply = Callable[[OutputFolder], tuple[Sequence[WordTable], dict[str, Any] | None]]


def train_from_tables(
    cluster: Cluster,
    tables: Sequence[WordTable],
    spec: TrainerSpec,
    output: Location,
    *,
    names: Sequence[str],
    overwrite: bool = False,
) -> Manifest:
    identity = {"word_table": [table.fingerprint for table in tables]} | spec.identity
    inputs = [table.location for table in tables]
    folder = OutputFolder(output, FORMAT, VERSION, identity, inputs=inputs, overwrite=overwrite)
    return _train(cluster, folder, lambda _: (tables, None), names, spec)


def train_from_documents(
    cluster: Cluster,
    sources: Sequence[Source],
    spec: TrainerSpec,
    output: Location,
    count_options: CountOptions,
    *,
    overwrite: bool = False,
) -> Manifest:
    """Each source gets a table of its own, so that it can have a weight."""

    def count(folder: OutputFolder) -> tuple[list[WordTable], dict[str, Any]]:
        places = [folder.work / f"words-{index}" for index in range(len(sources))]
        readings = [
            count_words(
                cluster,
                source,
                spec.pre_tokenizer,
                place,
                count_options,
                overwrite=True,
                warn=False,
            )["input"]
            for source, place in zip(sources, places, strict=True)
        ]
        return list(map(open_table, places)), add_readings(readings)

    fingerprints = " ".join(source.identity["input"] for source in sources)
    identity = sources[0].identity | {"input": fingerprints} | spec.identity
    inputs = [path for source in sources for path in source.paths]
    folder = OutputFolder(output, FORMAT, VERSION, identity, inputs=inputs, overwrite=overwrite)
    return _train(cluster, folder, count, list(map(str, inputs)) or ["DataFrame"], spec)


def _train(
    cluster: Cluster,
    folder: OutputFolder,
    supply: _WordSupply,
    names: Sequence[str],
    spec: TrainerSpec,
) -> Manifest:
    options = spec.options
    with folder:
        if folder.finished:
            return folder.finished
        checkpoint = load_checkpoint(folder.work / CHECKPOINT_NAME)
        tables, reading = supply(folder)
        started = time.monotonic()
        weighed = weigh_tables(cluster, tables, names, spec)
        shares = shares_of(cluster, tables, weighed, folder.work, spec)
        learner = _learn(cluster, shares, folder, spec, checkpoint)
        model = learner.model(options.largest_size)
        records = _write_tokenizer(folder, "", model)
        for size in options.sizes[:-1]:
            records += _write_tokenizer(folder, f"vocab-{size}/", learner.model(size))
        if reading and reading["rejected"]:
            records.append(_keep_rejects(folder, tables))
        body = {
            "model": options.model,
            "vocab_size": model.vocab_size,
            "merges": len(model.merges),
            "pairs_ran_out": model.vocab_size < (options.largest_size or 0),
            "left_out": left_out(model),
            "totals": learner.totals(),
            "count_unit": spec.count_unit,
            "weights": weighed,
            "input": reading,
        }
        manifest = folder.finish(body, records)
    if reading:
        warn_of_reading(reading, folder.location)
    summarize_training(manifest, model, spec, folder.location, time.monotonic() - started)
    return manifest


def _learn(
    cluster: Cluster,
    shares: Slicer,
    folder: OutputFolder,
    spec: TrainerSpec,
    checkpoint: dict[str, Any] | None,
) -> Learner:
    from bpe_spark.training.learners import NO_WORDS, learner_for

    options = spec.options
    slices = options.workers or min(cluster.slots, shares.nbytes // _LEAST_SLICE_BYTES + 1)
    learner = learner_for(spec, partial(count_characters, cluster, shares.deal(slices)))
    with (
        _exchange(cluster, shares, learner.build_slice, slices, options) as exchange,
        Progress("train", learner.unit) as progress,
    ):
        saved_at = time.monotonic()
        for done, total in learner.rounds(exchange, checkpoint):
            progress.update(done, total)
            if time.monotonic() - saved_at >= options.checkpoint_seconds:
                folder.check_lock()
                save_checkpoint(folder.work / CHECKPOINT_NAME, learner.checkpoint())
                saved_at = time.monotonic()
    if not learner.totals()["words"]:
        raise BpeSparkError(NO_WORDS)
    return learner


@contextmanager
def _exchange(
    cluster: Cluster, shares: Slicer, build: SliceBuilder, slices: int, options: TrainOptions
) -> Iterator[Exchange]:
    exchange: JobExchange | ResidentExchange
    if options.exchange == "jobs":
        exchange = JobExchange(cluster, shares, build, slices)
    else:
        if cluster.is_local and slices > cluster.slots:
            slices = cluster.slots
            log.warning(f"There are slots for {slices} of {options.workers} workers. Going on.")
        exchange = ResidentExchange(cluster, shares, build, slices, options)
    finished = False
    try:
        yield exchange
        finished = True
    finally:
        exchange.close(finished)


def _write_tokenizer(folder: OutputFolder, prefix: str, model: Model) -> list[FileRecord]:
    files = {prefix + name: data for name, data in tokenizer_files(model).items()}
    folder.announce(files)
    return [write_recorded(folder.location, name, data) for name, data in files.items()]


def _keep_rejects(folder: OutputFolder, tables: Sequence[WordTable]) -> FileRecord:
    folder.announce([REJECTS_NAME])
    with create_recorded(folder.location, REJECTS_NAME) as kept:
        for table in tables:
            if (table.location / REJECTS_NAME).exists():
                with (table.location / REJECTS_NAME).open() as listed:
                    shutil.copyfileobj(listed, kept)
    return kept.record
