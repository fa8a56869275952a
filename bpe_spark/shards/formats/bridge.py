"""The packed Parquet that Megatron-Bridge 0.8 reads for SFT, with `GPTSFTPackedParquetDataset`.

No padding ends a row. `seq_start_id` has the place where each of its sequences starts. Bridge feeds
a sequence less its last token, and takes `loss_mask[i]` for the loss of predicting token i + 1. So
the mask stands one to the left of its tokens. `document_ends` is for bpe-spark's own readers.

With `pad_multiple`, each sequence is padded until what Bridge feeds of it is such a multiple. For
4, the documents `a b E` and `c d e f g E` are stored as `a b E P P` and `c d e f g E P P P`.
`document_ends` does not count that padding.
"""

import functools
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe_spark.arrays import I64, Array, offsets_of, ranges_across
from bpe_spark.readers.batch import to_numpy
from bpe_spark.shards.batches import token_column
from bpe_spark.shards.formats.base import ReadTokens
from bpe_spark.shards.formats.parquet import Parquet, ends_column
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.packing import PackedRows
from bpe_spark.shards.shard import Shard
from bpe_spark.storage.manifest import FileRecord

_ROW_GROUPS_KEPT = 16


class Bridge(Parquet):
    suffixes = (".idx.parquet",)

    def schema(self, layout: Layout) -> pa.Schema:
        numbers = pa.list_(pa.int32())
        columns = {"input_ids": numbers, "loss_mask": pa.list_(pa.int8()), "seq_start_id": numbers}
        return pa.schema(columns | {"document_ends": numbers})

    def packed_columns(self, rows: PackedRows, layout: Layout) -> dict[str, pa.Array]:
        is_real, stops = rows.is_real, rows.stops
        mask = np.roll(rows.mask, -1)
        mask[stops - 1] = 0
        tokens, mask = rows.tokens[is_real], mask[is_real]
        # From here on, places count no padding at a row's end.
        offsets, edges = np.append(0, np.cumsum(is_real)[stops - 1]), offsets_of(rows.lengths)
        if layout.pad_multiple:
            sizes = np.diff(offsets)
            padded = offsets_of(_padded_sizes(sizes, layout.pad_multiple))
            places = _places(padded[:-1], sizes)
            tokens = _spread(tokens, places, padded[-1], layout.pad_id)
            mask = _spread(mask, places, padded[-1], 0)
            starts, edges = padded[:-1], padded[offsets.searchsorted(edges)]
        else:  # a long document's remainder may be one token, which would be a sequence of none
            starts = np.union1d(edges[:-1], offsets[:-1][np.diff(offsets) > 1])
        firsts = starts.searchsorted(edges)
        return {
            "input_ids": token_column(tokens, edges),
            "loss_mask": token_column(mask, edges),
            "seq_start_id": token_column(starts - np.repeat(edges[:-1], np.diff(firsts)), firsts),
            "document_ends": ends_column(rows, layout.pack or 1),
        }

    def reader(self, shard: Shard) -> ReadTokens:
        """Read whole row groups, since the rows must get their padding back."""
        offsets = offsets_of([chunk.tokens for chunk in self.column_chunks(shard)])
        return lambda start, stop: np.concatenate(
            [
                _row_group(self, shard, group)[low:high]
                for group, low, high in ranges_across(offsets.data, start, stop)
            ]
        )

    def stored_tokens(self, table: pq.ParquetFile, group: int, layout: Layout) -> Array:
        """Read a row group's tokens, end to end and with their padding."""
        columns = table.read_row_group(group, ["input_ids", "document_ends"], use_threads=False)
        ids, ends = (column.combine_chunks() for column in columns.columns)
        tokens, lengths = to_numpy(ids.flatten()), to_numpy(ids.value_lengths())
        width = layout.pack or 1
        if layout.pad_multiple:
            # A row in which no document ends is full.
            stops = [row or [width] for row in ends.to_pylist()]
            sizes = np.array([stop - start for row in stops for start, stop in pairwise([0, *row])])
            starts = offsets_of(_padded_sizes(sizes, layout.pad_multiple))[:-1]
            tokens, lengths = tokens[_places(starts, sizes)], np.array([row[-1] for row in stops])
        rows = np.full((len(lengths), width), layout.pad_id, layout.token_type)
        rows[np.arange(width) < lengths[:, None]] = tokens
        return rows.ravel()

    def folder_files(
        self, splits: Mapping[str, Sequence[Shard]], records: Mapping[str, FileRecord]
    ) -> dict[str, bytes]:
        """Write no card for `datasets`, whose trainers would misread the shifted mask."""
        return {}


@functools.lru_cache(_ROW_GROUPS_KEPT)
def _row_group(shard_format: Bridge, shard: Shard, group: int) -> Array:
    """Read a row group's tokens, through one cache for all shards.

    Each reader has a `Bridge` object of its own, which keys the cache, as a file may be rewritten.
    """
    with shard_format.open(shard) as table:
        return shard_format.stored_tokens(table, group, shard.layout)


def _padded_sizes(sizes: I64, multiple: int) -> I64:
    fed = np.maximum(sizes - 1, 1)
    padded: I64 = fed + -fed % multiple + 1
    return padded


def _places(starts: I64, sizes: I64) -> I64:
    """List every place in the ranges that have these starts and sizes."""
    places: I64 = np.repeat(starts - offsets_of(sizes)[:-1], sizes) + np.arange(sizes.sum())
    return places


def _spread(values: Array, places: I64, size: int, fill: int | None) -> Array:
    spread = np.full(size, fill, values.dtype)
    spread[places] = values
    return spread
