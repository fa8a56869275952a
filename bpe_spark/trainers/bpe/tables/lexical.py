"""Pair counts for ties that go to the smallest pair of names. Each round has one merge.

The compiled heap orders ties by ID, so all pairs of the highest count move to a heap by name.
"""

import heapq
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from bpe_spark.arrays import I64
from bpe_spark.trainers.bpe.neighbours import RIGHT_BITS
from bpe_spark.trainers.bpe.tables import count_kernels as kernels
from bpe_spark.trainers.bpe.tables.counts import CountTable
from bpe_spark.trainers.criteria import UNLIMITED, Criteria


class LexicalTable(CountTable):
    """It keeps all pairs that tie with the floor, even past the cap."""

    def __init__(
        self,
        criteria: Criteria,
        cap: int,
        tokens: Sequence[bytes],
        name: Callable[[bytes], Any] | None = None,
    ) -> None:
        super().__init__(criteria, cap, tokens)
        self._tokens = tokens  # the trainer's, which it adds to
        self._name = name or cache(criteria.name)
        self._tied: list[tuple[int, bytes, bytes, int]] = []

    def pop_winners(self, limit: int) -> I64:

        while self._gather_ties():
            negated_count, _, _, pair = heapq.heappop(self._tied)
            if kernels.confirm(self._state, pair, -negated_count):
                return np.array([[pair, -negated_count]])
        return np.empty((0, 2), np.int64)

    def _gather_ties(self) -> bool:
        while taken := kernels.pop_ties(self._state, self._winners, self._level()):
            for pair, count in self._winners[: 2 * taken].reshape(-1, 2).tolist():
                left, right = self._tokens[pair >> 32], self._tokens[pair & RIGHT_BITS]
                heapq.heappush(self._tied, (-count, self._name(left), self._name(right), pair))
        return bool(self._tied)

    def _level(self) -> int:
        return -self._tied[0][0] if self._tied else 0

    def _last_tie_kept(self, pairs: I64, room: int) -> int:
        return UNLIMITED

    def _refill(self, rows: I64, room: int) -> None:
        self._tied.clear()  # the rows hold them too
        super()._refill(rows, room)
