"""The merge loop: pick a batch of winners, have the slices merge them, sum what they report.

The driver sees no word. It holds the vocabulary, a capped table of pair counts and one round's
answers. docs/architecture.md says why a batch gives the merges that one at a time would.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from bpe_spark.arrays import I32, I64, offsets_of
from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.alphabet import BYTE_ORDER
from bpe_spark.training.goal import BASE_TOKENS, Goal, Merge
from bpe_spark.training.messages import Ask, Exchange, Request, Survey, Tallies
from bpe_spark.training.pair_table import PairTable

_RECOUNTED_AT_ONCE = 1 << 22


class Trainer:
    def __init__(
        self, exchange: Exchange, goal: Goal, max_pairs: int, resumed: Sequence[Merge] = ()
    ) -> None:
        self._exchange, self._goal = exchange, goal
        self.merges: list[Merge] = []
        self.totals: Counter[str] = Counter()
        self.traffic: Counter[str] = Counter()
        self._tokens = [bytes([byte]) for byte in BYTE_ORDER]
        self._pairs = np.empty(2 * goal.merges, np.int32)
        self._banned_lefts: set[int] = set()
        self._banned_rights: set[int] = set()
        for merge in resumed:
            self._accept(merge, self._tokens[merge.left] + self._tokens[merge.right])
        self.table = PairTable(goal, max_pairs, self._pairs_so_far())

    def rounds(self) -> Iterator[None]:
        """Train, pausing after each round. `merges` grows until the goal or the pairs run out."""
        self._recount()
        while len(self.merges) < self._goal.merges:
            batch = self.table.pop_batch(self._goal.merges - len(self.merges))
            if len(batch):
                self._merge(batch)
            elif self.table.forgot_pairs:
                self._recount()
            else:
                return
            yield

    def _merge(self, batch: I64) -> None:
        first = len(self._tokens)
        looked_at = self._admit(batch)
        if looked_at < len(batch):
            self.table.push_back(batch[looked_at:])
        if len(self._tokens) > first:
            tallies = self._tallies(Ask.MERGE, first, len(self._tokens))
            self.table.absorb(first, tallies, self._pairs_so_far()[2 * (first - BASE_TOKENS) :])
            self.traffic["rounds"] += 1

    def _admit(self, batch: I64) -> int:
        """Accept the batch as far as reserved spellings allow. Return how much of it is used up."""
        for index, (pair, count) in enumerate(batch.tolist(), start=1):
            left, right = pair >> 32, pair & 0xFFFFFFFF
            spelling = self._tokens[left] + self._tokens[right]
            if spelling in self._goal.reserved:
                self.table.ban(pair)
                self._banned_lefts.add(left)
                self._banned_rights.add(right)
                return index
            self._accept(Merge(left, right, count), spelling)
            # A new pair counts no more than the one it displaces. If that one is banned, it may
            # rank ahead of this batch, and so may the new pair.
            if left in self._banned_rights or right in self._banned_lefts:
                return index
        return len(batch)

    def _accept(self, merge: Merge, spelling: bytes) -> None:
        cell = 2 * len(self.merges)
        self._pairs[cell], self._pairs[cell + 1] = merge.left, merge.right
        self.merges.append(merge)
        self._tokens.append(spelling)

    def _recount(self) -> None:
        """Count every pair afresh, a range of owners at a time so that the answers stay small."""
        self.table.reset()
        runs_before = offsets_of(self._survey())
        first = 0
        while first < len(self._tokens):
            fitting = np.searchsorted(runs_before, runs_before[first] + _RECOUNTED_AT_ONCE, "right")
            last = max(int(fitting) - 1, first + 1)
            self.table.absorb(first, self._tallies(Ask.RECOUNT, first, last))
            first = last
        self.traffic["counts"] += 1

    def _survey(self) -> I64:
        self.totals.clear()
        runs = np.zeros(len(self._tokens), np.int64)
        for survey in map(Survey.from_bytes, self._ask(Request(Ask.SURVEY))):
            self.totals.update(survey.totals)
            runs += survey.runs
        if self.totals["text_bytes"] >= 1 << 63:
            raise BpeSparkError(
                "The word counts stand for 2**63 bytes of text or more, which pair counts cannot "
                "hold. Scale the counts down."
            )
        return runs

    def _tallies(self, ask: Ask, first: int, last: int) -> list[Tallies]:
        answers = self._ask(Request(ask, first, last))
        return [Tallies.from_bytes(answer, last - first) for answer in answers]

    def _ask(self, request: Request) -> Sequence[bytes]:
        answers = self._exchange.ask(request, self._pairs_so_far())
        self.traffic["bytes"] += sum(map(len, answers))
        return answers

    def _pairs_so_far(self) -> I32:
        return self._pairs[: 2 * len(self.merges)]
