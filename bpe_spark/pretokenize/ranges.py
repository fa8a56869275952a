"""Ranges of each text's bytes or of each document's tokens, such as those that carry loss."""

from typing import NamedTuple, Self

import numpy as np

from bpe_spark.arrays import I64, offsets_of


class Ranges(NamedTuple):
    """The ranges of a batch of texts, as two flat arrays.

    Text i has `bounds[offsets[i] : offsets[i + 1]]`: a start, a stop, a start, and so on. The
    bounds count from that text's start, and never decrease.

    >>> ranges = Ranges.of([[0, 2], [1, 3, 5, 6]])
    >>> ranges.among(np.array([0, 10, 20])).tolist()
    [0, 2, 11, 13, 15, 16]
    """

    bounds: I64
    offsets: I64

    @classmethod
    def of(cls, bounds: list[list[int]]) -> Self:
        flat = np.array([bound for of_text in bounds for bound in of_text], np.int64)
        return cls(flat, offsets_of(list(map(len, bounds))))

    def of_text(self, row: int) -> I64:
        return self.bounds[self.offsets[row] : self.offsets[row + 1]]

    def spread(self, values: I64) -> I64:
        """Repeat each text's value once for each of its bounds."""
        return np.repeat(values, np.diff(self.offsets))

    def among(self, offsets: I64) -> I64:
        """Return the bounds as positions in texts that lie end to end at these offsets."""
        return self.bounds + self.spread(offsets[:-1])

    def take(self, rows: I64) -> Self:
        """Return the ranges of the texts with these indices."""
        counts = np.diff(self.offsets)[rows]
        offsets = offsets_of(counts)
        places = np.repeat(self.offsets[rows] - offsets[:-1], counts) + np.arange(offsets[-1])
        return type(self)(self.bounds[places], offsets)


def bounds_within(bounds: I64, start: int, stop: int) -> I64:
    """Clip one text's ranges to `start:stop`, and count their bounds from `start`."""
    first, last = bounds.searchsorted([start, stop], "right")
    within: I64 = bounds[first & ~1 : last + 1 & ~1].clip(start, stop) - start
    return within


def mask_at(bounds: I64, places: I64) -> I64:
    """Return 1 for each position that is inside one of the ranges, and 0 for the others."""
    return bounds.searchsorted(places, "right") % 2
