"""Where each document of a shard came from, and how many tokens it has, as a Parquet table."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe_spark.arrays import I64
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


class Provenance(NamedTuple):
    """`source` is the input as it was given, and `line` counts from 1."""

    source: str
    file: str
    line: int
    id: str | None


@contextmanager
def provenance_writer(shard: Shard) -> Iterator[Write]:
    with table_writer(shard, shard.provenance_name, _SCHEMA) as write:
        yield lambda batch: write(batch.append_column("tokens", to_arrow(lengths_of(batch))))


def read_ends(shard: Shard) -> I64:
    """The place after each document. Not every format keeps that itself."""
    with _open(shard) as table:
        lengths = table.read(["tokens"], use_threads=False).column(0).combine_chunks()
    return np.cumsum(to_numpy(lengths))


def read_provenance(shard: Shard, document: int) -> Provenance:
    with _open(shard) as table:
        group = 0
        while document >= (rows := table.metadata.row_group(group).num_rows):
            group, document = group + 1, document - rows
        found = table.read_row_group(group, Provenance._fields, use_threads=False)
    return Provenance(**found.slice(document, 1).to_pylist()[0])


@contextmanager
def _open(shard: Shard) -> Iterator[pq.ParquetFile]:
    location = shard.folder / shard.provenance_name
    with open_arrow(location) as file:
        try:
            yield pq.ParquetFile(file)
        except (ValueError, OSError) as error:
            raise refusal("Cannot read {}: {}. {}", location, error, REWRITE) from error
