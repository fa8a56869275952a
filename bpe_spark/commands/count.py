"""The count stage: documents to a word table.

The driver plans splits and writes the manifest; `wordcount.tasks` does the rest. A large input is
counted in steps, each a partial table in the work folder, so that a rerun loses one step at most.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from bpe_spark.commands.arguments import CountArguments
from bpe_spark.commands.chat_setup import reading_of
from bpe_spark.commands.inputs import open_destination, open_source
from bpe_spark.dedup.driver import Deduplicator
from bpe_spark.errors import BpeSparkError, Message
from bpe_spark.options import Options
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.progress import BYTES, log, size_text, sized
from bpe_spark.readers.accounting import (
    list_rejects,
    lists_rejects,
    reading_record,
    require_documents,
    require_few_sources,
    require_source_field,
    warn_of_reading,
)
from bpe_spark.readers.discovery.plan import Corpus
from bpe_spark.readers.source import Source, reading_identity
from bpe_spark.readers.splits import InputSplit
from bpe_spark.readers.stats import ReadStats
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.identity import identity_of
from bpe_spark.storage.manifest import (
    FileRecord,
    Manifest,
    is_intact,
)
from bpe_spark.storage.markers import Markers
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.models.kinds import MAX_VOCAB_SIZE
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.wordcount import table
from bpe_spark.wordcount.options import RuleOptions
from bpe_spark.wordcount.rules import Rules, given_rules, vocabulary_rules
from bpe_spark.wordcount.tasks import CountTask, WrittenPart, add_steps, write_part

_STEP_BYTES_PER_SLOT = 1 << 30
_LEAST_STEPS, _MOST_STEPS, _WORTH_STEPS_BYTES = 4, 16, 64 << 30
_STEPS = "steps/"  # their names start with it


class CountedStep(NamedTuple):
    name: str  # of its folder, inside the work folder
    split_stats: dict[int, ReadStats]  # by input split
    files: list[FileRecord]


def count_command(runner: Runner, arguments: CountArguments) -> Manifest:
    spec = TrainerSpec.agreed(
        TrainOptions(vocab_size=(MAX_VOCAB_SIZE,), **vars(arguments.only(RuleOptions)))
    )
    source = open_source(
        runner, arguments.input, arguments, reading_of(arguments), spec.has_split_points
    )
    recorded = vocabulary_rules(given_rules(spec.options))
    destination, by_source = open_destination(runner, arguments), bool(arguments.source_field)
    deduplicator = Deduplicator(runner, [source])
    return count_words(
        runner, source, deduplicator, spec, destination, arguments, by_source, recorded
    )


def count_words(
    runner: Runner,
    source: Source,
    deduplicator: Deduplicator,
    spec: TrainerSpec,
    destination: Destination,
    arguments: Options,
    by_source: bool,
    recorded: Rules | None = None,
    *,
    warn: bool = True,
) -> Manifest:
    """`recorded` are rules that the table is to keep, besides those that make its words."""
    options = arguments.only(CountArguments)
    rules = spec.pre_tokenizer.to_json() | (recorded or {})
    special = sorted(source.options.template.spelled(spec.all_special_tokens))
    identity = identity_of(
        options,
        **reading_identity([source]),
        **rules,
        by_source=by_source,
        template_tokens=special,
        prepared_by=spec.preparation and spec.parent_hash,
        deduplicate=deduplicator.deduplicate,
        deduplicated_with=deduplicator.deduplicate and reading_identity(deduplicator.sources),
    )
    version = table.VERSION if by_source else 1
    pre_tokenizer = PreTokenizer.from_json(rules)
    with OutputFolder(destination, table.FORMAT, version, identity, source.inputs) as folder:
        if folder.finished:
            return folder.finished
        started = time.monotonic()
        pre_tokenizer.warn_if_slow()
        corpus = deduplicator.corpus(source, folder)
        partitions = options.partitions or _partitions_for(corpus.expanded_bytes)
        task = CountTask(
            source.options,
            pre_tokenizer,
            partitions,
            options.table_bytes,
            folder.work,
            by_source,
            special,
            spec.preparation,
        )
        folder.announce(map(table.part_name, range(partitions)))
        parts, split_stats = _count_in_steps(runner, corpus, task, folder, options.step_bytes)

        total = ReadStats.total(split_stats)
        reading, expected = reading_record(corpus, total), total.text_bytes + total.added_bytes
        totals = Counter(normalized_texts=total.normalized)
        sources = Counter[str]()
        for part in parts:
            totals.update(part.totals)
            sources.update(part.sources)
        require_documents(source.options, total)
        require_source_field(source.options, sources, total)
        require_few_sources(sources)
        if totals["text_bytes"] != expected:
            raise BpeSparkError(
                f"The words in {folder.location} add up to {totals['text_bytes']:,} bytes, but "
                f"{expected:,} were read. Delete the folder and count again."
            )
        files = [part.file for part in parts] + list_rejects(folder, corpus.splits, split_stats)
        body = {**rules, "totals": totals, "input": reading}
        if by_source:
            body["sources"] = {name: {"text_bytes": sources[name]} for name in sorted(sources)}
        manifest = folder.finish(body, files)
    if warn:
        warn_of_reading(reading, folder.target)
    if total.normalized:
        log.info(Message("Texts that {normalize} changed: {:,}.", total.normalized))
    log.info(
        f"Counted {totals['words']:,} words, {totals['distinct_words']:,} distinct, in "
        f"{reading['documents']:,} documents ({size_text(totals['text_bytes'])}) "
        f"in {time.monotonic() - started:.1f} s{f': {folder.target}' if warn else '.'}"
    )
    return manifest


def _partitions_for(input_bytes: int) -> int:
    """Distinct words grow about as the square root of the text, until long rare ones take over."""
    return max(math.ceil(math.sqrt(input_bytes / (128 << 20))), input_bytes >> 33, 1)


def _count_in_steps(
    runner: Runner, corpus: Corpus, task: CountTask, folder: OutputFolder, step_bytes: int | None
) -> tuple[list[WrittenPart], list[ReadStats]]:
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
    steps = list(markers.finished(markers.tasks(_STEPS), CountedStep, partial(map, check)).values())
    split_stats = {index: stats for step in steps for index, stats in step.split_stats.items()}
    if steps:
        log.info(
            f"{len(split_stats):,} of {len(corpus.splits):,} parts of the input are "
            "already counted."
        )
    busy = min(
        runner.slots * _STEP_BYTES_PER_SLOT, max(corpus.nbytes // _LEAST_STEPS, _WORTH_STEPS_BYTES)
    )
    step_bytes = step_bytes or max(busy, corpus.nbytes // _MOST_STEPS)
    groups = list(_grouped([s for s in corpus.splits if s.index not in split_stats], step_bytes))
    if not steps and len(groups) == 1:
        parts = count("Counting words", groups[0], folder.location)
        split_stats = parts[0].split_stats
    else:
        for number, splits in enumerate(groups, start=1):
            name = f"{_STEPS}{splits[0].index}-{splits[-1].index}"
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


def _grouped(splits: list[InputSplit], step_bytes: int) -> Iterator[list[InputSplit]]:
    """Even steps, none much above `step_bytes`."""
    steps = min(max(math.ceil(sum(split.nbytes for split in splits) / step_bytes), 1), len(splits))
    for step in range(steps):
        yield splits[step * len(splits) // steps : (step + 1) * len(splits) // steps]


def _is_intact(runner: Runner, work: Location, step: CountedStep) -> bool:
    check, nbytes = partial(is_intact, work / step.name), sum(file["bytes"] for file in step.files)
    has_rejects = all(
        lists_rejects(work, index, stats) for index, stats in step.split_stats.items()
    )
    return has_rejects and all(runner.map("Checking files", check, step.files, nbytes))
