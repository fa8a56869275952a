"""Every record of a segment ends here: as a document in a batch, as empty, or as a reject."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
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
from bpe_spark.readers.options import ReadOptions, RecordField
from bpe_spark.readers.splits import Segment
from bpe_spark.readers.stats import Counts, Reject

MoreColumns = Mapping[str, Ranges | Array]  # of a batch, with a row for each text


class Record(NamedTuple):
    text: bytes
    line: int
    # Of the sink's fields, if it has any. For a loss mask the record follows, or its watched keys.
    values: Sequence[Any] = ()
    size: int = 0  # about how many bytes those have, if the text is to be made from them


@dataclass
class RecordSink:
    """`columns` are those that its batches are to have, besides the text and its place.

    `lines_before` counts the file's lines before the segment, which may be slow. The reader of a
    format that can be cut sets `lines` to the segment's own. `share_read` says how far the reader
    has come in the segment. In an archive, `member` is the name of what is being read, and the ID
    of any document that has none.
    """

    batch_bytes: ClassVar[int] = BATCH_BYTES
    batch_rows: ClassVar[int] = BATCH_ROWS

    segment: Segment
    options: ReadOptions
    list_reject: Callable[[Reject], object]
    columns: Collection[str] = ()
    find_split_point: SplitPointFinder | None = None
    lines: int = 0
    encoding: str = "utf-8"
    unit: str = "line"
    lines_before: Callable[[], int] = int
    share_read: Callable[[], float] = float
    counts: Counts = field(default_factory=Counts)
    member: str = ""
    has_blank_nulls: bool = False  # as in a CSV, where "" is also a missing value
    unread: list[tuple[str, str]] = field(default_factory=list)  # of an archive's members

    @cached_property
    def carried_fields(self) -> list[RecordField]:
        return [own for own in self.options.carried_fields if own.column in self.columns]

    @cached_property
    def fields(self) -> list[RecordField]:
        """Those to read from each record, besides any text."""
        others = self.options.document_fields if self.options.reads_fields else ()
        return [*self.carried_fields, *others]

    @cached_property
    def required_fields(self) -> list[RecordField]:
        """Those that a file with a schema must have, since its folder does not give them."""
        given = self.segment.input.folder_fields
        return [own for own in self.options.fields if own.is_required and own.name not in given]

    @cached_property
    def main_field(self) -> str:
        """What a header must name, and what the text of a text file stands for."""
        options = self.options
        names = [options.main_field, *reversed(options.template.fields)]
        in_file = (name for name in names if name not in self.segment.input.folder_fields)
        return next(in_file, options.main_field)

    def check_types(self, types: Mapping[str, pa.DataType]) -> None:
        """Refuse a schema that cannot serve. A lone text field is its reader's to check."""

    def accept(self, texts: Texts, lines: I64, values: Sequence[Column] = ()) -> Iterator[Batch]:
        """Count records whose texts are valid UTF-8, and yield those that are documents."""
        return self.accept_texts(texts, lines, values, {})

    def accept_texts(
        self, texts: Texts, lines: I64, values: Sequence[Column], more: MoreColumns
    ) -> Iterator[Batch]:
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
        for name, column in more.items():
            as_arrow = range_column if isinstance(column, Ranges) else to_arrow
            batch = batch.append_column(name, as_arrow(column.take(kept)))  # type: ignore[arg-type]
        yield batch

    def accept_each(self, records: Iterable[Record]) -> Iterator[Batch]:
        """Like `accept`, for records that come one by one."""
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
        """`values` has a column for each of the fields, unless the format has no fields."""
        self.counts.text_bytes += texts.nbytes
        count, file = len(texts), np.full(len(texts), self.segment.file, np.int32)
        columns = {"text": text_column(texts), "file": to_arrow(file), "line": to_arrow(lines)}
        found = {own.column: column for own, column in zip(self.fields, values, strict=False)}
        if self.options.exclude_ids and (rounded := rounded_ids(found.get("id", []))):
            raise self.failure(int(lines[min(rounded)]), rounded[min(rounded)])
        for name in self.columns:
            column, default = as_strings(found.get(name, pa.nulls(count))), self._default(name)
            if name == "source" and name in found and "" in column.unique().to_pylist():
                column = pa.array([value or None for value in column.to_pylist()], column.type)
            if default and column.null_count == count:
                column = repeated(default, count)
            elif default and column.null_count:
                column = column.fill_null(default)
            columns[name] = column
        return Batch.from_pydict(columns)

    def reject(self, line: int, cause: str | Message) -> None:
        """`cause` says what is wrong and then, if there is a remedy, what to do."""
        if self.options.is_id_list:
            raise self.failure(line, cause)
        if self.options.on_error == "stop":
            raise self.failure(
                line, Message("{}. To leave such records out, use {on_error:skip}", cause)
            )
        self.counts.rejected += 1
        listed = cause.render(as_flag) if isinstance(cause, Message) else cause  # whoever calls
        inside = f"in {self.member}, " if self.member else ""
        self.list_reject(Reject(self.segment.file, line, inside + listed))

    def reject_too_long(self, line: int) -> None:
        self.reject(line, self.too_long())

    def failure(self, line: int, cause: str | Message) -> BpeSparkError:
        file, line = self.segment.input, self.lines_before() + line
        return refusal("{}, {} {}: {}.", file.label or file.location, self.unit, line, cause)

    def too_long(self) -> Message:
        return Message(
            "the record is over the limit of {:,} bytes. "
            "Raise {max_document_bytes}, or cut a text file into documents with {split_on}",
            self.options.max_document_bytes,
        )

    def undecodable(self, offset: int | None) -> Message:
        """`offset` counts from the start of the file, after decompression."""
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
        """A lone surrogate becomes U+FFFD, and is counted."""
        try:
            return text.encode()
        except UnicodeEncodeError:
            mended, count = SURROGATE.subn("\ufffd", text)
            self.counts.replaced_surrogates += count
            return mended.encode()

    def is_decodable(self, data: bytes, line: int, offset: int | None) -> bool:
        """Rejects a record that is not. It starts at `offset`."""
        try:
            data.isascii() or data.decode()
        except UnicodeDecodeError as error:
            self.reject(line, self.undecodable(None if offset is None else offset + error.start))
            return False
        return True

    @cached_property
    def _from_folders(self) -> dict[str, str | None]:
        """By column. Only a field that was asked for by name may come from a folder."""
        given = self.segment.input.folder_fields
        return {own.column: given.get(own.name) for own in self.carried_fields if own.is_required}

    def _default(self, column: str) -> str:
        if value := self._from_folders.get(column):
            return printable(value)
        if column == "id" and self.options.id_field is None:
            return printable(self.member)
        return self.segment.input.source if column == "source" else ""

    def _accept_list(self, records: list[Record]) -> Iterator[Batch]:
        texts, lines, rows, _ = zip(*records, strict=True)
        values = list(map(list, zip(*rows, strict=True)))
        return self.accept(Texts.of(texts), np.array(lines, np.int64), values)
