"""Join each draft that came out too small with its neighbour. The others stay as written.

With room for 100 tokens, the drafts [80, 75, 90, 20] become [80, 75, 55, 55], and [40, 45] one.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import offsets_of
from bpe_spark.shards.writing.drafts import Draft


class BlockRange(NamedTuple):
    draft: Draft
    start: int
    stop: int

    @property
    def size(self) -> int:
        return sum(self.draft.block_sizes[self.start : self.stop])


Plan = list[BlockRange]  # of one shard


def balanced(drafts: Sequence[Draft], capacity: int, minimum: int) -> list[Plan]:
    """Plan the shards. If all the drafts fit in one, it is one."""
    if sum(draft.size for draft in drafts) <= capacity:
        minimum = capacity
    return [plan for run in _runs(drafts, capacity, minimum) for plan in _fitted(run, capacity)]


def is_as_written(plan: Plan) -> bool:
    return plan == _as_it_is(plan[0].draft)


def _as_it_is(draft: Draft) -> Plan:
    return [BlockRange(draft, 0, len(draft.block_sizes))]


def _runs(drafts: Sequence[Draft], capacity: int, minimum: int) -> list[list[Draft]]:
    """A small draft joins those before it if it fits there or is the last, and else the next."""
    runs: list[list[Draft]] = []
    size = 0  # of the last run
    for draft in drafts:
        is_small, fits = draft.size < minimum, size + draft.size <= capacity
        if not (runs and (size < minimum or (is_small and fits))):
            runs.append([])
            size = 0
        runs[-1].append(draft)
        size += draft.size
    if size < minimum and runs[1:]:
        runs[-2:] = [runs[-2] + runs[-1]]
    return runs


def _fitted(run: list[Draft], capacity: int) -> Iterator[Plan]:
    """Halve a run between its blocks, until each part fits in a shard or is one block."""
    offsets = offsets_of([size for draft in run for size in draft.block_sizes])
    firsts = offsets_of([len(draft.block_sizes) for draft in run]).tolist()

    def halved(start: int, stop: int) -> Iterator[Plan]:
        if offsets[stop] - offsets[start] > capacity and stop - start > 1:
            distances = np.abs(2 * offsets[start + 1 : stop] - offsets[start] - offsets[stop])
            middle = start + 1 + int(distances.argmin())
            yield from chain(halved(start, middle), halved(middle, stop))
        else:
            yield [
                BlockRange(draft, max(start, low) - low, min(stop, high) - low)
                for draft, (low, high) in zip(run, pairwise(firsts), strict=True)
                if low < stop and start < high
            ]

    return halved(0, firsts[-1])
