"""The packed Parquet that Megatron-Bridge's SFT reads, as `GPTSFTPackedParquetDataset` of its 0.8.

A row has no padding. `seq_start_id` has the place where each of its sequences starts. Bridge feeds
a sequence less its last token, and takes `loss_mask[i]` for the loss of predicting token i + 1. So
the mask stands one to the left of its tokens. `document_ends` is for bpe-spark's own readers.
"""

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import Array, offsets_of
from bpe_spark.corpus.batch import to_numpy
from bpe_spark.shards.batches import token_column
from bpe_spark.shards.formats.parquet import Parquet, ends_column
from bpe_spark.shards.formats.rows import PackedRows
from bpe_spark.shards.layout import Layout


class Bridge(Parquet):
    suffixes = (".idx.parquet",)

    def schema(self, layout: Layout) -> pa.Schema:
        numbers = pa.list_(pa.int32())
        columns = {"input_ids": numbers, "loss_mask": pa.list_(pa.int8()), "seq_start_id": numbers}
        return pa.schema(columns | {"document_ends": numbers})

    def packed_columns(self, rows: PackedRows, width: int) -> dict[str, pa.Array]:
        firsts = np.arange(len(rows.lengths)) * width
        is_real, offsets = (
            (np.arange(width) < rows.lengths[:, None]).ravel(),
            offsets_of(rows.lengths),
        )
        stops = np.union1d(rows.ends, firsts + rows.lengths)
        mask = np.roll(rows.mask, -1)
        mask[stops - 1] = 0
        # A long document's remainder may be one token, which would be a sequence of none.
        inner = stops[:-1][is_real[stops[:-1]] & (np.diff(stops) > 1)]
        starts = np.union1d(firsts, inner)
        return {
            "input_ids": token_column(rows.tokens[is_real], offsets),
            "loss_mask": token_column(mask[is_real], offsets),
            "seq_start_id": token_column(starts % width, starts.searchsorted([*firsts, len(mask)])),
            "document_ends": ends_column(rows, width),
        }

    def stored_tokens(self, column: pa.ListArray, layout: Layout) -> Array:
        rows = np.full((len(column), layout.pack or 1), layout.pad_id, layout.token_type)
        is_real = np.arange(rows.shape[1]) < to_numpy(column.value_lengths())[:, None]
        rows[is_real] = to_numpy(column.flatten())
        return rows.ravel()
