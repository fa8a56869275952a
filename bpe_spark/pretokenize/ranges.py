"""Ranges of each text's bytes, or of each document's tokens."""

from typing import NamedTuple, Self

import numpy as np

from bpe_spark.arrays import I64, offsets_of


class Ranges(NamedTuple):
    """Text i has `bounds[offsets[i] : offsets[i + 1]]`: a start, a stop, a start, and so on.

    They count from the text's own start, and never fall.
    """

    bounds: I64
    offsets: I64

    @classmethod
    def of(cls, bounds: list[list[int]]) -> Self:
        flat = np.array([bound for own in bounds for bound in own], np.int64)
        return cls(flat, offsets_of(list(map(len, bounds))))

    def of_text(self, row: int) -> I64:
        return self.bounds[self.offsets[row] : self.offsets[row + 1]]

    def spread(self, values: I64) -> I64:
        """A value for each text, as one for each bound."""
        return np.repeat(values, np.diff(self.offsets))

    def among(self, offsets: I64) -> I64:
        """The bounds as places in texts that lie end to end, at these offsets."""
        return self.bounds + self.spread(offsets[:-1])

    def take(self, rows: I64) -> Self:
        counts = np.diff(self.offsets)[rows]
        offsets = offsets_of(counts)
        places = np.repeat(self.offsets[rows] - offsets[:-1], counts) + np.arange(offsets[-1])
        return type(self)(self.bounds[places], offsets)


def bounds_within(bounds: I64, start: int, stop: int) -> I64:
    """What one text's ranges have between these places, counted from `start`."""
    first, last = bounds.searchsorted([start, stop], "right")
    within: I64 = bounds[first & ~1 : last + 1 & ~1].clip(start, stop) - start
    return within


def mask_at(bounds: I64, places: I64) -> I64:
    """1 for each place that is inside one of the ranges, and else 0."""
    return bounds.searchsorted(places, "right") % 2
