"""Gathers a packed shard's fragments into whole rows, for the formats that store a row as one."""

from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64, U8, Array
from bpe_spark.readers.batch import Batch
from bpe_spark.shards.batches import lengths_of, tokens_of
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import mask_of
from bpe_spark.shards.packing import ENDS, PADS, kinds_of


class PackedRows(NamedTuple):
    tokens: Array  # end to end, with padding
    mask: U8  # likewise, if the layout has one
    lengths: I64  # without padding, which only ever ends a row
    ends: I64  # the place after each document that ends in these rows

    @property
    def is_real(self) -> Array:
        """Whether each token is a document's, and no padding."""
        sizes = np.column_stack([self.lengths, self._width - self.lengths]).ravel()
        return np.repeat(np.tile([True, False], len(self.lengths)), sizes)

    @property
    def stops(self) -> I64:
        """The place after each sequence: a document, or as much of one as lies in a row."""
        return np.union1d(self.ends, np.arange(len(self.lengths)) * self._width + self.lengths)

    @property
    def _width(self) -> int:
        return len(self.tokens) // len(self.lengths)


class RowGatherer:
    """Holds what does not yet fill a row."""

    def __init__(self, layout: Layout) -> None:
        self._width, self._has_mask = layout.pack or 1, layout.has_mask
        self._tokens, self._mask = np.empty(0, layout.token_type), np.empty(0, np.uint8)
        self._ends = np.empty(0, np.int64)

    def add(self, fragments: Batch) -> PackedRows:
        kinds, sizes = kinds_of(fragments), lengths_of(fragments)
        stops = len(self._tokens) + np.cumsum(sizes)
        ends = np.append(self._ends, stops[kinds == ENDS])
        tokens = np.concatenate([self._tokens, tokens_of(fragments)])
        mask = np.concatenate([self._mask, mask_of(fragments)]) if self._has_mask else self._mask
        lengths = np.full(len(tokens) // self._width, self._width)
        lengths[stops[kinds == PADS] // self._width - 1] -= sizes[kinds == PADS]
        size = len(lengths) * self._width
        ended = ends.searchsorted(size, "right")
        self._tokens, self._mask, self._ends = tokens[size:], mask[size:], ends[ended:] - size
        return PackedRows(tokens[:size], mask[:size], lengths, ends[:ended])
