"""Groups the work so that each group fills about one shard, from estimates of its tokens alone.

A task writes a group's shards as its tokens come. No count of workers enters here, so none has a
say in the bytes.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_FILL = 0.8  # of a shard, on average at most
_LEAST_FILL = 0.35
_LEAST_GROUP_TOKENS = 2**20  # a task for less is not worth its start
_FEW_GROUPS = 16


class Group(NamedTuple):
    name: str
    items: Sequence[Any]
    tokens: Sequence[float]  # the estimate for each


def group_count(tokens: float, capacity: int) -> int:
    """A few are rounded up to a power of two, which keeps all cores of a small machine busy."""
    capacity = max(capacity, _LEAST_GROUP_TOKENS)
    count = 1 if tokens <= capacity else math.ceil(tokens / (_FILL * capacity))
    return count if count > _FEW_GROUPS else 1 << (count - 1).bit_length()


def groups_of(
    name: str, items: Sequence[Any], tokens: Sequence[float], capacity: int
) -> list[Group]:
    """Runs of neighbours. One that would make too small a shard joins the next, or the last."""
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
