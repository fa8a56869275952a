"""Show a Parquet file as its Delta or Iceberg table sees it: with the table's present columns."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from bpe_spark.readers.formats.table_files import Paths, TableFile
from bpe_spark.readers.splits import Segment
from bpe_spark.readers.table_parts import FileInTable, TableColumn, children_of, field_number


class TableView:
    """A table's file, with its columns renamed, added and widened as the table says.

    Deleted rows are still among its rows, so that each row keeps its number.
    """

    def __init__(self, file: TableFile, in_table: FileInTable) -> None:
        self._file, self._columns, self._partition = (
            file,
            in_table.columns,
            dict(in_table.partition),
        )
        empty_columns = [pa.nulls(0, field.type) for field in file.schema]
        self._last_read = pa.RecordBatch.from_arrays(empty_columns, schema=file.schema)
        self.schema = self._as_in_table(self._last_read).schema

    def decoded_bytes(self, segment: Segment, sample: pa.RecordBatch) -> float:
        return self._file.decoded_bytes(segment, self._last_read)

    def batches(self, start: int, end: int | None, paths: Paths) -> Iterator[pa.RecordBatch]:
        stored = [stored_path for path in paths if (stored_path := self._stored_path(path))]
        for rows in self._file.batches(start, end, stored or [self._file.schema.names[:1]]):
            self._last_read = rows
            yield self._as_in_table(rows)

    def _stored_path(self, path: list[str]) -> list[str]:
        """Translate a column's path to the file's names, as far down as the file has it."""
        columns, fields, stored = self._columns, list(self._file.schema), []
        for name in path:
            column = next(column for column in columns if column.name == name)
            if (index := _position(column, fields)) is None:
                break
            stored.append(fields[index].name)
            columns, fields = column.children, children_of(fields[index].type)
        return stored

    def _as_in_table(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        arrays = _table_arrays(
            self._columns, list(rows.schema), rows.columns, len(rows), self._partition
        )
        return pa.RecordBatch.from_arrays(arrays, [column.name for column in self._columns])


def _position(column: TableColumn, fields: list[pa.Field]) -> int | None:
    """Return the index of a table's column among a file's fields, or None if the file lacks it."""
    number, names, _ = column.identity
    numbers = [field_number(field) for field in fields]
    if number is not None and any(field_id is not None for field_id in numbers):
        return numbers.index(number) if number in numbers else None
    matches = [at for at, field in enumerate(fields) if field.name in names]
    if number is None:  # Delta then ignores case, as Spark does
        lowered = [name.lower() for name in names]
        matches += [at for at, field in enumerate(fields) if field.name.lower() in lowered]
    return matches[0] if matches else None


def _table_arrays(
    columns: Sequence[TableColumn],
    fields: list[pa.Field],
    arrays: list[pa.Array],
    count: int,
    partition: Mapping[str, str | None],
) -> list[pa.Array]:
    """Return an array for each column: the file's, or else the partition's value or the default."""
    return [
        _repeated(partition.get(column.name, column.identity.default), column.kind, count)
        if (index := _position(column, fields)) is None
        else _conformed(arrays[index], column)
        for column in columns
    ]


def _repeated(text: str | None, kind: pa.DataType, count: int) -> pa.Array:
    return pa.nulls(count, kind) if text is None else pa.repeat(pa.scalar(text).cast(kind), count)


def _conformed(array: pa.Array, column: TableColumn) -> pa.Array:
    """Give an array the table's fields and types, at every depth. No text is copied."""
    kind = array.type
    if pa.types.is_struct(kind) and pa.types.is_struct(column.kind):
        arrays = _table_arrays(column.children, list(kind), array.flatten(), len(array), {})
        names = [child.name for child in column.children]
        return pa.StructArray.from_arrays(arrays, names, mask=array.is_null())
    if pa.types.is_map(kind) and pa.types.is_map(column.kind):
        keys, items = map(_conformed, (array.keys, array.items), column.children[0].children)
        return pa.MapArray.from_arrays(array.offsets, keys, items, mask=array.is_null())
    if isinstance(array, pa.ListArray | pa.LargeListArray) and len(column.children) == 1:
        values = _conformed(array.values, column.children[0])
        return type(array).from_arrays(array.offsets, values, mask=array.is_null())
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return array.cast(column.kind) if is_number else array  # a table may widen its numbers
