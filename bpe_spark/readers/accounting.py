"""How a stage accounts for the input that it read: its rejects, its manifest and summary."""

import json
from collections.abc import Collection, Iterator, Sequence, Sized
from contextlib import suppress
from typing import Any

from bpe_spark.errors import BpeSparkError, Message, dead_end, refusal
from bpe_spark.progress import log
from bpe_spark.readers.discovery.filters import unmatched_pattern
from bpe_spark.readers.discovery.non_data import count_unread
from bpe_spark.readers.discovery.plan import Corpus
from bpe_spark.readers.filter.columns import remedy_in
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.splits import InputSplit, rejects_name
from bpe_spark.readers.stats import ReadStats, reject_lines
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord, create_recorded
from bpe_spark.storage.output import OutputFolder

REJECTS_NAME = "_rejects.jsonl"
_UNREAD_SHOWN = 5
_MOST_SOURCES = 10_000


def list_rejects(
    folder: OutputFolder, splits: list[InputSplit], split_stats: list[ReadStats]
) -> list[FileRecord]:
    """Join the tasks' lists into one file, if there are any."""

    def spilled(split: InputSplit) -> Iterator[bytes]:
        with (folder.work / rejects_name(split.index)).open() as lines:
            yield from lines

    if not any(stats.rejected for stats in split_stats):
        return []
    folder.announce([REJECTS_NAME])
    with create_recorded(folder.location, REJECTS_NAME) as file:
        file.writelines(reject_lines(splits, split_stats, spilled))
    return [file.record]


def lists_rejects(work: Location, split: int, stats: ReadStats) -> bool:
    """Whether the list that a finished task left is still whole."""
    listed = work / rejects_name(split)
    if not stats.rejected or not listed.exists():
        return not stats.rejected
    with suppress(ValueError), listed.open() as lines:
        return sum(1 for _ in map(json.loads, lines)) == stats.rejected
    return False


def reading_record(corpus: Corpus, total: ReadStats) -> dict[str, Any]:
    """Records always equal documents + empty + rejected + those that options leave out."""
    for pattern in set(corpus.packed_patterns) - total.patterns:
        raise unmatched_pattern("exclude", pattern)
    unread = dict(total.unread)
    for source in dict.fromkeys(file.source for file in corpus.files).keys() - total.sources:
        file = next(str(file.location) for file in corpus.files if file.source == source)
        raise nothing_readable(source, file, unread[file])
    return ({"tables": corpus.tables} if corpus.tables else {}) | {
        "files": sum(str(file.location) not in unread for file in corpus.files),
        **total.counts(),
        "rejects_file": REJECTS_NAME if total.rejected else None,
        "sources": {source: counts.counts() for source, counts in total.sources.items()},
        "unread": [{"file": file, "why": why} for file, why in corpus.unread + total.unread],
    }


def require_documents(options: ReadOptions, total: ReadStats, is_append: bool = False) -> None:
    """Refuse a run that has nothing to show. An append may find no record that is wanted."""
    may_lack_fields = not options.reads_fields or (is_append and total.documents)
    for field in () if may_lack_fields else options.document_fields:
        if field.is_required and field.name not in total.fields and total.records > total.empty:
            raise dead_end("No record has the field {!r}. {}.", field.name, remedy_in(field.option))
    if not total.documents and not (is_append and (total.left_out or not total.records)):
        raise dead_end(
            "No document is left: of {:,} records, {}.", total.records, _most_went(total)
        )


def _most_went(total: ReadStats) -> Message:
    fates = [
        (total.filtered, Message("{where} filters out {:,}. Check it", total.filtered)),
        (total.excluded, Message("{exclude_ids} lists {:,}. Check it", total.excluded)),
        (total.duplicate, Message("{:,} repeat an earlier {input}. Check it", total.duplicate)),
        (total.overlong, Message("{:,} are longer than {pack}. Raise it", total.overlong)),
        (total.empty, Message("{:,} are empty. Check {input} and {text_field}", total.empty)),
        (total.rejected, Message("{:,} are bad. {on_error:stop} says why", total.rejected)),
    ]
    return max(fates, key=lambda fate: fate[0])[1]


def require_source_field(options: ReadOptions, sources: Collection[str], total: ReadStats) -> None:
    """A record without it goes by its input."""
    if options.source_field and sources and total.sources.keys() >= set(sources):
        raise dead_end(
            "No record has a value for the field {!r}. Check {source_field}, dotted if nested.",
            options.source_field,
        )


def require_few_sources(sources: Sized) -> None:
    if len(sources) > _MOST_SOURCES:
        raise refusal(
            "The column of {source_field} has over {:,} values, and the manifest lists each. "
            "Name a coarser one, and keep this one with {id_field}.",
            _MOST_SOURCES,
        )


def nothing_readable(source: str, file: str, why: str) -> BpeSparkError:
    return refusal("Nothing in {} can be read ({}: {}). Check {input}.", source, file, why)


def add_readings(readings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One record for sources that were read apart."""
    total = dict(readings[0])
    for reading in readings[1:]:
        for name, value in reading.items():
            if name == "rejects_file" or name not in total:
                total[name] = total.get(name) or value
            else:
                total[name] = (
                    total[name] | value if isinstance(value, dict) else total[name] + value
                )
    return total


def without_names(reading: dict[str, Any]) -> dict[str, int]:
    """Keep only the counts, for a folder that people publish."""
    counts = {name: value for name, value in reading.items() if isinstance(value, int)}
    return counts | {"unread_files": count_unread(reading["unread"])}


def warn_of_reading(reading: dict[str, Any], output: Location | None) -> None:
    """`output` is the folder that lists the rejects and the unread files, if one does."""
    for unread in reading["unread"][:_UNREAD_SHOWN]:
        log.warning(f"Not read: {unread['file']} ({unread['why']}).")
    if len(reading["unread"]) > _UNREAD_SHOWN:
        lister = "The manifest" if output else Message("{dry_run:True}")
        log.info(
            Message("{} lists all {:,} files that were not read.", lister, len(reading["unread"]))
        )
    if reading["rejected"]:
        listed = (
            f"listed in {output / reading['rejects_file']}" if output else "which `count` lists"
        )
        log.warning(f"Rejected records: {reading['rejected']:,}, {listed}.")
    if reading["replaced_surrogates"]:
        log.warning(f"Lone surrogates replaced by U+FFFD: {reading['replaced_surrogates']:,}.")
    if reading.get("above_header"):
        log.info(f"Lines above a header passed over: {reading['above_header']:,}.")
    if count := reading.get("filtered"):
        log.info(Message("Records that {where} filtered out: {:,}.", count))
    if count := reading.get("excluded"):
        log.info(Message("Documents that {exclude_ids} left out: {:,}.", count))
    if count := reading.get("duplicate"):
        log.info(f"Duplicates left out: {count:,}.")
    if count := reading.get("partly_rendered"):
        log.info(Message("Conversations written in part, as {may_drop} allows: {:,}.", count))
    if count := reading.get("extra_samples"):
        log.info(f"Samples beyond each conversation's first: {count:,}.")
    if reading["empty"]:
        log.info(f"Empty records passed over: {reading['empty']:,}.")
