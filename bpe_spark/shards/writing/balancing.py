"""Chooses the drafts to cut anew, where estimates left some too small. The others stay as written.

With room for 100 tokens, the drafts [80, 75, 90, 20] become [80, 75, 55, 55], and [40, 45] one.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby, pairwise
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import offsets_of
from bpe_spark.shards.writing.cutting import cut_evenly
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
    """As few shards under the minimum as any cut allows, and one shard if all fits in one."""

    def small_count(plans: list[Plan]) -> int:
        return sum(sum(blocks.size for blocks in plan) < minimum for plan in plans)

    if sum(draft.size for draft in drafts) <= capacity:
        return _recut(drafts, capacity, minimum)
    small = np.flatnonzero([draft.size < minimum for draft in drafts])
    plans = list(map(_as_it_is, drafts))
    fewest = small_count(_recut(drafts, capacity, minimum)) if len(small) else 0
    neighbours = 0
    while small_count(plans) > fewest:
        is_chosen = np.zeros(len(drafts), bool)
        for index in small.tolist():
            is_chosen[max(index - (neighbours + 1) // 2, 0) : index + neighbours // 2 + 1] = True
        plans = []
        for chosen, run in groupby(range(len(drafts)), is_chosen.__getitem__):
            own = [drafts[index] for index in run]
            kept = list(map(_as_it_is, own))
            plans += min(kept, _recut(own, capacity, minimum), key=small_count) if chosen else kept
        neighbours = max(2 * neighbours, 1)
    return plans


def is_as_written(plan: Plan) -> bool:
    return plan == _as_it_is(plan[0].draft)


def _as_it_is(draft: Draft) -> Plan:
    return [BlockRange(draft, 0, len(draft.block_sizes))]


def _recut(drafts: Sequence[Draft], capacity: int, minimum: int) -> list[Plan]:
    sizes = np.fromiter(chain.from_iterable(draft.block_sizes for draft in drafts), np.int64)
    firsts = offsets_of([len(draft.block_sizes) for draft in drafts])

    def ranges(start: int, stop: int) -> Iterator[BlockRange]:
        for index in range(firsts.searchsorted(start, "right") - 1, firsts.searchsorted(stop)):
            low, high = firsts[index : index + 2].tolist()
            yield BlockRange(drafts[index], max(start, low) - low, min(stop, high) - low)

    return [list(ranges(*ends)) for ends in pairwise(cut_evenly(sizes, capacity, minimum))]
