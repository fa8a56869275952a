"""Account for every record that a command read.

The tasks' counts become the manifest's `input`, the list of rejected records, and the warnings at
the end of a run. They also show when a run has read nothing useful, which is refused.
"""

import json
from collections.abc import Collection, Iterator, Sequence, Sized
from contextlib import suppress
from typing import Any

from bpe_spark.errors import BpeSparkError, Message, dead_end, refusal
from bpe_spark.progress import log
from bpe_spark.readers.discovery.filters import unmatched_pattern
from bpe_spark.readers.discovery.plan import Corpus
from bpe_spark.readers.filter.columns import remedy_in
from bpe_spark.readers.input_record import AnonymousInput, InputRecord, RecordCounts
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.splits import InputSplit, rejects_name
from bpe_spark.readers.stats import ReadStats, reject_lines
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord, create_recorded
from bpe_spark.storage.output import OutputFolder

REJECTS_NAME = "_rejects.jsonl"
_UNREAD_SHOWN = 5
_MOST_SOURCES = 10_000
_COUNT_FIELDS = ("files", *RecordCounts.__struct_fields__)


def list_rejects(
    folder: OutputFolder, splits: list[InputSplit], split_stats: list[ReadStats]
) -> list[FileRecord]:
    """Join the tasks' lists of rejected records into one file, if any record was rejected."""

    def spilled(split: InputSplit) -> Iterator[bytes]:
        with (folder.work / rejects_name(split.index)).open() as lines:
            yield from lines

    if not any(stats.rejected for stats in split_stats):
        return []
    folder.announce([REJECTS_NAME])
    with create_recorded(folder.location, REJECTS_NAME) as file:
        file.writelines(reject_lines(splits, split_stats, spilled))
    return [file.record]


def has_all_rejects(work: Location, split: int, stats: ReadStats) -> bool:
    """Say whether the list of rejected records that a finished task left is still complete."""
    if not stats.rejected:
        return True
    listed = work / rejects_name(split)
    if not listed.exists():
        return False
    with suppress(ValueError), listed.open() as lines:
        return sum(1 for _ in map(json.loads, lines)) == stats.rejected
    return False


def reading_record(corpus: Corpus, total: ReadStats) -> InputRecord:
    """Make the manifest's `input` from the tasks' counts.

    It also refuses what only reading can reveal: an input with no readable file, and a pattern of
    `exclude` that matched no member of any archive.
    """
    for pattern in set(corpus.packed_patterns) - total.patterns:
        raise unmatched_pattern("exclude", pattern)
    unread = {entry.file: entry.why for entry in total.unread}
    for file in corpus.files:
        if file.source not in total.sources:
            raise nothing_readable(file.source, str(file.location), unread[str(file.location)])
    return InputRecord(
        tables=corpus.tables,
        commits=corpus.commits,
        files=sum(str(file.location) not in unread for file in corpus.files),
        **total.counts(),
        rejects_file=REJECTS_NAME if total.rejected else None,
        sources={name: RecordCounts(**counts.counts()) for name, counts in total.sources.items()},
        unread=corpus.unread + total.unread,
    )


def require_documents(options: ReadOptions, total: ReadStats, is_append: bool = False) -> None:
    """Refuse a run that found no document, or no record with a field that it needs.

    An append may find none, if it read nothing or if options left its records out.
    """
    may_lack_fields = not options.reads_fields or (is_append and total.documents)
    if not may_lack_fields and total.records > total.empty:
        for field in options.document_fields:
            if field.is_required and field.name not in total.fields:
                remedy = remedy_in(field.option)
                raise dead_end("No record has the field {!r}. {}.", field.name, remedy)
    may_be_empty = is_append and (total.left_out or not total.records)
    if not (total.documents or may_be_empty):
        raise dead_end(
            "No document is left: of {:,} records, {}.", total.records, _main_cause_of_loss(total)
        )


def _main_cause_of_loss(total: ReadStats) -> Message:
    causes = [
        (total.filtered, Message("{where} filters out {:,}. Check it", total.filtered)),
        (total.excluded, Message("{exclude_ids} lists {:,}. Check it", total.excluded)),
        (total.duplicate, Message("{:,} repeat an earlier {input}. Check it", total.duplicate)),
        (total.overlong, Message("{:,} are longer than {pack}. Raise it", total.overlong)),
        (total.empty, Message("{:,} are empty. Check {input} and {text_field}", total.empty)),
        (total.rejected, Message("{:,} are bad. {on_error:stop} says why", total.rejected)),
    ]
    return max(causes, key=lambda cause: cause[0])[1]


def require_source_field(options: ReadOptions, sources: Collection[str], total: ReadStats) -> None:
    """Refuse a `source_field` that no record has, so that every source is named after its input."""
    if options.source_field and sources and total.sources.keys() >= set(sources):
        raise dead_end(
            "No record has a value for the field {!r}. Check {source_field}, dotted if nested.",
            options.source_field,
        )


def require_few_sources(sources: Sized) -> None:
    """Refuse a `source_field` with more values than a manifest should list."""
    if len(sources) > _MOST_SOURCES:
        raise refusal(
            "The column of {source_field} has over {:,} values, and the manifest lists each. "
            "Name a coarser one, and keep this one with {id_field}.",
            _MOST_SOURCES,
        )


def nothing_readable(source: str, file: str, why: str) -> BpeSparkError:
    return refusal("Nothing in {} can be read ({}: {}). Check {input}.", source, file, why)


def add_readings(readings: Sequence[InputRecord]) -> InputRecord:
    """Add up the records of inputs that were read separately."""
    counts: dict[str, Any] = {
        name: sum(getattr(reading, name) for reading in readings) for name in _COUNT_FIELDS
    }
    return InputRecord(
        **counts,
        tables={name: version for reading in readings for name, version in reading.tables.items()},
        commits={name: commit for reading in readings for name, commit in reading.commits.items()},
        rejects_file=REJECTS_NAME if counts["rejected"] else None,
        sources={name: totals for reading in readings for name, totals in reading.sources.items()},
        unread=[file for reading in readings for file in reading.unread],
    )


def without_names(reading: InputRecord) -> AnonymousInput:
    """Keep only the counts of what was read, for a folder that people publish."""
    counts = {name: getattr(reading, name) for name in _COUNT_FIELDS}
    return AnonymousInput(**counts, unread_files=reading.unread_files)


def warn_of_reading(reading: InputRecord, output: Location | None) -> None:
    """Log every file and record that did not become a document.

    `output` is the folder that lists the rejected records and the unread files, if one does.
    """
    for unread in reading.unread[:_UNREAD_SHOWN]:
        log.warning(f"Not read: {unread.file} ({unread.reason}).")
    if len(reading.unread) > _UNREAD_SHOWN:
        listing = "The manifest" if output else Message("{dry_run:True}")
        log.info(Message("{} accounts for all {:,} unread files.", listing, reading.unread_files))
    if reading.rejects_file:
        listed = f"listed in {output / reading.rejects_file}" if output else "which `count` lists"
        log.warning(f"Rejected records: {reading.rejected:,}, {listed}.")
    if count := reading.replaced_surrogates:
        log.warning(f"Lone surrogates replaced by U+FFFD: {count:,}.")
    if count := reading.above_header:
        log.info(f"Lines above a header passed over: {count:,}.")
    if count := reading.filtered:
        log.info(Message("Records that {where} filtered out: {:,}.", count))
    if count := reading.excluded:
        log.info(Message("Documents that {exclude_ids} left out: {:,}.", count))
    if count := reading.duplicate:
        log.info(f"Duplicates left out: {count:,}.")
    if count := reading.partly_rendered:
        log.info(Message("Conversations written in part, as {may_drop} allows: {:,}.", count))
    if count := reading.extra_samples:
        log.info(f"Samples beyond each conversation's first: {count:,}.")
    if count := reading.empty:
        log.info(f"Empty records passed over: {count:,}.")
