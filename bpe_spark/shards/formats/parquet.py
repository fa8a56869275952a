"""Parquet, with a row for each document, or packed into rows of one length.

A document's row has `id`, `source` and `input_ids`. A packed row has `input_ids`, `length` (how
many of them are not padding) and `document_ends` (the place after each document that ends in the
row). Padding only ever ends a row. With a loss mask, either also has `loss_mask`.

trl reads two columns by its own names. `assistant_masks` is the loss mask, or for packed plain text
0 over padding alone. A column of labels would serve too, at twice the size. `seq_lengths` cuts a
packed row into documents and padding, which then do not attend to each other.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from bpe_spark.arrays import Array
from bpe_spark.errors import refusal
from bpe_spark.readers.batch import Batch, to_arrow, to_numpy
from bpe_spark.shards.batches import token_column
from bpe_spark.shards.formats.base import Format, ReadTokens, Write, byte_reader
from bpe_spark.shards.formats.parquet_pages import SMALL_PAGES, ColumnChunk, PageReader
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import MASK
from bpe_spark.shards.packing import Fragments, PackedRows, RowGatherer
from bpe_spark.shards.provenance import table_writer
from bpe_spark.shards.shard import Shard, open_arrow
from bpe_spark.storage.manifest import REWRITE, FileRecord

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

    @contextmanager
    def writer(self, shard: Shard) -> Iterator[Write]:
        def write_packed(fragments: Batch) -> None:
            if len((rows := gatherer.add(fragments)).lengths):
                write(Batch.from_pydict(self.packed_columns(rows, layout)))

        def write_documents(batch: Batch) -> None:
            write(batch.append_column(_TRL_MASK, batch[MASK]) if layout.has_mask else batch)

        layout, gatherer = shard.layout, RowGatherer(shard.layout)
        with table_writer(shard, self.names(shard)[0], self.schema(layout), **SMALL_PAGES) as write:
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
        pages = PageReader(self.column_chunks(shard), byte_reader(shard, self.suffixes[0]))

        def read(start: int, stop: int) -> Array:
            try:
                return pages(start, stop).astype(shard.layout.token_type, copy=False)
            except (ValueError, LookupError, TypeError, OSError) as error:
                damaged = shard.file(self.suffixes[0])
                raise refusal("{} is damaged: {}. {}", damaged, error, REWRITE) from error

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
        is_whole = sum(chunk.tokens for chunk in self.column_chunks(shard)) == shard.stored
        return is_whole and np.array_equal(
            np.concatenate(document_ends), fragments.offsets[1:][fragments.are_last]
        )

    @contextmanager
    def open(self, shard: Shard) -> Iterator[pq.ParquetFile]:
        with shard.reading(self.names(shard)[0]) as location, open_arrow(location) as file:
            yield pq.ParquetFile(file)

    def column_chunks(self, shard: Shard) -> list[ColumnChunk]:
        """Locate each row group's tokens. A packed row counts as full, whatever it stores."""
        chunks, pack = [], shard.layout.pack
        with self.open(shard) as table:
            index = table.schema_arrow.get_field_index("input_ids")
            for group in map(table.metadata.row_group, range(table.num_row_groups)):
                column = group.column(index)
                start, size = column.data_page_offset, column.total_compressed_size
                tokens = group.num_rows * pack if pack else column.num_values
                chunks.append(ColumnChunk(start, start + size, tokens))
        return chunks


def ends_column(rows: PackedRows, width: int) -> pa.Array:
    firsts = rows.ends.searchsorted(np.arange(0, len(rows.tokens) + 1, width), "right")
    return token_column((rows.ends - 1) % width + 1, firsts)
