"""Describe a staged shard, and finish it with its true line numbers and its index.

A staged shard is a shard's tokens and provenance in the work folder, before it has an index or a
name. The driver knows it as a list of blocks: runs of whole documents, small against a shard,
between which it may be cut. Best-fit packs a block at a time.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64, offsets_of
from bpe_spark.readers.batch import to_arrow, to_numpy, with_column
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.provenance import LINES_FROM, carried_schema, provenance_writer, read_rows
from bpe_spark.shards.shard import STAGED_SUFFIX, Shard
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord

BLOCKS_PER_SHARD = 128


@dataclass
class StagedShard:
    name: str
    tokens: int = 0
    block_documents: list[int] = field(default_factory=list)
    block_sizes: list[int] = field(default_factory=list)  # tokens, and any best-fit padding
    files: list[FileRecord] = field(default_factory=list)  # the tokens first
    loss_tokens: int = 0  # if the layout has a mask

    @property
    def documents(self) -> int:
        return sum(self.block_documents)

    @property
    def size(self) -> int:
        return sum(self.block_sizes)

    def shard(self, work: Location, layout: Layout) -> Shard:
        padding = self.size - self.tokens if layout.is_best_fit else None
        return Shard(
            work, layout, self.name, self.documents, self.tokens, padding=padding, is_staged=True
        )

    def add_block(self, lengths: I64, size: int) -> None:
        self.tokens += int(lengths.sum())
        self.block_documents.append(len(lengths))
        self.block_sizes.append(size)

    def fill_blocks(self, lengths: I64, most: int) -> None:
        """Add documents to blocks of up to `most` tokens, the same way however they are batched."""
        offsets, start = offsets_of(lengths), 0
        while start < len(lengths):
            if not self.block_sizes or self.block_sizes[-1] + lengths[start] > most:
                self.block_documents.append(0)
                self.block_sizes.append(0)
            reach = offsets[start] + most - self.block_sizes[-1]
            stop = max(int(np.searchsorted(offsets, reach, "right")) - 1, start + 1)
            self.block_documents[-1] += stop - start
            self.block_sizes[-1] += int(offsets[stop] - offsets[start])
            start = stop
        self.tokens += int(offsets[-1])


class IndexedShard(NamedTuple):
    files: dict[str, FileRecord]  # by their names in the work folder, each with its final name
    cut_documents: int
    cuts: int


def index_shard(
    shard: Shard, staged_shard: StagedShard, name: str, lines_before: I64
) -> IndexedShard:
    """Write a staged shard's index, and map its files to their final names.

    `lines_before` has the lines of its file before each input split, and a last 0.
    """
    shard_format, indexed = FORMATS[shard.layout.format](), shard
    if LINES_FROM in carried_schema(shard).names:
        indexed = replace(shard, name=f"renumbered/{name}", written=[])
        _renumber(shard, indexed, lines_before)
    opened = OpenShard(indexed)
    shard_format.write_index(indexed, lambda: opened.fragments(0, shard.stored))
    records = {record["name"]: record for record in (*staged_shard.files, *indexed.written)}
    stored_names = [
        indexed_name if indexed_name + STAGED_SUFFIX in records else staged_name
        for staged_name, indexed_name in zip(
            shard_format.names(shard), shard_format.names(indexed), strict=True
        )
    ]
    files: dict[str, FileRecord] = {
        stored + STAGED_SUFFIX: {**records[stored + STAGED_SUFFIX], "name": final}
        for stored, final in zip(
            stored_names, shard_format.names(replace(shard, name=name)), strict=True
        )
    }
    return IndexedShard(files, *(opened.cuts() if shard.layout.pack else (0, 0)))


def _renumber(shard: Shard, target: Shard, lines_before: I64) -> None:
    with provenance_writer(target) as write:
        for rows in read_rows(shard, 0, shard.documents):
            lines = to_numpy(rows["line"]) + lines_before[to_numpy(rows[LINES_FROM])]
            write(with_column(rows.drop_columns(LINES_FROM), "line", to_arrow(lines)))
