"""Read the documents of a Parquet or Arrow table."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Array, Texts, offsets_of
from bpe_spark.errors import Message
from bpe_spark.readers.batch import Batch
from bpe_spark.readers.content import Content
from bpe_spark.readers.deletes import deleted_rows
from bpe_spark.readers.filter.columns import (
    BYTES_TYPES,
    Column,
    holds_json,
    holds_text,
    missing_field,
    python_values,
    taken,
)
from bpe_spark.readers.formats.json_records import find_field, text_of
from bpe_spark.readers.formats.table_files import TableFile, open_table, value_lengths
from bpe_spark.readers.formats.table_view import TableView
from bpe_spark.readers.sink import RecordSink
from bpe_spark.readers.splits import Segment
from bpe_spark.readers.streams import DamagedError
from bpe_spark.readers.table_parts import (
    Identity,
    TableColumns,
    dotted_names,
    leaf_names,
    paths_to,
    table_columns,
)
from bpe_spark.readers.utf8 import invalid_texts


class _Field(NamedTuple):
    """Where a field is stored in a table. One that the table lacks has no path."""

    name: str = ""
    path: tuple[str, ...] = ()
    kind: pa.DataType = pa.null()  # also null if the values may differ in type
    is_json: bool = False  # whether it is read as a JSON record's field is


def read_table(content: Content, sink: RecordSink) -> Iterator[Batch]:
    segment, options = sink.segment, sink.options
    with open_table(content, sink.batch_bytes) as file:
        sink.unit, sink.lines_before = "row", lambda: file.rows_before(segment.start)
        table = TableView(file, segment.input.table) if segment.input.table else file
        columns = table_columns(table.schema, lambda _: Identity())
        if not columns:
            return
        _require_fields(columns, sink)
        text = _Field() if options.reads_fields else _text_field(columns, options.text_field)
        fields = [text, *(_find_column(columns, field.name) for field in sink.fields)]
        sink.check_types({field.name: field.kind for field in fields})
        watched = options.watched([name for name, _ in dotted_names(columns)])
        fields += [_find_column(columns, name) for name in watched]
        wanted = [list(field.path) for field in fields if field.path] or [table.schema.names[:1]]
        rows_read, bytes_before, deleted = 0, 0, _deleted_lines(file, segment)

        def share_read() -> float:
            nbytes = bytes_before + rows.get_total_buffer_size() * end / len(rows)
            return float(nbytes / max(table.decoded_bytes(segment, rows), 1))

        sink.share_read = share_read
        for rows in table.batches(segment.start, segment.end, wanted):
            rows.select(list({path[0] for path in wanted})).validate()
            stored = [_column(rows, field.path) for field in fields]
            for start, end in _row_ranges(stored, 2 * sink.batch_bytes):
                lines = np.arange(end - start) + rows_read + 1
                rows_read += end - start
                values = list(map(_values, fields, (column[start:end] for column in stored)))
                if watched:  # their columns become one column of records
                    records = zip(*map(python_values, values[-len(watched) :]), strict=True)
                    del values[-len(watched) :]
                    values.append([dict(zip(watched, record, strict=True)) for record in records])
                yield from _accept(values[0], lines, values[1:], _is_live(lines, deleted), sink)
            bytes_before += rows.get_total_buffer_size()
        sink.lines = rows_read


def _require_fields(columns: TableColumns, sink: RecordSink) -> None:
    """Refuse a table that lacks a required field, or has it twice."""
    for field in sink.required_fields:
        if not (paths := paths_to(columns, field.name)):
            raise DamagedError(missing_field(field.name, leaf_names(columns), field.option))
        if len(paths) > 1:
            raise DamagedError(f"it has two fields named {field.name!r}. Rename one")


def _find_column(columns: TableColumns, name: str) -> _Field:
    if len(paths := paths_to(columns, name)) != 1:
        return _Field(name)
    path, kind = tuple(column.name for column in paths[0]), paths[0][-1].kind
    is_json = holds_json(kind) or ".".join(path) != name
    return _Field(name, path, pa.null() if is_json else kind, is_json)


def _deleted_lines(file: TableFile, segment: Segment) -> I64:
    """Return the table's deleted rows, sorted and numbered as the segment's lines are."""
    in_table = segment.input.table
    if not in_table or not in_table.deletes:
        return np.zeros(0, np.int64)
    row_count = file.rows_before(len(file.group_weights()))
    rows = deleted_rows(in_table.deletes, segment.input.location, row_count)
    return rows + 1 - file.rows_before(segment.start)


def _is_live(lines: I64, deleted: I64) -> Array:
    """Return a mask of the lines, which are consecutive, that are not deleted."""
    first, last = np.searchsorted(deleted, [lines[0], lines[-1] + 1])
    is_live = np.ones(len(lines), bool)
    is_live[deleted[first:last] - lines[0]] = False
    return is_live


def _text_field(columns: TableColumns, name: str) -> _Field:
    """Find the text's column, and refuse a table in which it is missing or holds no strings."""
    field = _find_column(columns, name)
    if not field.path:
        raise DamagedError(missing_field(name, leaf_names(columns)))
    if not holds_text(field.kind):
        cause = f"the field {name!r} holds {field.kind}, not strings"
        raise DamagedError(
            Message("{}. Choose another with {text_field}, dotted if it is nested", cause)
        )
    return field


def _column(rows: pa.RecordBatch, path: tuple[str, ...]) -> pa.Array:
    """Return the column at this path, with its strings as bytes.

    Arrow trusts a file's offsets, so they are checked here. `_accept` checks the UTF-8.
    """
    if not path:
        return pa.nulls(len(rows))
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


def _values(field: _Field, column: pa.Array) -> Column:
    """Expand a column to the values that a sink takes.

    Give it few rows at once, since a dictionary or views may repeat one long text in every row.
    """
    if field.is_json:
        try:
            records = python_values(column)
        except (ValueError, RecursionError) as error:
            problem = f"the field {field.name!r} has the type JSON, and a value that is no JSON"
            raise DamagedError(f"{problem} ({error}). Write that column as strings") from None
        for key in reversed(".".join(field.path).split(".")):
            records = [{key: value} for value in records]
        return [find_field(record, field.name) for record in records]
    if pa.types.is_dictionary(column.type) and not holds_text(column.type):
        return column.dictionary_decode()
    is_text = holds_text(column.type) and column.type != pa.null()
    return column.cast(pa.large_binary()) if is_text else column


def _row_ranges(columns: list[pa.Array], most_bytes: int) -> Iterator[tuple[int, int]]:
    """Yield ranges of rows that each hold about `most_bytes` of text."""
    start, count = 0, len(columns[0])
    stored = (
        column.storage if isinstance(column.type, pa.JsonType) else column for column in columns
    )
    lengths = (value_lengths(column) for column in stored if holds_text(column.type))
    offsets = offsets_of(sum(lengths, np.zeros(count, np.int64)))
    while start < count:
        end = min(int(np.searchsorted(offsets, offsets[start] + most_bytes)), count)
        yield start, end
        start = end


def _accept(
    column: Column, lines: I64, values: list[Column], is_live: Array, sink: RecordSink
) -> Iterator[Batch]:
    """Hand the rows to the sink, but for those that are deleted or whose text is bad."""
    valid = is_live.copy()
    if isinstance(column, list):
        encoded = [b""] * len(column)
        for row in np.flatnonzero(is_live).tolist():
            text = text_of(column[row], int(lines[row]), sink)
            encoded[row], valid[row] = text or b"", text is not None
        texts = Texts.of(encoded)
    else:
        texts = Texts.from_arrow(column)
    for row, error in invalid_texts(texts):
        if is_live[row]:
            valid[row] = False
            sink.reject(int(lines[row]), f"invalid UTF-8 at byte offset {error.start} of the text")
    if not valid.all():
        kept = np.flatnonzero(valid)
        texts, lines = texts.take(kept), lines[kept]
        values = [taken(column, kept) for column in values]
    return sink.accept(texts, lines, values) if len(lines) else iter(())
