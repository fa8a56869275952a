"""Read one shard's documents and stored tokens, whatever its format and packing."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Array, offsets_of, ranges_across
from bpe_spark.pretokenize.ranges import bounds_within
from bpe_spark.readers.batch import Batch
from bpe_spark.readers.rebatch import in_sizes
from bpe_spark.shards.batches import BATCH_WEIGHT, DOCUMENT_WEIGHT, runs, token_column
from bpe_spark.shards.formats.base import ReadTokens
from bpe_spark.shards.formats.index import IndexReader
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.loss_mask import loss_bounds
from bpe_spark.shards.packing import (
    BLOCK_WEIGHT,
    PADDING,
    Fragments,
    Placement,
    concat_fragments,
    fragments_of,
)
from bpe_spark.shards.provenance import PLACES, carried_schema, read_loss, read_numbers, read_rows
from bpe_spark.shards.shard import Shard


class OpenShard:
    """A shard that is being read. It loads each index when that is first needed."""

    def __init__(self, shard: Shard) -> None:
        self.shard, self._width = shard, shard.layout.pack or 1

    @cached_property
    def read(self) -> ReadTokens:
        if self.shard.indexed:
            fragments = self.fragments(0, self.shard.stored)
            return IndexReader(self.shard, fragments, lambda shard: OpenShard(shard).read_unpacked)
        return FORMATS[self.shard.layout.format]().reader(self.shard)

    @property
    def read_unpacked(self) -> ReadTokens:
        """Like `read`, for a range inside one document that is counted as `offsets` are."""
        return self._read_from_rows if self.shard.layout.is_best_fit else self.read

    @cached_property
    def offsets(self) -> I64:
        """The documents' offsets if they lay end to end, from the provenance table."""
        return offsets_of(*read_numbers(self.shard, "tokens"))

    @cached_property
    def loss(self) -> I64:
        """The positions where loss starts and stops in turn, counted as `offsets` are."""
        if not self.shard.layout.has_mask:
            return np.array([0, self.shard.tokens])
        return loss_bounds(*read_loss(self.shard))

    def walk_fragments(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Divide a range of stored tokens as `fragments` does, with no array made.

        Yield each fragment's size, and its position as `offsets` count, or PADDING.
        """
        offsets, positions = self._fragment_positions
        for index, low, high in ranges_across(offsets, start, stop):
            yield high - low, PADDING if positions[index] == PADDING else positions[index] + low

    def learned(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Yield the ranges with loss among these positions, counted from `start`."""
        bounds = self.loss.data
        index = bisect_right(bounds, start) & ~1
        while index < len(bounds) and bounds[index] < stop:
            yield max(bounds[index], start) - start, min(bounds[index + 1], stop) - start
            index += 2

    def loss_within(self, document: int, start: int, stop: int) -> I64:
        """Return the loss bounds in a range of a document's tokens, counted from its `start`."""
        first = self.offsets[document]
        return bounds_within(self.loss, first + start, first + stop)

    def fragments(self, start: int, stop: int) -> Fragments:
        """Divide a range of stored tokens into fragments of documents, and padding."""
        if self.shard.layout.is_best_fit:
            offsets, *columns = self._best_fit_fragments
            first, last = offsets.searchsorted(start, "right") - 1, offsets.searchsorted(stop)
            offsets = offsets[first : last + 1]
            documents, skipped, are_last = (column[first:last] for column in columns)
        else:
            first = self.offsets.searchsorted(start, "right") - 1
            last = self.offsets.searchsorted(stop)
            before, ends = self.offsets[first], self.offsets[first + 1 : last + 1]
            offsets, documents, skipped, are_last = concat_fragments(
                ends - before, max(stop, ends.max(initial=0)) - before
            )
            offsets = offsets + before
            documents = np.where(documents == PADDING, PADDING, documents + first)
        within = offsets.clip(start, stop)
        skipped = skipped + (within - offsets)[:-1]
        return Fragments(within, documents, skipped, are_last & (within == offsets)[1:])

    def documents(self, start: int, stop: int) -> tuple[Array, I64]:
        """Return the tokens of a range of documents end to end, and their offsets."""
        offsets = self.offsets[start : stop + 1]
        if not self.shard.layout.is_best_fit:
            return self.read(int(offsets[0]), int(offsets[-1])), offsets - offsets[0]
        remainders = np.diff(offsets) % self._width
        sizes = np.column_stack([np.diff(offsets) - remainders, remainders]).ravel()
        starts = np.column_stack(self._placement[:2])[start:stop].ravel()[sizes > 0]
        ends = starts + sizes[sizes > 0]
        if len(starts) <= 2:
            pieces = list(map(self.read, starts.tolist(), ends.tolist()))
        else:
            low = starts.min()
            around = self.read(int(low), int(ends.max()))
            pieces = [around[a:b] for a, b in zip(starts - low, ends - low, strict=True)]
        return np.concatenate(pieces), offsets - offsets[0]

    def runs(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Cut a range of documents into ranges of a good size to read at once."""
        weight = BLOCK_WEIGHT if self.shard.layout.is_best_fit else BATCH_WEIGHT
        weights = offsets_of(np.diff(self.offsets[start : stop + 1]) + DOCUMENT_WEIGHT)
        return ((start + first, start + last) for first, last in runs(weights, weight))

    def batches(
        self,
        ranges: Iterable[tuple[int, int]],
        carried: pa.Schema | None = None,
        with_tokens: bool = True,
    ) -> Iterator[Batch]:
        """Yield a batch for each of these consecutive ranges, with the provenance columns."""
        if not (ranges := list(ranges)):
            return
        schema = carried or carried_schema(self.shard)
        stored = read_rows(self.shard, ranges[0][0], ranges[-1][1])
        sizes = (stop - start for start, stop in ranges)
        for (start, stop), rows in zip(ranges, in_sizes(stored, sizes), strict=True):
            columns = [
                rows[field.name].cast(field.type)
                if field.name in rows.column_names
                else pa.nulls(len(rows), field.type)
                for field in schema
            ]
            if not with_tokens:
                yield Batch.from_arrays([*columns, rows["tokens"]], [*schema.names, "tokens"])
                continue
            tokens, offsets = self.documents(start, stop)
            column = token_column(np.require(tokens, requirements="A"), offsets)
            yield Batch.from_arrays([*columns, column], [*schema.names, "input_ids"])

    def cuts(self) -> tuple[int, int]:
        """Count the documents that span rows, and the cuts in them."""
        if self.shard.layout.is_best_fit:
            cuts = (np.diff(self.offsets) - 1) // self._width
        else:
            cuts = (self.offsets[1:] - 1) // self._width - self.offsets[:-1] // self._width
        return int(np.count_nonzero(cuts)), int(cuts.sum())

    def _read_from_rows(self, start: int, stop: int) -> Array:
        document = bisect_right(self.offsets.data, start) - 1
        first, end = self.offsets[document : document + 2].tolist()
        edges = [first, end - (end - first) % self._width, end]  # of its whole rows and remainder
        places = [int(starts[document]) for starts in self._placement[:2]]
        pieces = ranges_across(edges, start, stop)
        return np.concatenate([self.read(places[n] + a, places[n] + b) for n, a, b in pieces])

    @cached_property
    def _placement(self) -> Placement:
        starts, remainder_starts = read_numbers(self.shard, *PLACES)
        return Placement(starts, remainder_starts, self.shard.stored)

    @cached_property
    def _best_fit_fragments(self) -> Fragments:
        return fragments_of(np.diff(self.offsets), self._placement, self._width)

    @cached_property
    def _fragment_positions(self) -> tuple[memoryview, memoryview]:
        if not self.shard.layout.is_best_fit:
            return self.offsets.data, self.offsets.data
        offsets, documents, skipped, _ = self._best_fit_fragments
        positions = np.where(documents == PADDING, PADDING, self.offsets[documents] + skipped)
        return offsets.data, positions.data
