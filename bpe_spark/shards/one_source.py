"""Select one source's documents from a folder, as an index that is only in memory."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bpe_spark.arrays import Array, offsets_of
from bpe_spark.readers.batch import Batch, to_arrow, to_numpy, with_column
from bpe_spark.shards.layout import INDEX
from bpe_spark.shards.packing import place
from bpe_spark.shards.provenance import ADDRESS, FOLDER, PLACES, read_table
from bpe_spark.shards.shard import IndexedShards, Shard


def shards_of_source(shards: list[Shard], source: str) -> list[Shard]:
    """Make a shard of the source's documents in each of these. Best-fit rows are packed anew."""
    selected = []
    for shard in shards:
        rows, layout = read_table(shard), shard.layout
        addresses = offsets_of(to_numpy(rows["tokens"]))[:-1]
        rows = with_column(rows, ADDRESS, to_arrow(addresses)).filter(_is_of(source, rows))
        if not len(rows):
            continue
        lengths, padding = to_numpy(rows["tokens"]), None
        if layout.is_best_fit:
            placement = place(lengths, layout.pack or 1)
            for name, starts in zip(PLACES, placement[:2], strict=True):
                rows = with_column(rows, name, to_arrow(starts))
            padding = placement.size - int(lengths.sum())
        table = pa.BufferOutputStream()
        pq.write_table(pa.Table.from_batches([rows]), table, row_group_size=1 << 13)
        selected.append(
            replace(
                shard,
                layout=replace(layout, format=INDEX, eos_id=None),  # the separators are copied too
                documents=len(rows),
                tokens=int(lengths.sum()),
                padding=padding,
                indexed=IndexedShards([shard]),
                table=table.getvalue().to_pybytes(),
            )
        )
    return selected


def source_names(shards: list[Shard]) -> list[str]:
    """List the folders and the sources that these shards' documents are from."""
    columns = (column for shard in shards for column in _names_in(read_table(shard))[:2])
    return sorted({name for column in columns for name in column.unique().to_pylist()})


def _is_of(source: str, rows: Batch) -> Array:
    matches = [pc.equal(names, source).to_numpy(zero_copy_only=False) for names in _names_in(rows)]
    return np.asarray(np.any(matches, axis=0))


def _names_in(rows: Batch) -> list[pa.Array]:
    """Return each name that documents go by: `el`, and in a mix also `web` and `web.el`."""
    sources = rows["source"]
    if FOLDER not in rows.column_names:
        return [sources]
    folders = rows[FOLDER].cast(sources.type)
    return [sources, folders, pc.binary_join_element_wise(folders, sources, ".")]
