"""The count stage: documents to a word table.

The driver plans splits and writes the manifest; `count_tasks` does the rest. A large input is
counted in steps, each a partial table in the work folder, so that a rerun loses one step at most.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

from bpe_spark.corpus.accounting import list_rejects, reading_record, warn_of_reading
from bpe_spark.corpus.listing.plan import Corpus
from bpe_spark.corpus.splits import InputSplit
from bpe_spark.corpus.tally import Tally
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import log, size_text
from bpe_spark.spark.classic import Cluster
from bpe_spark.spark.frames import Source
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import (
    Manifest,
    read_sealed,
    write_sealed,
)
from bpe_spark.storage.output import OutputFolder
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.words import table
from bpe_spark.words.options import CountOptions
from bpe_spark.words.rules import Rules
from bpe_spark.words.tasks import (
    CountTask,
    Shuffled,
    WrittenPart,
    deal_words,
    reread_steps,
    write_part,
)

if TYPE_CHECKING:
    from pyspark import RDD

_STEP_BYTES_PER_SLOT = 1 << 30
_MOST_STEPS = 16
_COMBINED_PARTITION_BYTES = 128 << 20


def count_words(
    cluster: Cluster,
    source: Source,
    pre_tokenizer: PreTokenizer,
    output: Location,
    options: CountOptions,
    *,
    vocabulary: Rules | None = None,
    overwrite: bool = False,
    warn: bool = True,
) -> Manifest:
    rules = pre_tokenizer.to_json() | (vocabulary or {})
    identity = source.identity | rules | {"partitions": options.partitions}
    with OutputFolder(
        output, table.FORMAT, table.VERSION, identity, inputs=source.paths, overwrite=overwrite
    ) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        corpus = source.corpus(cluster, folder.work)
        partitions = options.partitions or _partitions_for(corpus.nbytes)
        task = CountTask(
            source.options, pre_tokenizer, partitions, options.table_bytes, folder.work
        )
        folder.announce(map(table.part_name, range(partitions)))
        parts, tallies = _count_in_steps(cluster, corpus, task, folder, options.step_bytes)

        total = Tally.total(tallies)
        reading, expected = reading_record(corpus, total), total.text_bytes + total.added_bytes
        totals = Counter(normalized_texts=total.normalized)
        for part in parts:
            totals.update(part.totals)
        if totals["text_bytes"] != expected:
            raise BpeSparkError(
                f"The words in {output} add up to {totals['text_bytes']:,} bytes, but "
                f"{expected:,} were read. Delete the folder and count again."
            )
        files = [part.file for part in parts]
        if reading["rejected"]:
            files.append(list_rejects(folder, corpus.splits, tallies))
        manifest = folder.finish({**rules, "totals": totals, "input": reading}, files)
    if warn:
        warn_of_reading(reading, output)
    if total.normalized:
        log.info(f"Texts that --normalize changed: {total.normalized:,}.")
    log.info(
        f"Counted {totals['words']:,} words, {totals['distinct_words']:,} distinct, in "
        f"{reading['documents']:,} documents ({size_text(totals['text_bytes'])}) "
        f"in {time.monotonic() - started:.1f} s."
    )
    return manifest


def combine_tables(
    cluster: Cluster, weights: Mapping[Location, int], folder: Location
) -> list[Location]:
    """Add up weighted files of words, so that each word has one row."""
    from bpe_spark.words.parquet import row_groups

    groups = row_groups(list(weights))
    nbytes = sum(group.nbytes for group in groups)
    partitions = nbytes // _COMBINED_PARTITION_BYTES + 1
    weighted = [(group, weights[group.file]) for group in groups]
    words = cluster.spread(weighted, nbytes).flatMap(partial(deal_words, partitions))
    parts = _write_parts(cluster, "combine", words.partitionBy(partitions, int), folder)
    return [folder / part.file["name"] for part in parts]


def _partitions_for(input_bytes: int) -> int:
    """Distinct words grow about as the square root of the text, until long rare ones take over."""
    return max(math.ceil(math.sqrt(input_bytes / (128 << 20))), input_bytes >> 33, 1)


def _count_in_steps(
    cluster: Cluster, corpus: Corpus, task: CountTask, folder: OutputFolder, step_bytes: int | None
) -> tuple[list[WrittenPart], list[Tally]]:
    def count(label: str, splits: list[InputSplit], into: Location) -> list[WrittenPart]:
        words = cluster.spread(splits, sum(split.nbytes for split in splits)).mapPartitions(task)
        return _write_parts(cluster, label, words.partitionBy(task.partitions, int), into)

    steps, tallies = _finished_steps(folder.work / "steps")
    if steps:
        log.info(f"{len(tallies):,} of {len(corpus.splits):,} splits are already counted.")
    step_bytes = step_bytes or max(
        cluster.slots * _STEP_BYTES_PER_SLOT, corpus.nbytes // _MOST_STEPS
    )
    groups = list(_grouped([s for s in corpus.splits if s.index not in tallies], step_bytes))
    if not steps and len(groups) == 1:
        parts = count("count", groups[0], folder.location)
        tallies = parts[0].tallies
    else:
        for number, splits in enumerate(groups, start=1):
            step = folder.work / f"steps/{splits[0].index}-{splits[-1].index}"
            counted = count(f"count, step {number} of {len(groups)}", splits, step)[0].tallies
            folder.check_lock()
            marker = {str(index): tally.to_json() for index, tally in counted.items()}
            write_sealed(step / "tallies.json", {"tallies": marker})
            steps.append(step)
            tallies |= counted
        partitions = cluster.context.parallelize(range(task.partitions), task.partitions)
        words = partitions.flatMap(partial(reread_steps, steps))
        parts = _write_parts(cluster, "count, adding up", words, folder.location)
    return parts, [tallies[split.index] for split in corpus.splits]


def _write_parts(
    cluster: Cluster, label: str, words: "RDD[Shuffled]", folder: Location
) -> list[WrittenPart]:
    return cluster.collect(label, words.mapPartitionsWithIndex(partial(write_part, folder)))


def _grouped(splits: list[InputSplit], step_bytes: int) -> Iterator[list[InputSplit]]:
    """Even steps, none much above `step_bytes`."""
    steps = min(max(math.ceil(sum(split.nbytes for split in splits) / step_bytes), 1), len(splits))
    for step in range(steps):
        yield splits[step * len(splits) // steps : (step + 1) * len(splits) // steps]


def _finished_steps(folder: Location) -> tuple[list[Location], dict[int, Tally]]:
    steps: list[Location] = []
    tallies: dict[int, Tally] = {}
    for name in folder.files():
        if name.endswith("/tallies.json"):
            marker = read_sealed(folder / name)
            steps.append((folder / name).parent)
            tallies |= {int(i): Tally.from_json(t) for i, t in marker["tallies"].items()}
    return steps, tallies
