"""What a stage would read, found without Spark from each file's first bytes."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bpe_spark.corpus.accounting import nothing_readable
from bpe_spark.corpus.content import open_content
from bpe_spark.corpus.detection import UnreadableError
from bpe_spark.corpus.listing.files import Listing
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.read import check_schema
from bpe_spark.corpus.splits import InputFile
from bpe_spark.errors import as_flag
from bpe_spark.progress import log


def preview(listing: Listing, options: ReadOptions) -> dict[str, Any]:
    def look(file: InputFile) -> dict[str, Any]:
        try:
            check_schema(file, options)
            with open_content(file, options) as content:
                return {"file": str(file.location), "format": content.format, "bytes": file.size}
        except UnreadableError as error:
            return {"file": str(file.location), "why": error.message.render(as_flag)}

    for warning in listing.warnings:
        log.warning(warning)
    with ThreadPoolExecutor(16) as pool:
        found = list(zip(listing.files, pool.map(look, listing.files), strict=True))
    readable = {file.source for file, seen in found if "format" in seen}
    for file, seen in found:
        if (file.named and "why" in seen) or file.source not in readable:
            raise nothing_readable(file.source, seen["file"], seen["why"])
    unread = [{"file": file, "why": why} for file, why in listing.unread]
    return {
        "files": [seen for _, seen in found if "format" in seen],
        "unread": unread + [seen for _, seen in found if "why" in seen],
        "tables": listing.tables,
    }
