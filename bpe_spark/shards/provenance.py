"""Where each document of a shard came from, and how many tokens it has, as a Parquet table."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bpe_spark.arrays import I64, offsets_of
from bpe_spark.errors import refusal
from bpe_spark.shards.batches import lengths_of, to_arrow, to_numpy
from bpe_spark.shards.formats.base import Write
from bpe_spark.shards.formats.parquet import table_writer
from bpe_spark.shards.shard import Shard, open_arrow
from bpe_spark.storage.manifest import REWRITE

_SCHEMA = pa.schema(
    {
        "source": pa.string(),
        "file": pa.string(),
        "line": pa.int64(),
        "id": pa.string(),
        "tokens": pa.int64(),
    }
)


PLACES = ("start", "remainder_start")  # with best-fit packing: see `ordering.packing`


class Provenance(NamedTuple):
    """`source` is the input as it was given, and `line` counts from 1."""

    source: str
    file: str
    line: int
    id: str | None


@contextmanager
def provenance_writer(shard: Shard) -> Iterator[Write]:
    places = [pa.field(name, pa.int64()) for name in PLACES] * shard.layout.is_best_fit
    with table_writer(shard, shard.provenance_name, pa.schema([*_SCHEMA, *places])) as write:
        yield lambda batch: write(batch.append_column("tokens", to_arrow(lengths_of(batch))))


def read_numbers(shard: Shard, *columns: str) -> list[I64]:
    with _open(shard) as table:
        found = table.read(columns, use_threads=False)
    return [to_numpy(found[name].combine_chunks()) for name in columns]


def read_origins(shard: Shard, start: int, stop: int) -> pa.Table:
    """The provenance of a range of documents."""
    with _open(shard) as table:
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        offsets = offsets_of([group.num_rows for group in groups])
        first, last = offsets.searchsorted(start, "right") - 1, offsets.searchsorted(stop)
        found = table.read_row_groups(range(first, last), Provenance._fields, use_threads=False)
    return found.slice(start - offsets[first], stop - start)


@contextmanager
def _open(shard: Shard) -> Iterator[pq.ParquetFile]:
    name = shard.provenance_name + shard.hiding_suffix
    with shard.reading(name) as location, open_arrow(location) as file:
        try:
            yield pq.ParquetFile(file)
        except (ValueError, OSError) as error:
            raise refusal("Cannot read {}: {}. {}", location, error, REWRITE) from error
