"""Write documents, in order, into as many staged shards as they need.

Told that about 250 tokens will come, with room for 100 in a shard, it writes three of about 83 and
not 100, 100 and 50. The bytes never depend on how the documents are batched.
"""

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from bpe_spark.arrays import offsets_of
from bpe_spark.readers.batch import Batch, to_arrow, with_column
from bpe_spark.readers.rebatch import Rebatcher
from bpe_spark.shards.batches import BATCH_WEIGHT, has_tokens, lengths_of, weights_of
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import count_learned, with_mask
from bpe_spark.shards.packing import (
    Placement,
    best_fit_fragments,
    block_weight,
    padding_fragment,
    place,
)
from bpe_spark.shards.provenance import PLACES, provenance_writer
from bpe_spark.shards.separators import require_one_end
from bpe_spark.shards.writing.staged import BLOCKS_PER_SHARD, StagedShard
from bpe_spark.storage import Location

_FILL = 0.9  # of a shard, so that an estimate may be a little low


class StagedShardWriter(ExitStack):
    """The writer of one staged shard. Its files appear when it is closed without an error."""

    def __init__(self, work: Location, name: str, layout: Layout, is_synced: bool) -> None:
        super().__init__()
        self.staged_shard, self._layout = StagedShard(name), layout
        self._shard = replace(self.staged_shard.shard(work, layout), is_synced=is_synced)
        self._write_rows = self.enter_context(provenance_writer(self._shard))
        self._write_tokens = self.enter_context(FORMATS[layout.format]().writer(self._shard))

    def write(self, batch: Batch, block_tokens: int) -> None:
        self._write_provenance(batch)
        if not self._layout.is_index:
            self._write_tokens(self._masked(batch))
        self.staged_shard.fill_blocks(lengths_of(batch), block_tokens)

    def write_packed(self, block: Batch, placement: Placement) -> None:
        placed = block
        for name, starts in zip(PLACES, placement[:2], strict=True):
            placed = placed.append_column(name, to_arrow(starts + self.staged_shard.size))
        self._write_provenance(placed)
        if not self._layout.is_index:
            for fragments in best_fit_fragments(self._masked(block), placement, self._layout):
                self._write_tokens(fragments)
        self.staged_shard.add_block(lengths_of(block), placement.size)

    def finish(self) -> StagedShard:
        if padding := self._layout.padding(self.staged_shard.size):
            self._write_tokens(padding_fragment(padding, self._layout))
        self.close()
        self.staged_shard.files = sorted(
            self._shard.written, key=lambda file: "_provenance/" in file["name"]
        )
        return self.staged_shard

    def _write_provenance(self, batch: Batch) -> None:
        rows = batch.drop_columns("input_ids") if has_tokens(batch) else batch
        self._write_rows(with_column(rows, "tokens", to_arrow(lengths_of(batch))))
        if self._layout.has_mask:
            self.staged_shard.loss_tokens += int(count_learned(batch, lengths_of(batch)).sum())

    def _masked(self, batch: Batch) -> Batch:
        return with_mask(batch) if self._layout.has_mask else batch


class ShardWriter(ExitStack):
    """A writer of staged shards named `name`-N. Enter it, write batches, and call `finish`."""

    def __init__(
        self, work: Location, name: str, layout: Layout, capacity: int, is_synced: bool = True
    ) -> None:
        super().__init__()
        self._work, self._name, self._layout, self._is_synced = work, name, layout, is_synced
        self._capacity = self._limit = capacity
        self._finished: list[StagedShard] = []
        self._open: StagedShardWriter | None = None
        self._written = self._expected = 0  # tokens and best-fit padding, in all shards
        self._rebatcher, self._multiple = None, layout.pad_multiple or 1
        if layout.is_best_fit:
            weigh = partial(weights_of, padding=self._multiple)
            self._rebatcher = Rebatcher(block_weight(capacity), weigh)
        elif FORMATS[layout.format]().needs_fixed_batches:
            self._rebatcher = Rebatcher(BATCH_WEIGHT // 2, weights_of)

    @property
    def received(self) -> int:
        """About how many tokens it has been given, with their padding."""
        return self._written + (self._rebatcher.weight if self._rebatcher else 0)

    def expect(self, tokens: float) -> None:
        """Say about how many tokens are still to come, so that the shards come out even."""
        self._expected = self.received + int(tokens)
        self._set_limit()

    def write(self, batch: Batch) -> None:
        for block in self._rebatcher.add(batch) if self._rebatcher else [batch]:
            self._write(block)

    def flush(self) -> None:
        """End the block that is being filled."""
        for block in self._rebatcher.flush() if self._rebatcher else ():
            self._write(block)

    def finish(self) -> list[StagedShard]:
        self.flush()
        self._finish_open_shard()
        return self._finished

    def _write(self, batch: Batch) -> None:
        require_one_end(batch, self._layout)
        if self._layout.is_best_fit:
            placement = place(lengths_of(batch), self._layout.pack or 1, self._multiple)
            self._writer_for(placement.size).write_packed(batch, placement)
            self._written += placement.size
            return
        offsets, start = offsets_of(lengths_of(batch)), 0
        while start < len(batch):
            writer = self._writer_for(int(offsets[start + 1] - offsets[start]))
            reach = offsets[start] + self._limit - writer.staged_shard.size
            stop = max(int(offsets.searchsorted(reach, "right")) - 1, start + 1)
            writer.write(batch[start:stop], self._capacity // BLOCKS_PER_SHARD)
            self._written += int(offsets[stop] - offsets[start])
            start = stop

    def _writer_for(self, size: int) -> StagedShardWriter:
        """Return the open shard's writer if this many more tokens fit, and else start a shard."""
        if self._open and self._open.staged_shard.size + size > self._limit:
            self._finish_open_shard()
            self._set_limit()
        if self._open is None:
            name = f"{self._name}-{len(self._finished)}"
            self._open = StagedShardWriter(self._work, name, self._layout, self._is_synced)
            self.push(self._open)
        return self._open

    def _finish_open_shard(self) -> None:
        if self._open:
            self._finished.append(self._open.finish())
        self._open = None

    def _set_limit(self) -> None:
        """Limit the open shard to an even share of what it and the later ones are to hold."""
        rest = self._expected - self._written + (self._open.staged_shard.size if self._open else 0)
        if rest <= self._capacity:
            self._limit = self._capacity
        else:
            self._limit = rest // math.ceil(rest / (_FILL * self._capacity))
