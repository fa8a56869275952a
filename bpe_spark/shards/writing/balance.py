"""Join each draft that came out too small with its neighbour. The others stay as written.

With room for 100 tokens, the drafts [80, 75, 90, 20] become [80, 75, 55, 55], and [40, 45] one.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import offsets_of
from bpe_spark.shards.writing.staged import StagedShard


class BlockRange(NamedTuple):
    staged_shard: StagedShard
    start: int
    stop: int

    @property
    def size(self) -> int:
        return sum(self.staged_shard.block_sizes[self.start : self.stop])


Plan = list[BlockRange]  # of one shard


def balanced(staged_shards: Sequence[StagedShard], capacity: int, minimum: int) -> list[Plan]:
    """Plan the shards. If all the drafts fit in one, it is one."""
    if sum(staged_shard.size for staged_shard in staged_shards) <= capacity:
        minimum = capacity
    return [
        plan for run in _runs(staged_shards, capacity, minimum) for plan in _fitted(run, capacity)
    ]


def is_as_written(plan: Plan) -> bool:
    return plan == _as_it_is(plan[0].staged_shard)


def _as_it_is(staged_shard: StagedShard) -> Plan:
    return [BlockRange(staged_shard, 0, len(staged_shard.block_sizes))]


def _runs(
    staged_shards: Sequence[StagedShard], capacity: int, minimum: int
) -> list[list[StagedShard]]:
    """A small draft joins those before it if it fits there or is the last, and else the next."""
    runs: list[list[StagedShard]] = []
    size = 0  # of the last run
    for staged_shard in staged_shards:
        is_small, fits = staged_shard.size < minimum, size + staged_shard.size <= capacity
        if not (runs and (size < minimum or (is_small and fits))):
            runs.append([])
            size = 0
        runs[-1].append(staged_shard)
        size += staged_shard.size
    if size < minimum and runs[1:]:
        runs[-2:] = [runs[-2] + runs[-1]]
    return runs


def _fitted(run: list[StagedShard], capacity: int) -> Iterator[Plan]:
    """Halve a run between its blocks, until each part fits in a shard or is one block."""
    offsets = offsets_of([size for staged_shard in run for size in staged_shard.block_sizes])
    firsts = offsets_of([len(staged_shard.block_sizes) for staged_shard in run]).tolist()

    def halved(start: int, stop: int) -> Iterator[Plan]:
        if offsets[stop] - offsets[start] > capacity and stop - start > 1:
            distances = np.abs(2 * offsets[start + 1 : stop] - offsets[start] - offsets[stop])
            middle = start + 1 + int(distances.argmin())
            yield from chain(halved(start, middle), halved(middle, stop))
        else:
            yield [
                BlockRange(staged_shard, max(start, low) - low, min(stop, high) - low)
                for staged_shard, (low, high) in zip(run, pairwise(firsts), strict=True)
                if low < stop and start < high
            ]

    return halved(0, firsts[-1])
