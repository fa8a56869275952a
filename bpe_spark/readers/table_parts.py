"""Describe a file as its Delta or Iceberg table does: its columns, partition and deletes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # a plan of other files is made without pyarrow
    import pyarrow as pa

    from bpe_spark.readers.deletes import Deletes


class Identity(NamedTuple):
    """How to find a table's column in a file: by field ID if both have one, or else by name.

    `number` is that ID. `default` is the column's value, as text, in a file that lacks it.
    """

    number: int | None = None
    names: tuple[str, ...] = ()
    default: str | None = None


class TableColumn(NamedTuple):
    """A table's column. `children` are a struct's fields, or a list's or map's items."""

    name: str
    kind: pa.DataType
    identity: Identity
    children: tuple[TableColumn, ...]


TableColumns = tuple[TableColumn, ...]
Partition = tuple[tuple[str, str | None], ...]  # the names of columns, and their values as text


class FileInTable(NamedTuple):
    """What a task needs to read one file as its table does.

    `columns` are only those that may be read. `mapped` pairs each field that Delta stores under
    another name with that name.
    """

    columns: TableColumns
    partition: Partition = ()
    deletes: tuple[Deletes, ...] = ()
    mapped: tuple[tuple[str, str], ...] = ()


def children_of(kind: pa.DataType) -> list[pa.Field]:
    return [kind.field(index) for index in range(kind.num_fields)]


def table_columns(
    fields: Iterable[pa.Field], identify: Callable[[pa.Field], Identity]
) -> TableColumns:
    return tuple(
        TableColumn(f.name, f.type, identify(f), table_columns(children_of(f.type), identify))
        for f in fields
    )


def dotted_names(columns: TableColumns) -> Iterator[tuple[str, TableColumns]]:
    """Yield the name of every column and every field of a struct, with the path down to it."""
    import pyarrow as pa

    for column in columns:
        yield column.name, (column,)
        if pa.types.is_struct(column.kind):
            for name, path in dotted_names(column.children):
                yield f"{column.name}.{name}", (column, *path)


def leaf_names(columns: TableColumns) -> list[str]:
    """List the dotted names to offer in a message, which are all but those of structs."""
    import pyarrow as pa

    return [name for name, path in dotted_names(columns) if not pa.types.is_struct(path[-1].kind)]


def paths_to(columns: TableColumns, field: str) -> list[TableColumns]:
    """Return the paths to the columns that hold a field, which may be a key in a map or JSON."""
    import pyarrow as pa

    paths = list(dotted_names(columns))
    return [path for name, path in paths if name == field] or [
        path
        for name, path in paths
        if field.startswith(f"{name}.") and isinstance(path[-1].kind, pa.MapType | pa.JsonType)
    ]


def field_number(field: pa.Field) -> int | None:
    """Return the field ID that Parquet stores with a column, if there is one."""
    number = (field.metadata or {}).get(b"PARQUET:field_id")
    return None if number is None else int(number)
