"""The merge loop: pick a round's winners, have the slices merge them, and sum what they report.

The driver sees no word. It holds the vocabulary, a capped table of pair counts and one round's
answers. docs/architecture.md works through a round, and says why several merges in one round give
the same result as one at a time.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from bpe_spark.arrays import I32, I64, offsets_of
from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.trainers.bpe.neighbours import RIGHT_BITS
from bpe_spark.trainers.bpe.parity import LanguageTurns, ParityTable
from bpe_spark.trainers.criteria import Criteria, Merge
from bpe_spark.trainers.messages import NO_PAIRS, Ask, Exchange, NeighbourCounts, Request, Survey
from bpe_spark.trainers.orders import ORDERS, PairTable

_RECOUNTED_AT_ONCE = 1 << 22
# Tokens that grow along one long word add up to the square of its length.
MAX_VOCABULARY_BYTES = 64 << 20


class Trainer:
    """Learns merges by asking the slices behind an exchange, after any `resumed` merges."""

    def __init__(
        self,
        exchange: Exchange,
        criteria: Criteria,
        max_pairs: int,
        resumed: Sequence[Merge] = (),
        turns: LanguageTurns | None = None,
    ) -> None:
        self._exchange, self._criteria = exchange, criteria
        self.done = 0  # the number of merges so far
        self.totals: Counter[str] = Counter()
        self.traffic: Counter[str] = Counter()
        self.tokens = list(criteria.base)
        self._pairs = np.empty(2 * criteria.merges, np.int32)
        self._counts = np.empty(criteria.merges, np.int64)
        self._banned_lefts: set[int] = set()
        self._banned_rights: set[int] = set()
        for left, right, _ in resumed:
            self.tokens.append(self.tokens[left] + self.tokens[right])
        self._token_bytes = sum(map(len, self.tokens))
        self._record(np.array([(m.left << 32 | m.right, m.frequency) for m in resumed], np.int64))
        make_table = partial(ParityTable, turns=turns) if turns else ORDERS[criteria.order].table
        self.table: PairTable = make_table(criteria, max_pairs, self.tokens)

    @property
    def merges(self) -> list[Merge]:
        lefts, rights = self._pairs_so_far().reshape(-1, 2).T.tolist()
        return list(map(Merge, lefts, rights, self._counts[: self.done].tolist()))

    def rounds(self) -> Iterator[None]:
        """Train, pausing after each round. `merges` grows until it is full or pairs run out."""
        self._recount()
        while self.done < self._criteria.merges:
            winners = self.table.pop_winners(self._criteria.merges - self.done)
            if len(winners):
                self._merge(winners)
            elif self.table.forgot_pairs:
                self._recount()
            else:
                return
            yield

    def text_lengths(self) -> tuple[int, int]:
        """Return the corpus's length in base symbols, and its length in tokens."""
        spans = [1] * len(self._criteria.base)
        for left, right, _ in self.merges:
            spans.append(spans[left] + spans[right])
        counts = self._token_counts()
        return int(counts @ np.array(spans)), int(counts.sum())

    def _merge(self, winners: I64) -> None:
        """Send the winners to the slices, and update the pair counts from their answers."""
        first = len(self.tokens)
        used = self._admit(winners)
        if used < len(winners):
            self.table.push_back(winners[used:])
        if len(self.tokens) > first:
            neighbours = self._neighbours(Ask.MERGE, first, len(self.tokens))
            pairs = self._pairs_so_far()[2 * (first - len(self._criteria.base)) :]
            self.table.absorb(first, neighbours, pairs)
            self.traffic["rounds"] += 1

    def _admit(self, winners: I64) -> int:
        """Add the winners as tokens, up to a forbidden one. Return how many are used up."""
        tokens = self.tokens
        spellings = [
            tokens[pair >> 32] + tokens[pair & RIGHT_BITS] for pair in winners[:, 0].tolist()
        ]
        accepted = used = len(winners)
        if self._banned_lefts or self._criteria.forbids_any(spellings):
            accepted, used = self._cut_at_bans(winners[:, 0].tolist(), spellings)
        tokens += spellings[:accepted]
        self._token_bytes += sum(map(len, spellings[:accepted]))
        if self._token_bytes > MAX_VOCABULARY_BYTES:
            raise refusal(
                "The first {:,} tokens add up to over {} MiB, the limit; one has {:,} bytes. "
                "The text has very long words. Set {max_token_length}, say to 64.",
                len(tokens),
                MAX_VOCABULARY_BYTES >> 20,
                max(map(len, tokens)),
            )
        self._record(winners[:accepted])
        return used

    def _cut_at_bans(self, pairs: list[int], spellings: list[bytes]) -> tuple[int, int]:
        """Return how many of the pairs may be merged in this round, and how many are used up."""
        for index, (pair, spelling) in enumerate(zip(pairs, spellings, strict=True)):
            left, right = pair >> 32, pair & RIGHT_BITS
            if self._criteria.forbids(spelling):
                self.table.ban(pair)
                self._banned_lefts.add(left)
                self._banned_rights.add(right)
                return index, index + 1
            # A new pair counts no more than the one it displaces. If that one is banned, it may
            # rank ahead of this round, and so may the new pair.
            if left in self._banned_rights or right in self._banned_lefts:
                return index + 1, index + 1
        return len(pairs), len(pairs)

    def _record(self, rows: I64) -> None:
        """Append rows of (pair, count) to the merges so far."""
        pairs, counts = rows.reshape(-1, 2).T
        start, self.done = self.done, self.done + len(counts)
        self._pairs[2 * start : 2 * self.done : 2] = pairs >> 32
        self._pairs[2 * start + 1 : 2 * self.done : 2] = pairs & RIGHT_BITS
        self._counts[start : self.done] = counts

    def _recount(self) -> None:
        """Count every pair afresh, for a range of tokens at a time so that answers stay small."""
        self.table.start_count()
        runs_before = offsets_of(self._survey())
        first = 0
        while first < len(self.tokens):
            fitting = np.searchsorted(runs_before, runs_before[first] + _RECOUNTED_AT_ONCE, "right")
            last = max(int(fitting) - 1, first + 1)
            self.table.absorb(first, self._neighbours(Ask.RECOUNT, first, last), NO_PAIRS)
            first = last
        self.table.finish_count(self._token_counts)
        self.traffic["counts"] += 1

    def _token_counts(self) -> I64:
        counts = np.zeros(len(self.tokens), np.int64)
        for answer in self._ask(Request(Ask.WEIGH)):
            counts += np.frombuffer(answer, np.int64)
        return counts

    def _survey(self) -> I64:
        """Add up the slices' totals, and return a bound on how many pairs each token owns."""
        self.totals.clear()
        runs = np.zeros(len(self.tokens), np.int64)
        for survey in map(Survey.from_bytes, self._ask(Request(Ask.SURVEY))):
            self.totals.update(survey.totals)
            runs += survey.runs
        if self.totals["text_bytes"] >= 1 << 63:
            raise BpeSparkError(
                "The word counts stand for 2**63 bytes of text or more, which pair counts cannot "
                "hold. Scale the counts down."
            )
        return runs

    def _neighbours(self, ask: Ask, first: int, last: int) -> list[NeighbourCounts]:
        answers = self._ask(Request(ask, first, last))
        return [NeighbourCounts.from_bytes(answer) for answer in answers]

    def _ask(self, request: Request) -> Sequence[bytes]:
        answers = self._exchange.ask(request, self._pairs_so_far())
        self.traffic["bytes"] += sum(map(len, answers))
        return answers

    def _pairs_so_far(self) -> I32:
        return self._pairs[: 2 * self.done]
