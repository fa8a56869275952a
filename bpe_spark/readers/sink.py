"""The sink that readers hand records to. Each becomes a document, is empty, or is rejected."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Array, Texts
from bpe_spark.errors import BpeSparkError, Message, as_flag, printable, refusal
from bpe_spark.pretokenize.ranges import Ranges
from bpe_spark.pretokenize.split_points import SplitPointFinder
from bpe_spark.readers.batch import (
    BATCH_BYTES,
    BATCH_ROWS,
    Batch,
    range_column,
    repeated,
    text_column,
    to_arrow,
)
from bpe_spark.readers.filter.columns import SURROGATE, Column, as_strings, rounded_ids, taken
from bpe_spark.readers.input_record import UnreadFile
from bpe_spark.readers.options import ReadOptions, RecordField
from bpe_spark.readers.splits import Segment
from bpe_spark.readers.stats import Counts, Reject

MoreColumns = Mapping[str, Ranges | Array]  # for a batch, by name, with a row for each text


class Record(NamedTuple):
    """One parsed record, from a reader that has no columns to give."""

    text: bytes
    line: int
    # A value for each of the sink's fields. With a chat template, the record's keys follow.
    values: Sequence[Any] = ()
    size: int = 0  # about how many bytes the values have, if the text is to be made from them


@dataclasses.dataclass
class RecordSink:
    """Counts the records of one segment, and makes batches of those that are documents.

    A reader calls `accept` with columns or `accept_each` with single records, and `reject` for a
    bad record. It also fills in the attributes from `lines` on, as far as they apply to its format.
    """

    batch_bytes: ClassVar[int] = BATCH_BYTES
    batch_rows: ClassVar[int] = BATCH_ROWS

    segment: Segment
    options: ReadOptions
    list_reject: Callable[[Reject], object]
    columns: Collection[str] = ()  # that the batches get, besides the text and its place
    find_split_point: SplitPointFinder | None = None
    lines: int = 0  # in the segment, if the format can be cut
    encoding: str = "utf-8"
    unit: str = "line"  # what messages call a record's place
    lines_before: Callable[[], int] = int  # counts the file's lines before the segment, slowly
    share_read: Callable[[], float] = float  # how far into the segment the reader has come
    counts: Counts = dataclasses.field(default_factory=Counts)
    member: str = ""  # in an archive, the name being read, which is also the default ID
    has_blank_nulls: bool = False  # as in a CSV, where "" is also a missing value
    unread: list[UnreadFile] = dataclasses.field(default_factory=list)  # an archive's members

    @cached_property
    def carried_fields(self) -> list[RecordField]:
        """The fields that become columns of the batches."""
        return [field for field in self.options.carried_fields if field.column in self.columns]

    @cached_property
    def fields(self) -> list[RecordField]:
        """The fields that the reader must take from each record, besides any text."""
        document_fields = self.options.document_fields if self.options.reads_fields else ()
        return [*self.carried_fields, *document_fields]

    @cached_property
    def required_fields(self) -> list[RecordField]:
        """The fields that a file with a schema must have, since no folder's name gives them."""
        required = (field for field in self.options.fields if field.is_required)
        return [field for field in required if field.name not in self.segment.input.folder_fields]

    @cached_property
    def main_field(self) -> str:
        """The field that a CSV's header must name, and that a text file's text stands for."""
        options = self.options
        names = [options.main_field, *reversed(options.template.fields)]
        in_file = (name for name in names if name not in self.segment.input.folder_fields)
        return next(in_file, options.main_field)

    def check_types(self, types: Mapping[str, pa.DataType]) -> None:
        """Refuse a schema whose types do not fit. In a plain run, the reader checks the text's."""

    def accept(self, texts: Texts, lines: I64, values: Sequence[Column] = ()) -> Iterator[Batch]:
        """Count records whose texts are valid UTF-8, and yield those that are documents."""
        return self.accept_texts(texts, lines, values, {})

    def accept_texts(
        self, texts: Texts, lines: I64, values: Sequence[Column], more_columns: MoreColumns
    ) -> Iterator[Batch]:
        """Drop the texts that are empty or too long, and yield the rest as a batch."""
        lengths = np.diff(texts.offsets)
        too_long = lengths > self.options.max_document_bytes
        for line in lines[too_long].tolist():
            self.reject_too_long(line)
        self.counts.empty += int(np.count_nonzero(lengths == 0))
        kept = np.flatnonzero((lengths > 0) & ~too_long)
        if len(kept) == 0:
            return
        if len(kept) < len(texts):
            ends = np.append(0, texts.offsets[kept + 1])
            texts = texts.take(kept) if too_long.any() else Texts(texts.data, ends)
            lines, values = lines[kept], [taken(column, kept) for column in values]
        self.counts.documents += len(texts)
        batch = self.batch(texts, lines, values)
        for name, column in more_columns.items():
            as_arrow = range_column if isinstance(column, Ranges) else to_arrow
            batch = batch.append_column(name, as_arrow(column.take(kept)))  # type: ignore[arg-type]
        yield batch

    def accept_each(self, records: Iterable[Record]) -> Iterator[Batch]:
        """Gather records that come one by one into columns, and `accept` those."""
        held: list[Record] = []
        size = 0
        for record in records:
            if len(record.text) > self.options.max_document_bytes:
                self.reject_too_long(record.line)
                continue
            held.append(record)
            size += len(record.text) + record.size
            if size >= self.batch_bytes or len(held) == self.batch_rows:
                yield from self._accept_list(held)
                held, size = [], 0
        if held:
            yield from self._accept_list(held)

    def batch(self, texts: Texts, lines: I64, values: Sequence[Column] = ()) -> Batch:
        """Make a batch. `values` has a column for each field, unless the format has no fields."""
        self.counts.text_bytes += texts.nbytes
        count, file = len(texts), np.full(len(texts), self.segment.file, np.int32)
        columns = {"text": text_column(texts), "file": to_arrow(file), "line": to_arrow(lines)}
        read = {field.column: column for field, column in zip(self.fields, values, strict=False)}
        if self.options.exclude_ids and (rounded := rounded_ids(read.get("id", []))):
            raise self.failure(int(lines[min(rounded)]), rounded[min(rounded)])
        for name in self.columns:
            column, default = as_strings(read.get(name, pa.nulls(count))), self._default(name)
            if name == "source" and name in read and "" in column.unique().to_pylist():
                column = pa.array([value or None for value in column.to_pylist()], column.type)
            if default and column.null_count == count:
                column = repeated(default, count)
            elif default and column.null_count:
                column = column.fill_null(default)
            columns[name] = column
        return Batch.from_pydict(columns)

    def reject(self, line: int, cause: str | Message) -> None:
        """Stop at a bad record, or count and list it, as `on_error` says.

        `cause` says what is wrong and then, if there is a remedy, what to do.
        """
        if self.options.is_id_list:
            raise self.failure(line, cause)
        if self.options.on_error == "stop":
            raise self.failure(
                line, Message("{}. To leave such records out, use {on_error:skip}", cause)
            )
        self.counts.rejected += 1
        # The list spells options as flags, even if the caller is Python.
        listed = cause.render(as_flag) if isinstance(cause, Message) else cause
        inside = f"in {self.member}, " if self.member else ""
        self.list_reject(Reject(self.segment.file, line, inside + listed))

    def reject_too_long(self, line: int) -> None:
        self.reject(line, self.too_long())

    def failure(self, line: int, cause: str | Message) -> BpeSparkError:
        """Return an error that names the file and the line, counted from the file's start."""
        file, line = self.segment.input, self.lines_before() + line
        return refusal("{}, {} {}: {}.", file.label or file.location, self.unit, line, cause)

    def too_long(self) -> Message:
        """Return the cause for a record that is over `max_document_bytes`."""
        return Message(
            "the record is over the limit of {:,} bytes. "
            "Raise {max_document_bytes}, or cut a text file into documents with {split_on}",
            self.options.max_document_bytes,
        )

    def undecodable(self, offset: int | None) -> Message:
        """Return the cause for invalid bytes at `offset` in the file, after decompression."""
        if offset is None:  # the format is UTF-8 by definition
            return Message("invalid UTF-8")
        place = f" at byte offset {offset}" if self.encoding == "utf-8" else ""
        what = self.encoding.upper() + place
        return Message("invalid {}. {}", what, self.encoding_remedy)

    @property
    def encoding_remedy(self) -> Message:
        if self.options.is_id_list:
            return Message("Save the list as UTF-8")
        return Message("Name the file's encoding with {encoding}")

    def encode_text(self, text: str) -> bytes:
        """Encode a text as UTF-8. A lone surrogate becomes U+FFFD, and is counted."""
        try:
            return text.encode()
        except UnicodeEncodeError:
            mended, count = SURROGATE.subn("\ufffd", text)
            self.counts.replaced_surrogates += count
            return mended.encode()

    def is_decodable(self, data: bytes, line: int, offset: int | None) -> bool:
        """Return whether a record that starts at `offset` is UTF-8, and reject it if it is not."""
        try:
            if not data.isascii():
                data.decode()
        except UnicodeDecodeError as error:
            self.reject(line, self.undecodable(None if offset is None else offset + error.start))
            return False
        return True

    @cached_property
    def _from_folders(self) -> dict[str, str | None]:
        """The values from folders' names, by column. Only a field named in an option has one."""
        named = (field for field in self.carried_fields if field.is_required)
        return {field.column: self.segment.input.folder_fields.get(field.name) for field in named}

    def _default(self, column: str) -> str:
        """Return a column's value for the records that have none."""
        if value := self._from_folders.get(column):
            return printable(value)
        if column == "id" and self.options.id_field is None:
            return printable(self.member)
        return self.segment.input.source if column == "source" else ""

    def _accept_list(self, records: list[Record]) -> Iterator[Batch]:
        texts, lines, rows, _ = zip(*records, strict=True)
        values = list(map(list, zip(*rows, strict=True)))
        return self.accept(Texts.of(texts), np.array(lines, np.int64), values)
