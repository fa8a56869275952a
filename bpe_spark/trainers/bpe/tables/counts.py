"""The driver's tables for merging the most frequent pair, which differ in how they break ties."""

import heapq
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from bpe_spark.arrays import I32, I64
from bpe_spark.trainers.bpe.neighbours import RIGHT_BITS
from bpe_spark.trainers.bpe.tables import count_kernels as kernels
from bpe_spark.trainers.bpe.tables.count_kernels import FLOOR_COUNT, FLOOR_PAIR, TABLE_SIZE
from bpe_spark.trainers.criteria import UNLIMITED, Criteria
from bpe_spark.trainers.messages import NeighbourCounts, join_counts

_FIRST_ROOM = 1 << 19
_MOST_WINNERS = 1 << 12


class CountTable:
    """A `PairTable` in which the highest count wins, and then the smallest IDs.

    It holds at most `cap` pairs, plus those of one token. Past that it keeps the better half.
    """

    def __init__(self, criteria: Criteria, cap: int, tokens: Sequence[bytes]) -> None:
        self._criteria, self._cap = criteria, cap
        self._banned: set[int] = set()
        self._winners = np.empty(2 * _MOST_WINNERS, np.int64)
        self._state = kernels.PairArrays(
            table=np.empty(0, np.int64),
            heap=np.empty(0, np.int64),
            registers=np.zeros(kernels.REGISTERS, np.int64),
            spans=np.zeros(criteria.tokens, np.int64),
            sums=np.zeros(2 * criteria.tokens, np.int64),
            touched=np.zeros(2 * criteria.tokens + 1, np.int32),
            last_round=np.zeros(2 * criteria.tokens, np.int32),
        )
        self._state.spans[: len(tokens)] = [criteria.length(token) for token in tokens]
        self._state.registers[kernels.MAX_SPAN] = criteria.max_token_length
        self.most_pairs = 0
        self.forgot_pairs = False

    def start_count(self) -> None:
        """Empty the table and drop the floor."""
        floor = UNLIMITED, max(self._criteria.min_frequency, 1)
        self._state.registers[[FLOOR_PAIR, FLOOR_COUNT]] = floor
        self.forgot_pairs = False
        self._refill(np.empty((0, 2), np.int64), min(_FIRST_ROOM, self._cap))

    def absorb(self, first: int, neighbours: Sequence[NeighbourCounts], pairs: I32) -> None:
        self.absorb_joined(first, join_counts(neighbours), len(neighbours[0].cuts), pairs)

    def absorb_joined(self, first: int, joined: NeighbourCounts, row: int, pairs: I32) -> None:
        """Take in all slices' counts, joined end to end with `row` cuts for each slice."""
        done = 0
        while True:
            done = kernels.absorb(self._state, *joined, pairs, first, row, done)
            self.most_pairs = max(self.most_pairs, int(self._state.registers[TABLE_SIZE]))
            if done == row - 1:
                return
            self._make_room()

    def finish_count(self, token_counts: Callable[[], I64]) -> None:
        pass

    def pop_winners(self, limit: int) -> I64:
        taken = kernels.pop_winners(self._state, self._winners, min(limit, _MOST_WINNERS))
        return self._winners[: 2 * taken].reshape(-1, 2)

    def push_back(self, rows: I64) -> None:
        kernels.push_back(self._state, rows.ravel())

    def ban(self, pair: int) -> None:
        """Keep a pair that can never win from taking up room."""
        self._banned.add(pair)

    def _make_room(self) -> None:
        """Rebuild the table without its dead pairs, and raise the floor if it is still too full."""
        registers = self._state.registers
        entries = self._state.table.reshape(-1, 2)
        rows = entries.take(np.flatnonzero(entries[:, 1] >= registers[FLOOR_COUNT]), axis=0)
        keep = (rows[:, 1] > registers[FLOOR_COUNT]) | (rows[:, 0] <= registers[FLOOR_PAIR])
        rows = rows.compress(keep & ~np.isin(rows[:, 0], list(self._banned)), axis=0)
        if len(rows) > self._cap // 2:
            rows = self._raise_floor(rows, self._cap // 2)
        room = min(max(4 * len(rows), _FIRST_ROOM), self._cap)
        self._refill(rows, max(room, 2 * len(rows)))

    def _raise_floor(self, rows: I64, kept: int) -> I64:
        """Return the `kept` best rows, and make the last of them the floor."""
        pairs, counts = rows.T
        floor_count = np.partition(counts, -kept)[-kept]
        above, level = counts > floor_count, counts == floor_count
        floor_pair = self._last_tie_kept(pairs[level], kept - int(above.sum()))
        self._state.registers[[FLOOR_PAIR, FLOOR_COUNT]] = floor_pair, floor_count
        self.forgot_pairs = True
        return rows.compress(above | (level & (pairs <= floor_pair)), axis=0)

    def _last_tie_kept(self, pairs: I64, room: int) -> int:
        return int(np.partition(pairs, room - 1)[room - 1])

    def _refill(self, rows: I64, room: int) -> None:
        """Replace the table's content with these rows, sized for `room` pairs."""
        most = room + 2 * self._criteria.tokens  # one token's pairs may come on top
        entries = 1 << max(2 * room - 1, most + most // 8).bit_length()
        if 2 * entries != len(self._state.table) or 2 * most != len(self._state.heap):
            table, heap = np.empty(2 * entries, np.int64), np.empty(2 * most, np.int64)
            self._state = self._state._replace(table=table, heap=heap)
        self._state.table.fill(kernels.EMPTY)
        self._state.registers[[TABLE_SIZE, kernels.HEAP_SIZE, kernels.ROOM]] = 0, 0, room
        kernels.insert_pairs(self._state, rows.ravel())


class LexicalTable(CountTable):
    """A `PairTable` in which the smallest names win a tie. Each round has one merge.

    The compiled heap orders ties by ID, so all pairs of the highest count move to a second heap, by
    name. All pairs that tie with the floor are kept, even past the cap.
    """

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
        """Move the pairs of the highest count to the heap by name. Return whether it has any."""
        while taken := kernels.pop_ties(self._state, self._winners, self._tied_count()):
            for pair, count in self._winners[: 2 * taken].reshape(-1, 2).tolist():
                left, right = self._tokens[pair >> 32], self._tokens[pair & RIGHT_BITS]
                heapq.heappush(self._tied, (-count, self._name(left), self._name(right), pair))
        return bool(self._tied)

    def _tied_count(self) -> int:
        return -self._tied[0][0] if self._tied else 0

    def _last_tie_kept(self, pairs: I64, room: int) -> int:
        return UNLIMITED

    def _refill(self, rows: I64, room: int) -> None:
        self._tied.clear()  # the rows hold them too
        super()._refill(rows, room)
