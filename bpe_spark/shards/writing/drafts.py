"""A draft is a shard's tokens and provenance in the work folder, before it has an index or a name.

The driver knows it as a list of blocks: runs of whole documents, small against a shard, between
which it may be cut. Best-fit packs a block at a time.
"""

from dataclasses import dataclass, field

import numpy as np

from bpe_spark.arrays import I64, offsets_of
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.shard import Shard
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import FileRecord

BLOCKS_PER_SHARD = 128


@dataclass
class Draft:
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
            work, layout, self.name, self.documents, self.tokens, padding=padding, is_draft=True
        )

    def add_block(self, lengths: I64, size: int) -> None:
        self.tokens += int(lengths.sum())
        self.block_documents.append(len(lengths))
        self.block_sizes.append(size)

    def fill_blocks(self, lengths: I64, most: int) -> None:
        """Up to `most` tokens each, the same way however the documents come batched."""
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
