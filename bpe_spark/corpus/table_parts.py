"""What a Delta or Iceberg table says of one of its files, which the file alone does not."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # a plan of other files is made without pyarrow
    import pyarrow as pa

    from bpe_spark.corpus.deletes import Deletes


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
    """Of every column that is not a struct, with the path down to it."""
    import pyarrow as pa

    for column in columns:
        if pa.types.is_struct(column.kind):
            for name, path in dotted_names(column.children):
                yield f"{column.name}.{name}", (column, *path)
        else:
            yield column.name, (column,)


def field_number(field: pa.Field) -> int | None:
    number = (field.metadata or {}).get(b"PARQUET:field_id")
    return None if number is None else int(number)
