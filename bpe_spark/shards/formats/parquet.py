"""Parquet, with a row for each document, or packed into rows of one length.

A document's row has `id`, `source` and `input_ids`. A packed row has `input_ids`, `length` (how
many of them are not padding) and `document_ends` (the place after each document that ends in the
row). Padding only ever ends a row. With a loss mask, either also has `loss_mask`.

trl reads two columns by its own names. `assistant_masks` is the loss mask, or for packed plain text
0 over padding alone. A column of labels would serve too, at twice the size. `seq_lengths` cuts a
packed row into documents and padding, which then do not attend to each other.
"""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from bpe_spark.arrays import I64, Array, offsets_of
from bpe_spark.readers.batch import Batch, to_arrow, to_numpy
from bpe_spark.shards.batches import token_column
from bpe_spark.shards.formats.base import Format, ReadTokens, Write
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import MASK
from bpe_spark.shards.packing import Fragments, PackedRows, RowGatherer
from bpe_spark.shards.provenance import table_writer
from bpe_spark.shards.shard import Shard, open_arrow
from bpe_spark.storage.manifest import FileRecord

_ROW_GROUPS_KEPT = 16
_TRL_MASK, _TRL_LENGTHS = "assistant_masks", "seq_lengths"
# `datasets` reads this as it does a README.md, which Spark and pyarrow would take for a shard.
_DATASET_CARD = ".huggingface.yaml"


class Parquet(Format):
    suffixes: tuple[str, ...] = (".parquet",)
    needs_fixed_batches = True  # each batch becomes a row group

    def schema(self, layout: Layout) -> pa.Schema:
        bits, numbers = pa.list_(pa.uint8()), pa.list_(pa.int32())
        columns = {} if layout.pack else {"id": pa.string(), "source": pa.string()}
        columns["input_ids"] = pa.list_(pa.from_numpy_dtype(layout.token_type))
        if layout.has_mask:
            columns[MASK] = bits
        if layout.pack:
            columns |= {"length": pa.int32(), "document_ends": numbers}
        if layout.revision and (layout.has_mask or layout.pack):
            columns[_TRL_MASK] = bits
        if layout.revision and layout.pack:
            columns[_TRL_LENGTHS] = numbers
        return pa.schema(columns)

    def packed_columns(self, rows: PackedRows, layout: Layout) -> dict[str, pa.Array]:
        """Make the schema's columns, and perhaps others."""
        width = layout.pack or 1
        edges = np.arange(0, len(rows.tokens) + 1, width)
        bits = rows.mask if layout.has_mask else rows.is_real.view(np.uint8)
        cuts = np.union1d(edges, rows.stops)
        return {
            "input_ids": token_column(rows.tokens, edges),
            **dict.fromkeys((MASK, _TRL_MASK), token_column(bits, edges)),
            "length": to_arrow(rows.lengths),
            "document_ends": ends_column(rows, width),
            _TRL_LENGTHS: token_column(np.diff(cuts), cuts.searchsorted(edges)),
        }

    def stored_tokens(self, table: pq.ParquetFile, group: int, layout: Layout) -> Array:
        """Read a row group's tokens, end to end and with any padding."""
        rows = table.read_row_group(group, ["input_ids"], use_threads=False)
        return to_numpy(rows.column(0).combine_chunks().flatten())

    @contextmanager
    def writer(self, shard: Shard) -> Iterator[Write]:
        def write_packed(fragments: Batch) -> None:
            if len((rows := gatherer.add(fragments)).lengths):
                write(Batch.from_pydict(self.packed_columns(rows, layout)))

        def write_documents(batch: Batch) -> None:
            write(batch.append_column(_TRL_MASK, batch[MASK]) if layout.has_mask else batch)

        layout, gatherer = shard.layout, RowGatherer(shard.layout)
        with table_writer(shard, self.names(shard)[0], self.schema(layout)) as write:
            yield write_packed if layout.pack else write_documents

    def folder_files(
        self, splits: Mapping[str, Sequence[Shard]], records: Mapping[str, FileRecord]
    ) -> dict[str, bytes]:
        """Tell `load_dataset` which files are each split's."""
        names = (self.names(shard)[0] for shards in splits.values() for shard in shards)
        digest = xxhash.xxh3_128_hexdigest("".join(records[n]["xxh3_128"] for n in names).encode())
        config = {
            "config_name": "default",
            # It keys its cache by this card alone, which must therefore change with the shards.
            "description": f"Token shards with the digest {digest}",
            "data_files": [
                {"split": split, "path": f"{shards[0].name.rpartition('-')[0]}-*.parquet"}
                for split, shards in splits.items()
            ],
        }
        return {_DATASET_CARD: json.dumps({"configs": [config]}, indent=2).encode()}

    def reader(self, shard: Shard) -> ReadTokens:
        offsets = self._row_group_offsets(shard)

        def read(start: int, stop: int) -> Array:
            first = int(np.searchsorted(offsets, start, "right")) - 1
            return np.concatenate(
                [
                    _row_group(self, shard, group)[max(start - offset, 0) : stop - offset]
                    for group, offset in enumerate(offsets[first:].tolist(), first)
                    if offset < stop
                ]
            )

        return read

    def agrees(self, shard: Shard, fragments: Fragments) -> bool:
        document_ends, before, pack = [], 0, shard.layout.pack
        with self.open(shard) as table:
            for group in range(table.num_row_groups):
                rows = table.read_row_group(group, ["document_ends" if pack else "input_ids"])
                column = rows.column(0).combine_chunks()
                if pack:
                    starts = before + pack * to_numpy(column.value_parent_indices())
                    document_ends.append(starts + to_numpy(column.flatten()))
                    before += pack * len(column)
                else:
                    document_ends.append(before + np.cumsum(to_numpy(column.value_lengths())))
                    before = int(document_ends[-1][-1])
        is_whole = self._row_group_offsets(shard)[-1] == shard.stored
        return is_whole and np.array_equal(
            np.concatenate(document_ends), fragments.offsets[1:][fragments.are_last]
        )

    @contextmanager
    def open(self, shard: Shard) -> Iterator[pq.ParquetFile]:
        with shard.reading(self.names(shard)[0]) as location, open_arrow(location) as file:
            yield pq.ParquetFile(file)

    def _row_group_offsets(self, shard: Shard) -> I64:
        """Count the tokens before each row group."""
        with self.open(shard) as table:
            column, pack = table.schema_arrow.get_field_index("input_ids"), shard.layout.pack
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            return offsets_of(
                [
                    group.num_rows * pack if pack else group.column(column).num_values
                    for group in groups
                ]
            )


def ends_column(rows: PackedRows, width: int) -> pa.Array:
    firsts = rows.ends.searchsorted(np.arange(0, len(rows.tokens) + 1, width), "right")
    return token_column((rows.ends - 1) % width + 1, firsts)


@functools.lru_cache(_ROW_GROUPS_KEPT)
def _row_group(shard_format: Parquet, shard: Shard, group: int) -> Array:
    """Read a row group's tokens, through one cache for all shards.

    Each reader has a `Parquet` object of its own, which keys the cache, as a file may be rewritten.
    """
    with shard_format.open(shard) as table:
        return shard_format.stored_tokens(table, group, shard.layout)
