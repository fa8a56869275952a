"""Run the jobs that count a corpus, in steps if it is large, and check their totals.

Each step writes a partial table into the work folder, so a rerun loses one step at most. A last job
adds the partial tables up.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from bpe_spark.arrays import Texts
from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.progress import BYTES, log, sized
from bpe_spark.readers.accounting import (
    has_all_rejects,
    list_rejects,
    reading_record,
    require_documents,
    require_few_sources,
    require_source_field,
)
from bpe_spark.readers.discovery.plan import Corpus
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.splits import InputSplit
from bpe_spark.readers.stats import ReadStats
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord, is_intact
from bpe_spark.storage.markers import Markers
from bpe_spark.storage.output import OutputFolder
from bpe_spark.wordcount.batch import WordBatch
from bpe_spark.wordcount.rules import Rules
from bpe_spark.wordcount.table import SourceSize, WordTableManifest, WordTotals, part_name
from bpe_spark.wordcount.tasks import CountTask, WrittenPart, add_steps, write_part

_STEP_BYTES_PER_SLOT = 1 << 30
_LEAST_STEPS, _MOST_STEPS, _WORTH_STEPS_BYTES = 4, 16, 64 << 30
_STEP_PREFIX = "steps/"


class CountedStep(NamedTuple):
    """A partial table, as its marker records it."""

    name: str  # of its folder, inside the work folder
    split_stats: dict[int, ReadStats]  # by input split
    files: list[FileRecord]


def default_partitions(input_bytes: int) -> int:
    """Choose the number of files in a word table.

    Distinct words grow about as the square root of the text, until long rare ones take over.
    """
    return max(math.ceil(math.sqrt(input_bytes / (128 << 20))), input_bytes >> 33, 1)


def write_table(
    runner: Runner,
    corpus: Corpus,
    reading: ReadOptions,
    task: CountTask,
    folder: OutputFolder,
    rules: Rules,
    step_bytes: int | None,
) -> tuple[WordTableManifest, list[FileRecord]]:
    """Count the corpus into the folder, and return the table's manifest and its files."""
    folder.announce(map(part_name, range(task.partitions)))
    parts, split_stats = _count_in_steps(runner, corpus, task, folder, step_bytes)

    stats = ReadStats.total(split_stats)
    input_record = reading_record(corpus, stats)
    totals, source_bytes = Counter[str](), Counter[str]()
    for part in parts:
        totals.update(part.totals)
        source_bytes.update(part.sources)
    require_documents(reading, stats)
    require_source_field(reading, source_bytes, stats)
    require_few_sources(source_bytes)
    if totals["text_bytes"] != (read_bytes := stats.text_bytes + stats.added_bytes):
        raise BpeSparkError(
            f"The words in {folder.location} add up to {totals['text_bytes']:,} bytes, but "
            f"{read_bytes:,} were read. Delete the folder and count again."
        )
    sources = sorted(source_bytes) if task.by_source else []
    manifest = WordTableManifest(
        **rules,
        totals=WordTotals(normalized_texts=stats.normalized, **totals),
        input=input_record,
        sources={name: SourceSize(source_bytes[name]) for name in sources},
    )
    files = [part.file for part in parts] + list_rejects(folder, corpus.splits, split_stats)
    return manifest, files


def count_texts(texts: Texts, pre_tokenizer: PreTokenizer) -> WordBatch:
    """Count the words of a few texts, on the driver."""
    from bpe_spark.wordcount.counter import WordCounter  # it imports Numba

    counter = WordCounter()
    normalized, _ = pre_tokenizer.normalized(texts)
    for bounds in pre_tokenizer.chunks(normalized):
        counter.add(normalized.data, bounds)
    return counter.sorted_batch()


def _count_in_steps(
    runner: Runner, corpus: Corpus, task: CountTask, folder: OutputFolder, step_bytes: int | None
) -> tuple[list[WrittenPart], list[ReadStats]]:
    """Count the input splits that have no marker. Return the table's files and splits' stats."""

    def count(label: str, splits: list[InputSplit], into: Location) -> list[WrittenPart]:
        nbytes = sum(split.nbytes for split in splits)
        return runner.shuffle(
            sized(label, nbytes, BYTES),
            task,
            splits,
            nbytes,
            partial(write_part, into, by_source=task.by_source),
            task.partitions,
        )

    markers, check = Markers(folder.work), partial(_is_intact, runner, folder.work)
    steps = list(
        markers.finished(markers.tasks(_STEP_PREFIX), CountedStep, partial(map, check)).values()
    )
    split_stats = {index: stats for step in steps for index, stats in step.split_stats.items()}
    if steps:
        log.info(
            f"{len(split_stats):,} of {len(corpus.splits):,} parts of the input are "
            "already counted."
        )
    busy_bytes = min(
        runner.slots * _STEP_BYTES_PER_SLOT, max(corpus.nbytes // _LEAST_STEPS, _WORTH_STEPS_BYTES)
    )
    step_bytes = step_bytes or max(busy_bytes, corpus.nbytes // _MOST_STEPS)
    groups = list(_even_steps([s for s in corpus.splits if s.index not in split_stats], step_bytes))
    if not steps and len(groups) == 1:
        parts = count("Counting words", groups[0], folder.location)
        split_stats = parts[0].split_stats
    else:
        for number, splits in enumerate(groups, start=1):
            name = f"{_STEP_PREFIX}{splits[0].index}-{splits[-1].index}"
            label = f"Counting words, step {number} of {len(groups)}"
            parts = count(label, splits, folder.work / name)
            steps.append(CountedStep(name, parts[0].split_stats, [part.file for part in parts]))
            folder.check_lock()
            markers.write(name, steps[-1])
            split_stats |= steps[-1].split_stats
        folders = [folder.work / step.name for step in steps]
        add_up = partial(add_steps, folders, folder.location, task.by_source)
        parts = runner.map("Adding up the counts", add_up, range(task.partitions))
    return parts, [split_stats[split.index] for split in corpus.splits]


def _even_steps(splits: list[InputSplit], step_bytes: int) -> Iterator[list[InputSplit]]:
    """Divide the input splits into even steps, none much above `step_bytes`."""
    steps = min(max(math.ceil(sum(split.nbytes for split in splits) / step_bytes), 1), len(splits))
    for step in range(steps):
        yield splits[step * len(splits) // steps : (step + 1) * len(splits) // steps]


def _is_intact(runner: Runner, work: Location, step: CountedStep) -> bool:
    check, nbytes = partial(is_intact, work / step.name), sum(file["bytes"] for file in step.files)
    has_rejects = all(
        has_all_rejects(work, index, stats) for index, stats in step.split_stats.items()
    )
    return has_rejects and all(runner.map("Checking files", check, step.files, nbytes))
