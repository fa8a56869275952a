"""Cuts a sequence of blocks into shards, from their sizes alone.

In order of rank: no shard passes the capacity unless it is a single block; as few shards as can be
are under the minimum; there are as few shards as can be; they are about equal.
"""

from collections import deque
from itertools import pairwise

import numpy as np

from bpe_spark.arrays import I64, offsets_of

# A cut costs 1 for each shard, and this much more for each that is under the minimum.
_SMALL_SHARD = 2**31


def cut_evenly(sizes: I64, capacity: int, minimum: int) -> list[int]:
    """The index of each shard's first block, then the number of blocks. Sizes are positive."""
    oversized = np.flatnonzero(sizes > capacity)
    walls = sorted({0, len(sizes), *oversized.tolist(), *(oversized + 1).tolist()})
    cuts = [0]
    for start, stop in pairwise(walls):
        inner = _cut(sizes[start:stop], capacity, minimum) if stop - start > 1 else [1]
        cuts += [start + cut for cut in inner]
    return cuts


def _cut(sizes: I64, capacity: int, minimum: int) -> list[int]:
    """Where each shard ends: among the cheapest choices, the nearest to an equal share."""
    offsets = offsets_of(sizes)
    first_full = np.searchsorted(offsets, offsets + minimum, "left")
    last_fitting = np.searchsorted(offsets, offsets + capacity, "right") - 1
    costs = np.array(_costs(first_full.tolist(), last_fitting.tolist()))
    cuts, start = [], 0
    while start < len(sizes):
        ends = np.arange(start + 1, last_fitting[start] + 1)
        ends = ends[costs[ends] + 1 + _SMALL_SHARD * (ends < first_full[start]) == costs[start]]
        share = (offsets[-1] - offsets[start]) // (costs[start] % _SMALL_SHARD)
        start = int(ends[np.argmin(np.abs(offsets[ends] - offsets[start] - share))])
        cuts.append(start)
    return cuts


def _costs(first_full: list[int], last_fitting: list[int]) -> list[int]:
    """The cost of the best cut of the blocks from each one on."""
    costs = [0] * len(first_full)
    any_end, full_end = _SlidingMinimum(costs), _SlidingMinimum(costs)
    for start in reversed(range(len(costs) - 1)):
        costs[start] = 1 + min(
            any_end.over(start + 1, last_fitting[start]) + _SMALL_SHARD,
            full_end.over(first_full[start], last_fitting[start]),
        )
    return costs


class _SlidingMinimum:
    """The least value in a window whose two edges only move left."""

    def __init__(self, values: list[int]) -> None:
        self._values = values
        self._first = len(values)
        self._candidates: deque[int] = deque()  # places, left to right, of falling values

    def over(self, first: int, last: int) -> int:
        values, candidates = self._values, self._candidates
        while self._first > first:
            self._first -= 1
            while candidates and values[candidates[0]] >= values[self._first]:
                candidates.popleft()
            candidates.appendleft(self._first)
        while candidates and candidates[-1] > last:
            candidates.pop()
        return values[candidates[-1]] if candidates else _SMALL_SHARD**2
