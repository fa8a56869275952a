"""The train stage: word tables, or documents to be counted first, to a tokenizer's files."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.outputs.folder import OutputFolder
from bpe_spark.outputs.manifest import FileRecord, Manifest, create_recorded, write_recorded
from bpe_spark.progress import Progress, log
from bpe_spark.spark.cluster import Cluster
from bpe_spark.spark.count import combine_tables, count_words
from bpe_spark.spark.job_exchange import JobExchange
from bpe_spark.spark.reading import REJECTS_NAME, warn_of_reading
from bpe_spark.spark.resident_exchange import ResidentExchange
from bpe_spark.spark.source import Source
from bpe_spark.storage import Location
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.exports import tokenizer_files
from bpe_spark.tokenizer.model import BpeModel
from bpe_spark.training.checkpoint import load_checkpoint, save_checkpoint
from bpe_spark.training.goal import Merge
from bpe_spark.training.messages import Exchange
from bpe_spark.training.options import TrainOptions
from bpe_spark.training.share import Shares
from bpe_spark.words.options import CountOptions
from bpe_spark.words.table import WordTable, open_table

if TYPE_CHECKING:
    from bpe_spark.training.driver import Trainer

FORMAT = "tokenizer"
VERSION = 1
# The driver sums every slice's answer, so by default a small table is not spread thin.
_LEAST_SLICE_BYTES = 8 << 20
_WordSupply = Callable[[OutputFolder], tuple[Sequence[WordTable], dict[str, Any] | None]]


def train_from_tables(
    cluster: Cluster,
    tables: Sequence[WordTable],
    pre_tokenizer: PreTokenizer,
    output: Location,
    options: TrainOptions,
    *,
    overwrite: bool = False,
) -> Manifest:
    identity = {"word_table": [table.fingerprint for table in tables]}
    inputs = [table.location for table in tables]
    folder = _folder(output, identity, inputs, pre_tokenizer, options, overwrite)
    return _train(cluster, folder, lambda _: (tables, None), pre_tokenizer, options)


def train_from_documents(
    cluster: Cluster,
    source: Source,
    pre_tokenizer: PreTokenizer,
    output: Location,
    options: TrainOptions,
    count_options: CountOptions,
    *,
    overwrite: bool = False,
) -> Manifest:
    def count(folder: OutputFolder) -> tuple[list[WordTable], dict[str, Any]]:
        words = folder.work / "words"
        counted = count_words(
            cluster, source, pre_tokenizer, words, count_options, overwrite=True, warn=False
        )
        return [open_table(words)], counted["input"]

    folder = _folder(output, source.identity, source.paths, pre_tokenizer, options, overwrite)
    return _train(cluster, folder, count, pre_tokenizer, options)


def _folder(
    output: Location,
    words: dict[str, Any],
    inputs: Sequence[Location],
    pre_tokenizer: PreTokenizer,
    options: TrainOptions,
    overwrite: bool,
) -> OutputFolder:
    identity = words | options.identity | {"pattern": pre_tokenizer.pattern}
    return OutputFolder(output, FORMAT, VERSION, identity, inputs=inputs, overwrite=overwrite)


def _train(
    cluster: Cluster,
    folder: OutputFolder,
    supply: _WordSupply,
    pre_tokenizer: PreTokenizer,
    options: TrainOptions,
) -> Manifest:
    with folder:
        if folder.finished:
            return folder.finished
        resumed = load_checkpoint(folder.work / "checkpoint.json")
        tables, reading = supply(folder)
        started = time.monotonic()
        shares = _shares(cluster, tables, folder.work, options)
        with _exchange(cluster, shares, options) as exchange:
            trainer = _run_rounds(exchange, folder, options, resumed)
        if not trainer.totals["words"]:
            raise BpeSparkError(
                "There are no words to train on. Check the input, --text-field and "
                "--min-word-count."
            )
        files = _write_tokenizer(folder, trainer.merges, pre_tokenizer, options)
        if reading and reading["rejected"]:
            files.append(_keep_rejects(folder))
        missing = options.goal.merges - len(trainer.merges)
        body = {
            "vocab_size": options.vocab_size - missing,
            "merges": len(trainer.merges),
            "pairs_ran_out": missing > 0,
            "totals": dict(trainer.totals),
            "input": reading,
        }
        manifest = folder.finish(body, files)
    if reading:
        warn_of_reading(reading, folder.location)
    _summarize(manifest, options, folder.location, time.monotonic() - started)
    return manifest


def _shares(
    cluster: Cluster, tables: Sequence[WordTable], work: Location, options: TrainOptions
) -> Shares:
    files = [file for table in tables for file in table.files]
    words_may_repeat = len(tables) > 1 or tables[0].pattern is None
    if options.min_word_count > 1 and words_may_repeat:  # rare means rare in the sum
        files = combine_tables(cluster, files, work / "combined")
    return Shares(files, options.goal.tokens, options.min_word_count)


@contextmanager
def _exchange(cluster: Cluster, shares: Shares, options: TrainOptions) -> Iterator[Exchange]:
    slices = options.workers or min(cluster.slots, shares.nbytes // _LEAST_SLICE_BYTES + 1)
    exchange: JobExchange | ResidentExchange
    if options.exchange == "jobs":
        exchange = JobExchange(cluster, shares, slices)
    else:
        if cluster.is_local and slices > cluster.slots:
            slices = cluster.slots
            log.warning(f"There are slots for {slices} of {options.workers} workers. Going on.")
        exchange = ResidentExchange(cluster, shares, slices, options)
    finished = False
    try:
        yield exchange
        finished = True
    finally:
        exchange.close(finished)


def _run_rounds(
    exchange: Exchange, folder: OutputFolder, options: TrainOptions, resumed: list[Merge]
) -> "Trainer":
    from bpe_spark.training.driver import Trainer

    if resumed:
        log.info(f"Going on from the checkpoint at merge {len(resumed):,}.")
    goal = options.goal
    trainer = Trainer(exchange, goal, options.pair_cap, resumed)
    saved_at = time.monotonic()
    with Progress("train", "merges") as progress:
        for _ in trainer.rounds():
            progress.update(len(trainer.merges), goal.merges)
            if time.monotonic() - saved_at >= options.checkpoint_seconds:
                folder.check_lock()
                save_checkpoint(folder.work / "checkpoint.json", trainer.merges)
                saved_at = time.monotonic()
    return trainer


def _write_tokenizer(
    folder: OutputFolder, merges: list[Merge], pre_tokenizer: PreTokenizer, options: TrainOptions
) -> list[FileRecord]:
    model = BpeModel.from_merges(
        [(merge.left, merge.right) for merge in merges],
        [merge.frequency for merge in merges],
        pre_tokenizer,
        options.special_tokens,
        options.eos,
    )
    files = tokenizer_files(model)
    folder.announce([*files, REJECTS_NAME])
    return [write_recorded(folder.location, name, data) for name, data in files.items()]


def _keep_rejects(folder: OutputFolder) -> FileRecord:
    with (
        (folder.work / f"words/{REJECTS_NAME}").open() as listed,
        create_recorded(folder.location, REJECTS_NAME) as kept,
    ):
        shutil.copyfileobj(listed, kept)
    return kept.record


def _summarize(manifest: Manifest, options: TrainOptions, output: Location, seconds: float) -> None:
    pruned, kept = (manifest["totals"][name] for name in ("pruned_text_bytes", "text_bytes"))
    if options.min_word_count > 1:
        log.warning(f"--min-word-count left out {pruned / (pruned + kept):.3%} of the text.")
    if manifest["pairs_ran_out"]:
        log.warning(
            f"Pairs ran out at {manifest['vocab_size']:,} of {options.vocab_size:,} tokens. "
            "For more, add text or lower --min-frequency."
        )
    log.info(f"Trained {manifest['vocab_size']:,} tokens in {seconds:.1f} s: {output}")
