"""Read the drawn documents of source shards, with their keys in the mix, a range to a task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, U64, offsets_of
from bpe_spark.mixing.order import DRAWN
from bpe_spark.mixing.source_shards import SourceShard
from bpe_spark.readers.batch import Batch, to_arrow, with_column
from bpe_spark.shards.batches import has_tokens, lengths_of, taken, token_column, tokens_of, unframe
from bpe_spark.shards.keys import stores_hashes, with_hashes
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import LOSS, learning_all, truncated
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.provenance import ADDRESS
from bpe_spark.shards.shuffle import shuffle_keys

_RANGE_TOKENS = 2**25
_RUN_DOCUMENTS = 2**16  # that are read at once, if their tokens are not


class ShardRange(NamedTuple):
    """One of a shard's `total` ranges, which are even in tokens."""

    split: str
    source_shard: SourceShard
    number: int
    total: int

    @property
    def tokens(self) -> float:
        """About how many of its tokens are drawn."""
        return self.source_shard.drawn_tokens / self.total


def ranges_of(split: str, source_shards: Sequence[SourceShard], whole: bool) -> list[ShardRange]:
    """Cut a split's source shards into ranges, or make one of each `whole` shard."""
    totals = (1 if whole else -(-shard.shard.tokens // _RANGE_TOKENS) for shard in source_shards)
    return [
        ShardRange(split, source_shard, number, total)
        for source_shard, total in zip(source_shards, totals, strict=True)
        for number in range(total)
    ]


@dataclass(frozen=True)
class RangeReader:
    """The task that reads a `ShardRange`. Only a mix has the `layout` and the fields after it."""

    seed: int = 0  # of the keys of shards that have no draw
    layout: Layout | None = None
    carried: pa.Schema | None = None  # the columns of all sources together
    drops_masks: bool = False

    @property
    def is_index(self) -> bool:
        return bool(self.layout and self.layout.is_index)

    def keyed(self, item: ShardRange, in_any_order: bool = True) -> Iterator[Batch]:
        """Yield each drawn copy of the range's documents, with a column `key` to sort by."""
        source_shard, shard = item.source_shard, OpenShard(item.source_shard.shard)
        documents, keys = self._drawn(source_shard)
        edges = [shard.shard.tokens * (item.number + step) // item.total for step in (0, 1)]
        first, last = shard.offsets.searchsorted(edges).tolist()
        lacks_hashes = self.layout is not None and not stores_hashes(shard.shard)
        if self.is_index and in_any_order and not lacks_hashes:
            runs = list(pairwise([*range(first, last, _RUN_DOCUMENTS), last]))
        else:
            runs = list(shard.runs(first, last))
        batches = self._read(source_shard, shard, runs, lacks_hashes)
        for (start, stop), batch in zip(runs, batches, strict=True):
            low, high = documents.searchsorted([start, stop])
            rows = documents[low:high] - start
            copies = np.arange(len(rows)) - rows.searchsorted(rows)  # the number of each
            order = np.argsort(copies, kind="stable")
            for a, b in pairwise(offsets_of(np.bincount(copies)).tolist()):
                column = to_arrow(keys[low + order[a:b]])
                yield taken(batch, rows[order[a:b]]).append_column("key", column)

    def in_order(self, item: ShardRange, _: object) -> Iterator[tuple[str, Batch]]:
        return ((item.split, batch.drop_columns("key")) for batch in self.keyed(item, False))

    def _drawn(self, source_shard: SourceShard) -> tuple[I64, U64]:
        """Return the drawn documents' numbers in order, once for each copy, and their keys."""
        if source_shard.draw:
            drawn = np.frombuffer(source_shard.draw.read_bytes(), DRAWN)
            return drawn["document"].copy(), drawn["key"]
        keys = shuffle_keys(source_shard.first, source_shard.shard.documents, self.seed)
        documents = np.flatnonzero(source_shard.is_kept())
        return documents, keys[documents]

    def _read(
        self,
        source_shard: SourceShard,
        shard: OpenShard,
        runs: list[tuple[int, int]],
        lacks_hashes: bool,
    ) -> Iterator[Batch]:
        """Yield a batch for each run of documents, as the new shards are to hold them."""
        if self.layout is None:
            yield from shard.batches(runs)
            return
        old = shard.shard.layout
        batches = shard.batches(runs, self.carried, with_tokens=lacks_hashes or not self.is_index)
        for (start, stop), batch in zip(runs, batches, strict=True):
            batch = source_shard.with_folder(with_hashes(batch, old) if lacks_hashes else batch)
            if self.is_index:
                first = source_shard.address + len(old.prefix) - len(self.layout.prefix)
                batch = _addressed(batch, first + shard.offsets[start:stop])
            else:
                batch = _reframed(batch, old, self.layout)
            if self.drops_masks and LOSS in batch.column_names:
                batch = learning_all(batch)
            if source_shard.rows and source_shard.truncates:
                batch = truncated(batch, source_shard.rows)
            yield batch


def _addressed(batch: Batch, addresses: I64) -> Batch:
    """Put the documents' addresses in the place of their tokens."""
    if has_tokens(batch):
        batch = with_column(batch, "tokens", to_arrow(lengths_of(batch))).drop_columns("input_ids")
    return batch.append_column(ADDRESS, to_arrow(addresses))


def _reframed(batch: Batch, old: Layout, new: Layout) -> Batch:
    """Convert a batch to the new width of IDs, and move the separator to or from llm.c's side."""
    tokens, offsets = tokens_of(batch), offsets_of(lengths_of(batch))
    if old.prefix != new.prefix:
        from bpe_spark.shards.framing import frame

        tokens, offsets = frame(*unframe(tokens, offsets, old), new)
    column = token_column(tokens.astype(new.token_type, copy=False), offsets)
    return with_column(batch, "input_ids", column)
