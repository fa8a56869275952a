"""What a stage says about the input that it read, in its manifest and in its summary."""

from typing import Any

from bpe_spark.corpus.plan import Corpus
from bpe_spark.corpus.tally import Tally
from bpe_spark.progress import log
from bpe_spark.storage import Location

REJECTS_NAME = "_rejects.jsonl"
_UNREAD_SHOWN = 5


def reading_record(corpus: Corpus, total: Tally) -> dict[str, Any]:
    """Records always equal documents + empty + rejected."""
    return {
        "files": len(corpus.files) - len(total.unread),
        **total.counts(),
        "rejects_file": REJECTS_NAME if total.rejected else None,
        "sources": {source: counts.counts() for source, counts in total.sources.items()},
        "unread": [{"file": file, "why": why} for file, why in corpus.unread + total.unread],
    }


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
