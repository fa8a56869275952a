"""Decide the shards' sizes: group the work beforehand, and join small shards afterwards.

`groups_of` groups the work so that each group fills about one shard, from estimates of its tokens
alone. A task writes a group's shards as its tokens come. The number of workers plays no part, so it
cannot change the bytes.

`balanced` then joins each staged shard that came out too small with its neighbour, and leaves the
others as written. With room for 100 tokens, [80, 75, 90, 20] become [80, 75, 55, 55], and [40, 45]
become one shard.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from bpe_spark.arrays import offsets_of
from bpe_spark.shards.writing.staged import StagedShard

_FILL = 0.8  # of a shard, on average at most
_LEAST_FILL = 0.35
_LEAST_GROUP_TOKENS = 2**20  # a task for less is not worth its start
_FEW_GROUPS = 16


class Group(NamedTuple):
    """The work of one task, such as a run of input splits."""

    name: str
    items: Sequence[Any]
    tokens: Sequence[float]  # the estimate for each


def group_count(tokens: float, capacity: int) -> int:
    """Count the groups. A few are rounded up to a power of two, to keep a small machine busy."""
    capacity = max(capacity, _LEAST_GROUP_TOKENS)
    count = 1 if tokens <= capacity else math.ceil(tokens / (_FILL * capacity))
    return count if count > _FEW_GROUPS else 1 << (count - 1).bit_length()


def group_tokens(capacity: int) -> int:
    """Size a group whose cuts must not depend on the total."""
    return math.ceil(_FILL * max(capacity, _LEAST_GROUP_TOKENS))


def groups_of(
    name: str, items: Sequence[Any], tokens: Sequence[float], capacity: int
) -> list[Group]:
    """Group neighbouring items. A group that would make too small a shard joins its neighbour."""
    if not items:
        return []
    offsets = np.cumsum([0, *tokens])
    even = np.linspace(0, offsets[-1], group_count(offsets[-1], capacity) + 1)[1:-1]
    middles, least, cuts = (offsets[:-1] + offsets[1:]) / 2, _LEAST_FILL * capacity, [0]
    for cut in middles.searchsorted(even).tolist():
        if min(offsets[cut] - offsets[cuts[-1]], offsets[-1] - offsets[cut]) >= least:
            cuts.append(cut)
    return [
        Group(f"{name}/{start}", items[start:stop], tokens[start:stop])
        for start, stop in zip(cuts, [*cuts[1:], len(items)], strict=True)
    ]


class BlockRange(NamedTuple):
    """A range of a staged shard's blocks."""

    staged_shard: StagedShard
    start: int
    stop: int

    @property
    def size(self) -> int:
        return sum(self.staged_shard.block_sizes[self.start : self.stop])


ShardPlan = list[BlockRange]  # the blocks that make one final shard


def balanced(staged_shards: Sequence[StagedShard], capacity: int, minimum: int) -> list[ShardPlan]:
    """Plan the final shards. If all the staged shards fit in one, they become one."""
    if sum(shard.size for shard in staged_shards) <= capacity:
        minimum = capacity
    return [
        plan
        for run in _runs_to_join(staged_shards, capacity, minimum)
        for plan in _halved_to_fit(run, capacity)
    ]


def is_as_written(plan: ShardPlan) -> bool:
    return plan == _all_blocks(plan[0].staged_shard)


def _all_blocks(staged_shard: StagedShard) -> ShardPlan:
    return [BlockRange(staged_shard, 0, len(staged_shard.block_sizes))]


def _runs_to_join(
    staged_shards: Sequence[StagedShard], capacity: int, minimum: int
) -> list[list[StagedShard]]:
    """Put a small shard with those before it if it fits or is the last, and else with the next."""
    runs: list[list[StagedShard]] = []
    size = 0  # of the last run
    for shard in staged_shards:
        is_small, fits = shard.size < minimum, size + shard.size <= capacity
        if not (runs and (size < minimum or (is_small and fits))):
            runs.append([])
            size = 0
        runs[-1].append(shard)
        size += shard.size
    if size < minimum and runs[1:]:
        runs[-2:] = [runs[-2] + runs[-1]]
    return runs


def _halved_to_fit(run: list[StagedShard], capacity: int) -> Iterator[ShardPlan]:
    """Halve a run between its blocks, until each half fits in a shard or is one block."""
    offsets = offsets_of([size for shard in run for size in shard.block_sizes])
    firsts = offsets_of([len(shard.block_sizes) for shard in run]).tolist()

    def halved(start: int, stop: int) -> Iterator[ShardPlan]:
        if offsets[stop] - offsets[start] > capacity and stop - start > 1:
            distances = np.abs(2 * offsets[start + 1 : stop] - offsets[start] - offsets[stop])
            middle = start + 1 + int(distances.argmin())
            yield from chain(halved(start, middle), halved(middle, stop))
        else:
            yield [
                BlockRange(shard, max(start, low) - low, min(stop, high) - low)
                for shard, (low, high) in zip(run, pairwise(firsts), strict=True)
                if low < stop and start < high
            ]

    return halved(0, firsts[-1])
