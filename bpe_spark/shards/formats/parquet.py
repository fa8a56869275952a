"""Parquet, with a row for each document, or packed into rows of one length.

A document's row has `id`, `source` and `input_ids`. A packed row has `input_ids`, `length` (how
many of them are not padding) and `document_ends` (the place after each document that ends in the
row). Padding only ever ends a row.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.corpus.batch import Batch, to_arrow, to_numpy
from bpe_spark.shards.batches import lengths_of, token_column, tokens_of
from bpe_spark.shards.formats.base import Format, ReadTokens, Write
from bpe_spark.shards.fragments import ENDS, PADS, kinds_of
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.packing import Fragments
from bpe_spark.shards.provenance import table_writer
from bpe_spark.shards.shard import Shard, open_arrow

_ROW_GROUPS_KEPT = 16


class Parquet(Format):
    suffixes = (".parquet",)
    shows_batches = True  # as row groups

    @contextmanager
    def writer(self, shard: Shard) -> Iterator[Write]:
        schema = _schema(shard.layout)
        with table_writer(shard, f"{shard.name}.parquet", schema) as write:
            if shard.layout.pack is None:
                yield write
            else:
                yield _Packer(shard.layout, shard.layout.pack, write).add

    def reader(self, shard: Shard) -> ReadTokens:
        offsets = _row_group_offsets(shard)

        def read(start: int, stop: int) -> Array:
            first = int(np.searchsorted(offsets, start, "right")) - 1
            return np.concatenate(
                [
                    _row_group(shard, group, read)[max(start - offset, 0) : stop - offset]
                    for group, offset in enumerate(offsets[first:].tolist(), first)
                    if offset < stop
                ]
            )

        return read

    def agrees(self, shard: Shard, fragments: Fragments) -> bool:
        found, before, pack = [], 0, shard.layout.pack
        with _open(shard) as table:
            for group in range(table.num_row_groups):
                rows = table.read_row_group(group, ["document_ends" if pack else "input_ids"])
                column = rows.column(0).combine_chunks()
                if pack:
                    starts = before + pack * to_numpy(column.value_parent_indices())
                    found.append(starts + to_numpy(column.flatten()))
                    before += pack * len(column)
                else:
                    found.append(before + np.cumsum(to_numpy(column.value_lengths())))
                    before = int(found[-1][-1])
        is_whole = _row_group_offsets(shard)[-1] == shard.stored
        return is_whole and np.array_equal(
            np.concatenate(found), fragments.offsets[1:][fragments.are_last]
        )


def _schema(layout: Layout) -> pa.Schema:
    tokens = pa.list_(pa.from_numpy_dtype(layout.token_type))
    if layout.pack is None:
        return pa.schema({"id": pa.string(), "source": pa.string(), "input_ids": tokens})
    return pa.schema(
        {"input_ids": tokens, "length": pa.int32(), "document_ends": pa.list_(pa.int32())}
    )


class _Packer:
    """Holds the tokens, and the document ends among them, that do not yet fill a row."""

    def __init__(self, layout: Layout, width: int, write: Write) -> None:
        self._width, self._write = width, write
        self._tokens = np.empty(0, layout.token_type)
        self._ends = np.empty(0, np.int64)

    def add(self, fragments: Batch) -> None:
        kinds, sizes = kinds_of(fragments), lengths_of(fragments)
        stops = len(self._tokens) + np.cumsum(sizes)
        self._ends = np.append(self._ends, stops[kinds == ENDS])
        tokens = np.concatenate([self._tokens, tokens_of(fragments)])
        lengths = np.full(len(tokens) // self._width, self._width)
        lengths[stops[kinds == PADS] // self._width - 1] -= sizes[kinds == PADS]
        edges = np.arange(0, len(tokens) + 1, self._width)
        firsts = np.searchsorted(self._ends, edges, "right")
        ends = (self._ends[: firsts[-1]] - 1) % self._width + 1
        if len(edges) > 1:
            columns = {
                "input_ids": token_column(tokens, edges),
                "length": to_arrow(lengths),
                "document_ends": pa.LargeListArray.from_arrays(to_arrow(firsts), to_arrow(ends)),
            }
            self._write(Batch.from_pydict(columns))
        self._tokens, self._ends = tokens[edges[-1] :], self._ends[firsts[-1] :] - edges[-1]


@contextmanager
def _open(shard: Shard) -> Iterator[pq.ParquetFile]:
    with shard.reading(f"{shard.name}.parquet") as location, open_arrow(location) as file:
        yield pq.ParquetFile(file)


def _row_group_offsets(shard: Shard) -> I64:
    """How many tokens come before each row group."""
    with _open(shard) as table:
        column = table.schema_arrow.get_field_index("input_ids")
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        return offsets_of([group.column(column).num_values for group in groups])


@functools.lru_cache(_ROW_GROUPS_KEPT)
def _row_group(shard: Shard, group: int, reader: object) -> Array:
    """One bound for all shards. `reader` is in the key because a file may be written anew."""
    with _open(shard) as table:
        rows = table.read_row_group(group, ["input_ids"], use_threads=False)
    return to_numpy(rows.column(0).combine_chunks().flatten())
