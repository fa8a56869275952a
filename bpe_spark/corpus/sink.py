"""Every record of a segment ends here: as a document in a batch, as empty, or as a reject."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Texts
from bpe_spark.corpus.batch import BATCH_BYTES, BATCH_ROWS, Batch, repeated, text_column, to_arrow
from bpe_spark.corpus.options import ReadOptions, RecordField
from bpe_spark.corpus.splits import Segment
from bpe_spark.corpus.tally import Counts, Reject
from bpe_spark.errors import BpeSparkError, Message, as_flag, named, printable, refusal
from bpe_spark.text.seams import SeamFinder

_FIELDS_SHOWN, _FIELD_NAME_LENGTH = 30, 60


class Record(NamedTuple):
    text: bytes
    line: int
    values: Sequence[str | None] = ()  # of the sink's fields, if it has any


@dataclass
class RecordSink:
    """`columns` are those that its batches are to have, besides the text and its place.

    `lines_before` counts the file's lines before the segment, which may be slow. The reader of a
    format that can be cut sets `lines` to the segment's own. `share_read` says how far the reader
    has come in the segment. In an archive, `member` is the name of what is being read, and the ID
    of any document that has none.
    """

    segment: Segment
    options: ReadOptions
    list_reject: Callable[[Reject], object]
    columns: Collection[str] = ()
    find_seam: SeamFinder | None = None
    lines: int = 0
    encoding: str = "utf-8"
    unit: str = "line"
    lines_before: Callable[[], int] = int
    share_read: Callable[[], float] = float
    counts: Counts = field(default_factory=Counts)
    member: str = ""
    unread: list[tuple[str, str]] = field(default_factory=list)  # of an archive's members

    @cached_property
    def fields(self) -> list[RecordField]:
        """Those to read from each record."""
        return [own for own in self.options.fields if own.column in self.columns]

    @cached_property
    def required_fields(self) -> list[RecordField]:
        """Those that a file with a schema must have, since its folder does not give them."""
        given = self.segment.input.folder_fields
        return [own for own in self.options.fields if own.is_required and own.name not in given]

    def accept(self, texts: Texts, lines: I64, values: Sequence[pa.Array] = ()) -> Iterator[Batch]:
        """Count records that are valid UTF-8, and yield those that are documents."""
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
            lines, values = lines[kept], [column.take(to_arrow(kept)) for column in values]
        self.counts.documents += len(texts)
        yield self.batch(texts, lines, values)

    def accept_each(self, records: Iterable[Record]) -> Iterator[Batch]:
        """Like `accept`, for records that come one by one."""
        held: list[Record] = []
        size = 0
        for record in records:
            if len(record.text) > self.options.max_document_bytes:
                self.reject_too_long(record.line)
                continue
            held.append(record)
            size += len(record.text)
            if size >= BATCH_BYTES or len(held) == BATCH_ROWS:
                yield from self._accept_list(held)
                held, size = [], 0
        if held:
            yield from self._accept_list(held)

    def batch(self, texts: Texts, lines: I64, values: Sequence[pa.Array] = ()) -> Batch:
        """`values` has a column for each of the fields, unless the format has no fields."""
        self.counts.text_bytes += texts.nbytes
        count, file = len(texts), np.full(len(texts), self.segment.file, np.int32)
        columns = {"text": text_column(texts), "file": to_arrow(file), "line": to_arrow(lines)}
        found = {own.column: column for own, column in zip(self.fields, values, strict=False)}
        for name in self.columns:
            column, default = (
                found.get(name, pa.nulls(count)).cast(pa.large_string()),
                self._default(name),
            )
            if default and column.null_count == count:
                column = repeated(default, count)
            elif default and column.null_count:
                column = column.fill_null(default)
            columns[name] = column
        return Batch.from_pydict(columns)

    def reject(self, line: int, cause: str | Message) -> None:
        """`cause` says what is wrong and then, if there is a remedy, what to do."""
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
        return Message("invalid {}. Name the file's encoding with {encoding}", what)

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
        return {own.column: given.get(own.name) for own in self.fields if own.is_required}

    def _default(self, column: str) -> str:
        if value := self._from_folders.get(column):
            return printable(value)
        if column == "id" and self.options.id_field is None:
            return printable(self.member)
        return self.segment.input.source if column == "source" else ""

    def _accept_list(self, records: list[Record]) -> Iterator[Batch]:
        texts, lines, rows = zip(*records, strict=True)
        values = [
            pa.array([row[index] if row else None for row in rows], pa.large_string())
            for index in range(len(self.fields) if any(rows) else 0)
        ]
        return self.accept(Texts.of(texts), np.array(lines, np.int64), values)


def missing_field(name: str, present: Iterable[str], option: str = "text_field") -> Message:
    names = [repr(field[:_FIELD_NAME_LENGTH]) for field in present]
    shown = ", ".join(names[:_FIELDS_SHOWN] + ["..."] * (len(names) > _FIELDS_SHOWN)) or "none"
    return Message(
        "there is no field {!r}; the fields are {}. Choose one with {}", name, shown, named(option)
    )
