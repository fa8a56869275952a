"""What a Delta or Iceberg table says of one of its files, which the file alone does not."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # a plan of other files is made without pyarrow
    import pyarrow as pa

    from bpe_spark.readers.deletes import Deletes


class Identity(NamedTuple):
    """How to find a column in a file: by its number if both have one, and else by these names.

    `default` is its value, as text, in a file that lacks it.
    """

    number: int | None = None
    names: tuple[str, ...] = ()
    default: str | None = None


class TableColumn(NamedTuple):
    """`children` are those of its Arrow type: a struct's fields, or what a list or map holds."""

    name: str
    kind: pa.DataType
    identity: Identity
    children: tuple[TableColumn, ...]


TableColumns = tuple[TableColumn, ...]
Partition = tuple[tuple[str, str | None], ...]  # the names of columns, and their values as text


class FileInTable(NamedTuple):
    """It speaks only of the columns that may be read.

    `mapped` has those fields that Delta stores under other names, each with that name.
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
    """Every column and every field of a struct, with the path down to it."""
    import pyarrow as pa

    for column in columns:
        yield column.name, (column,)
        if pa.types.is_struct(column.kind):
            for name, path in dotted_names(column.children):
                yield f"{column.name}.{name}", (column, *path)


def leaf_names(columns: TableColumns) -> list[str]:
    """The dotted names to offer in a message: all but those of structs."""
    import pyarrow as pa

    return [name for name, path in dotted_names(columns) if not pa.types.is_struct(path[-1].kind)]


def paths_to(columns: TableColumns, field: str) -> list[TableColumns]:
    """The columns that hold a field. It may name a struct, or a key inside a map or JSON."""
    import pyarrow as pa

    paths = list(dotted_names(columns))
    return [path for name, path in paths if name == field] or [
        path
        for name, path in paths
        if field.startswith(f"{name}.") and isinstance(path[-1].kind, pa.MapType | pa.JsonType)
    ]


def field_number(field: pa.Field) -> int | None:
    number = (field.metadata or {}).get(b"PARQUET:field_id")
    return None if number is None else int(number)
