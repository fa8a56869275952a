"""Read the documents of a Parquet or Arrow table."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Texts, offsets_of
from bpe_spark.corpus.batch import BATCH_BYTES, Batch
from bpe_spark.corpus.content import Content
from bpe_spark.corpus.formats.table_files import open_table, value_lengths
from bpe_spark.corpus.records.columns import BYTES_TYPES, holds_text, missing_field, taken
from bpe_spark.corpus.sink import RecordSink
from bpe_spark.corpus.splits import TableColumns
from bpe_spark.corpus.streams import DamagedError
from bpe_spark.corpus.utf8 import invalid_texts
from bpe_spark.errors import Message


class _Column(NamedTuple):
    path: list[str]  # empty if two columns share the name
    kind: pa.DataType
    number: int | None = None  # Iceberg's, which outlasts a change of name


_Columns = dict[str, _Column]


def read_table(content: Content, sink: RecordSink) -> Iterator[Batch]:
    segment, options = sink.segment, sink.options
    with open_table(content) as table:
        sink.unit, sink.lines_before = "row", lambda: table.rows_before(segment.start)
        columns = _columns(table.schema, [])
        if not columns:
            return
        added: set[str] = set()
        if segment.input.columns is not None:
            columns, added = _as_in_table(columns, segment.input.columns)
        if options.text_field in added and not options.reads_fields:
            sink.lines = table.rows_before(segment.end or len(table.group_weights()))
            sink.lines -= sink.lines_before()
            sink.counts.empty += sink.lines
            return
        text_path = [] if options.reads_fields else _text_path(columns, options.text_field)
        for field in sink.required_fields:
            if field.name not in {*columns, *added}:
                raise DamagedError(missing_field(field.name, columns, field.option))
        sink.check_types({name: column.kind for name, column in columns.items()})
        paths = [columns[field.name].path if field.name in columns else [] for field in sink.fields]
        wanted = [path for path in (text_path, *paths) if path] or [table.schema.names[:1]]
        passed = 0
        sink.share_read = lambda: passed / table.row_count(segment, rows)
        for rows in table.batches(segment.start, segment.end, wanted):
            rows.select(list({path[0] for path in wanted})).validate()
            column, *others = (
                _column(rows, path) if path else pa.nulls(len(rows)) for path in (text_path, *paths)
            )
            for start, end in _runs([column, *others]):
                lines, passed = np.arange(end - start) + passed + 1, passed + end - start
                values = [_laid_out(other[start:end]) for other in others]
                texts = Texts.from_arrow(_laid_out(column[start:end]))
                yield from _accept(texts, lines, values, sink)
        sink.lines = passed


def _columns(fields: Iterable[pa.Field], parents: list[str]) -> _Columns:
    """The path and type of every column that is not a struct, by dotted name."""
    columns: _Columns = {}
    for field in fields:
        path = [*parents, field.name]
        if pa.types.is_struct(field.type):
            columns |= _columns(field.type, path)
        else:
            name, number = ".".join(path), (field.metadata or {}).get(b"PARQUET:field_id")
            own = [] if name in columns else path
            columns[name] = _Column(own, field.type, int(number) if number else None)
    return columns


def _as_in_table(stored: _Columns, wanted: TableColumns) -> tuple[_Columns, set[str]]:
    """The file's columns under the table's names, and those that the table has gained since."""
    numbered = {column.number: column for column in stored.values() if column.number}
    columns, added = {}, set()
    for name, number in wanted:
        if found := numbered.get(number) if number and numbered else stored.get(name):
            columns[name] = found
        elif numbered or not number:  # else Iceberg imported the file, and it may be renamed
            added.add(name)
    return columns, added


def _text_path(columns: _Columns, name: str) -> list[str]:
    if name not in columns:
        raise DamagedError(missing_field(name, columns))
    path, kind, _ = columns[name]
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


def _runs(columns: list[pa.Array]) -> Iterator[tuple[int, int]]:
    """Ranges of rows that hold about a batch of text."""
    start, count = 0, len(columns[0])
    lengths = [value_lengths(column) for column in columns if holds_text(column.type)]
    offsets = offsets_of(np.array(lengths, np.int64).sum(0))
    while start < count:
        end = min(int(np.searchsorted(offsets, offsets[start] + 2 * BATCH_BYTES)), count)
        yield start, end
        start = end


def _accept(texts: Texts, lines: I64, values: list[pa.Array], sink: RecordSink) -> Iterator[Batch]:
    valid = np.ones(len(texts), bool)
    for row, error in invalid_texts(texts):
        valid[row] = False
        sink.reject(int(lines[row]), f"invalid UTF-8 at byte offset {error.start} of the text")
    if not valid.all():
        kept = np.flatnonzero(valid)
        texts, lines = texts.take(kept), lines[kept]
        values = [taken(column, kept) for column in values]
    return sink.accept(texts, lines, values)
