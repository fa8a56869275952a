"""How a stage accounts for the input that it read: its rejects, its manifest and summary."""

from collections.abc import Iterator, Sequence
from typing import Any

from bpe_spark.corpus.listing.plan import Corpus
from bpe_spark.corpus.splits import InputSplit
from bpe_spark.corpus.tally import Tally, reject_lines
from bpe_spark.progress import log
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord, create_recorded
from bpe_spark.storage.output import OutputFolder

REJECTS_NAME = "_rejects.jsonl"
_UNREAD_SHOWN = 5


def list_rejects(
    folder: OutputFolder, splits: list[InputSplit], tallies: list[Tally]
) -> list[FileRecord]:
    """Join the tasks' lists into one file, if there are any."""

    def spilled(split: InputSplit) -> Iterator[bytes]:
        with (folder.work / split.rejects_name).open() as lines:
            yield from lines

    if not any(tally.rejected for tally in tallies):
        return []
    folder.announce([REJECTS_NAME])
    with create_recorded(folder.location, REJECTS_NAME) as file:
        file.writelines(reject_lines(splits, tallies, spilled))
    return [file.record]


def reading_record(corpus: Corpus, total: Tally) -> dict[str, Any]:
    """Records always equal documents + empty + rejected."""
    return {
        "files": len(corpus.files) - len(total.unread),
        **total.counts(),
        "rejects_file": REJECTS_NAME if total.rejected else None,
        "sources": {source: counts.counts() for source, counts in total.sources.items()},
        "unread": [{"file": file, "why": why} for file, why in corpus.unread + total.unread],
    }


def add_readings(readings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One record for sources that were read apart."""
    total = dict(readings[0])
    for reading in readings[1:]:
        for name, value in reading.items():
            if name == "rejects_file":
                total[name] = total[name] or value
            else:
                total[name] = total[name] | value if name == "sources" else total[name] + value
    return total


def warn_of_reading(reading: dict[str, Any], output: Location) -> None:
    for unread in reading["unread"][:_UNREAD_SHOWN]:
        log.warning(f"Not read: {unread['file']} ({unread['why']}).")
    if len(reading["unread"]) > _UNREAD_SHOWN:
        log.warning(f"The manifest lists all {len(reading['unread']):,} files that were not read.")
    if reading["rejected"]:
        log.warning(
            f"Rejected records: {reading['rejected']:,}, listed in {output / REJECTS_NAME}."
        )
    if reading["replaced_surrogates"]:
        log.warning(f"Lone surrogates replaced by U+FFFD: {reading['replaced_surrogates']:,}.")
    if reading["empty"]:
        log.info(f"Empty records passed over: {reading['empty']:,}.")
