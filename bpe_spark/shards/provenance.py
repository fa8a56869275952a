"""Write and read a shard's provenance table, which has each document's origin and length.

Every column of a batch but its tokens is stored here, and comes back when the shard is mixed. So a
conversation keeps its ranges of loss.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bpe_spark.arrays import I64, offsets_of
from bpe_spark.errors import refusal
from bpe_spark.readers.batch import Batch, joined, to_arrow, to_numpy
from bpe_spark.readers.rebatch import Rebatcher
from bpe_spark.shards.loss_mask import LOSS
from bpe_spark.shards.shard import Shard, open_arrow
from bpe_spark.storage.manifest import REWRITE

PLACES = ("start", "remainder_start")  # with best-fit packing: see `packing`
# A task that starts inside a file counts lines from there. Until a staged shard is renumbered, this
# column has the number of such a document's input split, and -1 for any other.
LINES_FROM = "lines_from"
# With `deduplicate`, so that an append need not decode the shards. See `dedup.keys`.
TEXT_HASH, MASK_HASH = "text_xxh3_128", "mask_hash"
DOCUMENT_HASH = "document_hash"  # which decides its place in a mix: see `keys.document_hashes`
FOLDER = "folder"  # in a mix, the name of the folder that it was drawn from
ADDRESS = "address"  # in an index, where its tokens are: see `shard.IndexedShards`
_STORED_TYPES = {
    "source": pa.string(),
    "file": pa.string(),
    "line": pa.int64(),
    "id": pa.string(),
    "tokens": pa.int64(),
}
_GROUP_ROWS = 1 << 13
_REPEATING = ["source", "file", FOLDER]


class Provenance(NamedTuple):
    """The origin of a document. `source` is the input as it was given, and `line` counts from 1."""

    source: str
    file: str
    line: int
    id: str | None


@contextmanager
def table_writer(
    shard: Shard, name: str, schema: pa.Schema, **pages: Any
) -> Iterator[Callable[[Batch], None]]:
    """Write the schema's columns of each batch as a row group."""
    with (
        shard.create(name) as file,
        pq.ParquetWriter(
            file,
            schema,
            compression="zstd",
            use_dictionary=_REPEATING,
            write_statistics=False,
            **pages,
        ) as writer,
    ):
        yield lambda batch: writer.write_batch(batch.select(schema.names).cast(schema))


@contextmanager
def provenance_writer(shard: Shard) -> Iterator[Callable[[Batch], None]]:
    """Write the table in row groups of one length, so that batching does not change its bytes."""
    groups, write = Rebatcher(_GROUP_ROWS), None

    def write_group(rows: Batch) -> None:
        nonlocal write
        if write is None:
            carried = {
                field.name: field.type for field in rows.schema if field.name not in _STORED_TYPES
            }
            if LOSS in carried:  # Parquet gives a list's item another name, which would show
                carried[LOSS] = pa.large_list(pa.int64())
            schema = pa.schema(_STORED_TYPES | carried)
            write = stack.enter_context(table_writer(shard, shard.provenance_name, schema))
        write(rows)

    def add(rows: Batch) -> None:
        for group in groups.add(pa.concat_batches([rows])):  # an ID may share its text's buffer
            write_group(group)

    with ExitStack() as stack:
        yield add
        for group in groups.flush():
            write_group(group)


def carried_schema(shard: Shard) -> pa.Schema:
    """Return the columns that the shard's documents have in a batch, besides their tokens."""
    with _open(shard) as table:
        return pa.schema(
            field.with_type(pa.large_string()) if field.type == pa.string() else field
            for field in table.schema_arrow
            if field.name not in ("tokens", *PLACES)
        )


def read_numbers(shard: Shard, *columns: str) -> list[I64]:
    with _open(shard) as table:
        rows = table.read(columns, use_threads=False)
    return [to_numpy(rows[name].combine_chunks()) for name in columns]


def read_rows(
    shard: Shard, start: int, stop: int, columns: Sequence[str] | None = None
) -> Iterator[Batch]:
    """Yield the table's rows for a range of documents, a row group at a time."""
    with _open(shard) as table:
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        offsets = offsets_of([group.num_rows for group in groups])
        for group in range(offsets.searchsorted(start, "right") - 1, offsets.searchsorted(stop)):
            rows, before = table.read_row_group(group, columns, use_threads=False), offsets[group]
            yield from rows[max(start - before, 0) : stop - before].to_batches()


def read_table(shard: Shard, columns: Sequence[str] | None = None) -> Batch:
    return joined(list(read_rows(shard, 0, shard.documents, columns)))


def read_loss(shard: Shard) -> tuple[Batch, I64]:
    """Read all documents' `loss` ranges, if they have any, and their lengths."""
    columns = ["tokens", LOSS] if LOSS in carried_schema(shard).names else ["tokens"]
    rows = read_table(shard, columns)
    return rows, to_numpy(rows["tokens"])


def read_origins(shard: Shard, start: int, stop: int) -> Batch:
    """Read the `Provenance` of a range of documents."""
    return joined(list(read_rows(shard, start, stop, Provenance._fields)))


def origins_of(shard: Shard, documents: I64) -> Batch:
    """Read the `Provenance` of documents that lie near each other, in any order."""
    first = documents.min()
    return read_origins(shard, first, documents.max() + 1).take(to_arrow(documents - first))


@contextmanager
def _open(shard: Shard) -> Iterator[pq.ParquetFile]:
    if shard.table is not None:
        yield pq.ParquetFile(pa.BufferReader(shard.table))
        return
    with shard.reading(shard.provenance_name) as location, open_arrow(location) as file:
        try:
            yield pq.ParquetFile(file)
        except (ValueError, OSError) as error:
            raise refusal("Cannot read {}: {}. {}", location, error, REWRITE) from error
