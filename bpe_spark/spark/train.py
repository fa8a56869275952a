"""The train stage: word tables, or documents to be counted first, to a tokenizer's files."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.outputs.folder import OutputFolder
from bpe_spark.outputs.manifest import FileRecord, Manifest, create_recorded, write_recorded
from bpe_spark.progress import Progress, log
from bpe_spark.spark.cluster import Cluster
from bpe_spark.spark.count import count_words
from bpe_spark.spark.job_exchange import JobExchange
from bpe_spark.spark.reading import REJECTS_NAME, add_readings, warn_of_reading
from bpe_spark.spark.resident_exchange import ResidentExchange
from bpe_spark.spark.source import Source
from bpe_spark.spark.train_words import count_characters, shares_of, weigh_tables
from bpe_spark.storage import Location
from bpe_spark.tokenizer.exports import left_out, tokenizer_files
from bpe_spark.tokenizer.subword_model import Model
from bpe_spark.training.checkpoint import load_checkpoint, save_checkpoint
from bpe_spark.training.folder import CHECKPOINT_NAME, FORMAT, VERSION
from bpe_spark.training.learner import Learner
from bpe_spark.training.messages import Exchange, SliceBuilder
from bpe_spark.training.options import TrainOptions
from bpe_spark.training.recipe import Recipe
from bpe_spark.training.share import Shares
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
    recipe: Recipe,
    output: Location,
    *,
    names: Sequence[str],
    overwrite: bool = False,
) -> Manifest:
    identity = {"word_table": [table.fingerprint for table in tables]} | recipe.identity
    inputs = [table.location for table in tables]
    folder = OutputFolder(output, FORMAT, VERSION, identity, inputs=inputs, overwrite=overwrite)
    return _train(cluster, folder, lambda _: (tables, None), names, recipe)


def train_from_documents(
    cluster: Cluster,
    sources: Sequence[Source],
    recipe: Recipe,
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
                recipe.pre_tokenizer,
                place,
                count_options,
                overwrite=True,
                warn=False,
            )["input"]
            for source, place in zip(sources, places, strict=True)
        ]
        return list(map(open_table, places)), add_readings(readings)

    fingerprints = " ".join(source.identity["input"] for source in sources)
    identity = sources[0].identity | {"input": fingerprints} | recipe.identity
    inputs = [path for source in sources for path in source.paths]
    folder = OutputFolder(output, FORMAT, VERSION, identity, inputs=inputs, overwrite=overwrite)
    return _train(cluster, folder, count, list(map(str, inputs)) or ["DataFrame"], recipe)


def _train(
    cluster: Cluster,
    folder: OutputFolder,
    supply: _WordSupply,
    names: Sequence[str],
    recipe: Recipe,
) -> Manifest:
    options = recipe.options
    with folder:
        if folder.finished:
            return folder.finished
        checkpoint = load_checkpoint(folder.work / CHECKPOINT_NAME)
        tables, reading = supply(folder)
        started = time.monotonic()
        weighed = weigh_tables(cluster, tables, names, recipe)
        shares = shares_of(cluster, tables, weighed, folder.work, recipe)
        learner = _learn(cluster, shares, folder, recipe, checkpoint)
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
            "count_unit": recipe.count_unit,
            "weights": weighed,
            "input": reading,
        }
        manifest = folder.finish(body, records)
    if reading:
        warn_of_reading(reading, folder.location)
    summarize_training(manifest, model, recipe, folder.location, time.monotonic() - started)
    return manifest


def _learn(
    cluster: Cluster,
    shares: Shares,
    folder: OutputFolder,
    recipe: Recipe,
    checkpoint: dict[str, Any] | None,
) -> Learner:
    from bpe_spark.training.learners import NO_WORDS, learner_for

    options = recipe.options
    slices = options.workers or min(cluster.slots, shares.nbytes // _LEAST_SLICE_BYTES + 1)
    learner = learner_for(recipe, partial(count_characters, cluster, shares.deal(slices)))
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
    cluster: Cluster, shares: Shares, build: SliceBuilder, slices: int, options: TrainOptions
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
