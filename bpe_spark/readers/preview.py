"""What a stage would read, found without Spark from each file's first bytes and some records."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from bpe_spark.arrays import I64, Texts
from bpe_spark.errors import as_flag, refusal
from bpe_spark.progress import log
from bpe_spark.readers.accounting import nothing_readable
from bpe_spark.readers.batch import Batch
from bpe_spark.readers.content import open_content
from bpe_spark.readers.detection import UnreadableError
from bpe_spark.readers.discovery.files import Listing
from bpe_spark.readers.filter.columns import Column, as_strings, is_present, remedy_in
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import check_schema, read_segment
from bpe_spark.readers.sink import RecordSink
from bpe_spark.readers.splits import InputFile, Segment

_SAMPLED_FILES, _SAMPLED_RECORDS = 64, 1 << 20  # in all, if a field does not turn up sooner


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
    _require_fields([file for file, seen in found if "format" in seen], options)
    unread = [{"file": file, "why": why} for file, why in listing.unread]
    return {
        "files": [seen for _, seen in found if "format" in seen],
        "unread": unread + [seen for _, seen in found if "why" in seen],
        "tables": listing.tables,
    }


class _FieldFinder(RecordSink):
    """Notes which fields the records have, and makes no documents."""

    def accept(self, texts: Texts, lines: I64, values: Sequence[Column] = ()) -> Iterator[Batch]:
        for field, column in zip(self.fields, values, strict=False):
            if as_strings(column).null_count < len(column) if field.column else is_present(column):
                self.counts.fields.add(field.name)
        if not (values and self.options.reads_fields):  # the reader has found the text
            self.counts.fields.add(self.main_field)
        self.counts.documents += len(lines)
        yield self.batch(texts, lines)

    def reject_too_long(self, line: int) -> None:
        """Pass it over, since `count` reads a long text in parts."""


def _require_fields(files: list[InputFile], options: ReadOptions) -> None:
    """Refuse a field that no record of a sample has, as the job would after reading them all."""
    needed = [
        field for field in options.fields if field.is_required and field.column in ("", "source")
    ]
    sample, count = files[:: len(files) // _SAMPLED_FILES + 1], 0
    met = {name for file in files for name in file.folder_fields}
    for file in sample:
        sink = _FieldFinder(Segment(0, file, file.size), options, lambda _: None, ("source",))
        with suppress(UnreadableError):
            for _ in read_segment(sink):
                met |= sink.counts.fields
                if met >= {field.name for field in needed}:
                    return
                if sink.counts.records * len(sample) >= _SAMPLED_RECORDS:
                    break
        count += sink.counts.records - sink.counts.empty
    for field in needed:
        if count and field.name not in met:
            raise refusal(
                "No record has the field {!r}, in a sample of {:,}. {}.",
                field.name,
                count,
                remedy_in(field.option),
            )
