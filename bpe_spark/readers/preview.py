"""Report what a command would read, without Spark, from each file's start and a few records."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from bpe_spark.arrays import I64, Texts
from bpe_spark.errors import as_flag, refusal
from bpe_spark.progress import log
from bpe_spark.readers.accounting import nothing_readable
from bpe_spark.readers.batch import Batch
from bpe_spark.readers.content import open_content
from bpe_spark.readers.detection import UnreadableError, ending_of_name
from bpe_spark.readers.discovery.files import Listing
from bpe_spark.readers.filter.columns import Column, as_strings, is_present, remedy_in
from bpe_spark.readers.input_record import UnreadFile
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import check_schema, read_segment
from bpe_spark.readers.sink import RecordSink
from bpe_spark.readers.splits import InputFile, Segment

_SAMPLED_FILES, _SAMPLED_RECORDS = 64, 1 << 20  # in all, if a field does not turn up sooner
_OPENED_ON_HUB = 256


def preview(listing: Listing, options: ReadOptions) -> dict[str, Any]:
    """Return a dry run's `files`, `unread`, `tables` and `commits`, or refuse as the job would."""

    def describe(file: InputFile) -> dict[str, Any]:
        try:
            check_schema(file, options)
            with open_content(file, options) as content:
                return {"file": str(file.location), "format": content.format, "bytes": file.size}
        except UnreadableError as error:
            return UnreadFile(str(file.location), error.message.render(as_flag)).to_json()

    for warning in listing.warnings:
        log.warning(warning)
    entries = list(zip(listing.files, _described(listing.files, describe), strict=True))
    readable = [file for file, entry in entries if "format" in entry]
    readable_sources = {file.source for file in readable}
    for file, entry in entries:
        if (file.named and "why" in entry) or file.source not in readable_sources:
            raise nothing_readable(file.source, entry["file"], entry["why"])
    _require_fields(readable, options)
    unreadable = [entry for _, entry in entries if "why" in entry]
    return {
        "files": [entry for _, entry in entries if "format" in entry],
        "unread": [unread.to_json() for unread in listing.unread] + unreadable,
        "tables": listing.tables,
        "commits": listing.commits,
    }


def _described(
    files: list[InputFile], describe: Callable[[InputFile], dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Describe each file. The Hub limits downloads, so there one stands for others like it."""
    stride = sum(file.location.is_pinned for file in files) // _OPENED_ON_HUB + 1
    first_like: dict[object, InputFile] = {}
    examples = [
        first_like.setdefault((number // stride, file.source, ending), file)
        if file.location.is_pinned and (ending := ending_of_name(file.location.name))
        else file
        for number, file in enumerate(files)
    ]
    opened = list(dict.fromkeys(examples))
    if len(opened) < len(files):
        log.info(f"Opening {len(opened):,} of the {len(files):,} files, to save the Hub's limit.")
    with ThreadPoolExecutor(16) as pool:
        found = dict(zip(opened, pool.map(describe, opened), strict=True))
    for file, example in zip(files, examples, strict=True):
        if file is not example and "format" in found[example]:
            yield found[example] | {"file": str(file.location), "bytes": file.size}
        else:
            yield found.get(file) or describe(file)


class _FieldFinder(RecordSink):
    """A sink that only notes which fields the records have."""

    def accept(self, texts: Texts, lines: I64, values: Sequence[Column] = ()) -> Iterator[Batch]:
        for field, column in zip(self.fields, values, strict=False):
            if as_strings(column).null_count < len(column) if field.column else is_present(column):
                self.counts.fields.add(field.name)
        if not (values and self.options.reads_fields):  # the reader has found the text
            self.counts.fields.add(self.main_field)
        self.counts.documents += len(lines)
        yield self.batch(texts, lines)

    def reject_too_long(self, line: int) -> None:
        """Ignore a long text, since `count` reads one in pieces."""


def _require_fields(files: list[InputFile], options: ReadOptions) -> None:
    """Refuse a field that no record of a sample has, as the job would after reading them all."""
    needed = [
        field for field in options.fields if field.is_required and field.column in ("", "source")
    ]
    sample, count = files[:: len(files) // _SAMPLED_FILES + 1], 0
    seen_fields = {name for file in files for name in file.folder_fields}
    for file in sample:
        segment = Segment(0, file, file.size, is_sample=True)
        sink = _FieldFinder(segment, options, lambda _: None, ("source",))
        with suppress(UnreadableError):
            for _ in read_segment(sink):
                seen_fields |= sink.counts.fields
                if seen_fields >= {field.name for field in needed}:
                    return
                if sink.counts.records * len(sample) >= _SAMPLED_RECORDS:
                    break
        count += sink.counts.records - sink.counts.empty
    for field in needed:
        if count and field.name not in seen_fields:
            raise refusal(
                "No record has the field {!r}, in a sample of {:,}. {}.",
                field.name,
                count,
                remedy_in(field.option),
            )
