"""Read the documents of a Parquet or Arrow table."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Array, Texts, offsets_of
from bpe_spark.chat.messages import SIDE_FIELDS
from bpe_spark.corpus.batch import Batch
from bpe_spark.corpus.content import Content
from bpe_spark.corpus.deletes import deleted_rows
from bpe_spark.corpus.formats.table_files import TableFile, open_table, value_lengths
from bpe_spark.corpus.formats.table_view import TableView
from bpe_spark.corpus.records.columns import BYTES_TYPES, holds_text, missing_field, taken
from bpe_spark.corpus.sink import RecordSink
from bpe_spark.corpus.splits import Segment
from bpe_spark.corpus.streams import DamagedError
from bpe_spark.corpus.utf8 import invalid_texts
from bpe_spark.errors import Message


class _Column(NamedTuple):
    path: list[str]  # empty if two columns share the name
    kind: pa.DataType


_Columns = dict[str, _Column]


def read_table(content: Content, sink: RecordSink) -> Iterator[Batch]:
    segment, options = sink.segment, sink.options
    with open_table(content, sink.batch_bytes) as file:
        sink.unit, sink.lines_before = "row", lambda: file.rows_before(segment.start)
        table = TableView(file, segment.input.table) if segment.input.table else file
        columns = _columns(table.schema, [])
        if not columns:
            return
        text_path = [] if options.reads_fields else _text_path(columns, options.text_field)
        for field in sink.required_fields:
            if field.name not in columns:
                raise DamagedError(missing_field(field.name, columns, field.option))
        sink.check_types({name: column.kind for name, column in columns.items()})
        if options.chat_field:  # a record's variables are read as one struct
            columns |= {
                own.name: _Column([own.name], own.type)
                for own in table.schema
                if own.name in SIDE_FIELDS
            }
        paths = [columns[field.name].path if field.name in columns else [] for field in sink.fields]
        wanted = [path for path in (text_path, *paths) if path] or [table.schema.names[:1]]
        passed, bytes_before, deleted = 0, 0, _deleted_lines(file, segment)

        def share_read() -> float:
            nbytes = bytes_before + rows.get_total_buffer_size() * end / len(rows)
            return float(nbytes / max(table.decoded_bytes(segment, rows), 1))

        sink.share_read = share_read
        for rows in table.batches(segment.start, segment.end, wanted):
            rows.select(list({path[0] for path in wanted})).validate()
            column, *others = (
                _column(rows, path) if path else pa.nulls(len(rows)) for path in (text_path, *paths)
            )
            for start, end in _runs([column, *others], 2 * sink.batch_bytes):
                lines, passed = np.arange(end - start) + passed + 1, passed + end - start
                values = [_laid_out(other[start:end]) for other in others]
                texts = Texts.from_arrow(_laid_out(column[start:end]))
                yield from _accept(texts, lines, values, _is_live(lines, deleted), sink)
            bytes_before += rows.get_total_buffer_size()
        sink.lines = passed


def _columns(fields: Iterable[pa.Field], parents: list[str]) -> _Columns:
    """The path and type of every column that is not a struct, by dotted name."""
    columns: _Columns = {}
    for field in fields:
        path = [*parents, field.name]
        if pa.types.is_struct(field.type):
            columns |= _columns(field.type, path)
        else:
            name = ".".join(path)
            columns[name] = _Column([] if name in columns else path, field.type)
    return columns


def _deleted_lines(file: TableFile, segment: Segment) -> I64:
    """Sorted, and counted from the segment's first row as its lines are."""
    part = segment.input.table
    if not part or not part.deletes:
        return np.zeros(0, np.int64)
    row_count = file.rows_before(len(file.group_weights()))
    rows = deleted_rows(part.deletes, segment.input.location, row_count)
    return rows + 1 - file.rows_before(segment.start)


def _is_live(lines: I64, deleted: I64) -> Array:
    """`lines` run on by one."""
    first, last = np.searchsorted(deleted, [lines[0], lines[-1] + 1])
    is_live = np.ones(len(lines), bool)
    is_live[deleted[first:last] - lines[0]] = False
    return is_live


def _text_path(columns: _Columns, name: str) -> list[str]:
    if name not in columns:
        raise DamagedError(missing_field(name, columns))
    path, kind = columns[name]
    if not path:
        raise DamagedError(f"it has two fields named {name!r}. Rename one")
    if not holds_text(kind):
        cause = f"the field {name!r} holds {kind}, not strings"
        raise DamagedError(Message("{}. Choose another with {text_field}", cause))
    return path


def _column(rows: pa.RecordBatch, path: list[str]) -> pa.Array:
    """Arrow trusts a file's offsets, so they are checked here. `_accept` checks the UTF-8."""
    column = rows.column(path[0])
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    if pa.types.is_dictionary(column.type) and holds_text(column.type):
        entries = column.dictionary.cast(pa.large_binary())
        column = pa.DictionaryArray.from_arrays(column.indices, entries, safe=False)
    elif holds_text(column.type) and column.type in BYTES_TYPES:
        column = column.view(BYTES_TYPES[column.type])
    column.validate(full=True)
    return column


def _laid_out(column: pa.Array) -> pa.Array:
    """A run at a time, since a dictionary or views may repeat one long text in every row."""
    is_text = holds_text(column.type) and column.type != pa.null()
    return column.cast(pa.large_binary()) if is_text else column


def _runs(columns: list[pa.Array], most_bytes: int) -> Iterator[tuple[int, int]]:
    """Ranges of rows that hold about a batch of text."""
    start, count = 0, len(columns[0])
    lengths = [value_lengths(column) for column in columns if holds_text(column.type)]
    offsets = offsets_of(np.array(lengths, np.int64).sum(0))
    while start < count:
        end = min(int(np.searchsorted(offsets, offsets[start] + most_bytes)), count)
        yield start, end
        start = end


def _accept(
    texts: Texts, lines: I64, values: list[pa.Array], is_live: Array, sink: RecordSink
) -> Iterator[Batch]:
    valid = is_live.copy()
    for row, error in invalid_texts(texts):
        if is_live[row]:
            valid[row] = False
            sink.reject(int(lines[row]), f"invalid UTF-8 at byte offset {error.start} of the text")
    if not valid.all():
        kept = np.flatnonzero(valid)
        texts, lines = texts.take(kept), lines[kept]
        values = [taken(column, kept) for column in values]
    return sink.accept(texts, lines, values) if len(lines) else iter(())
