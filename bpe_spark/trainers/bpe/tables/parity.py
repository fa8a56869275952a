"""Pair counts for parity-aware merges: a table for each language, which win in turns.

The slices answer as `merges.languages` says. Each round has one merge.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from bpe_spark.arrays import I32, I64
from bpe_spark.tokenizer.models.alphabet import BYTE_ORDER
from bpe_spark.trainers.bpe.parity import LanguageTurns
from bpe_spark.trainers.bpe.tables.lexical import LexicalTable
from bpe_spark.trainers.criteria import Criteria
from bpe_spark.trainers.messages import NeighbourCounts, join_counts

_NO_WINNERS = np.empty((0, 2), np.int64)
_LEAST_CAP = 1 << 16
# Names sort as the bytes' IDs do. These digits sort the other way, and an end comes after all.
_DESCENDING = bytes(255 - BYTE_ORDER.index(byte) for byte in range(256))


def _descending(token: bytes) -> str:
    return token.translate(_DESCENDING).decode("latin-1") + chr(256)


class ParityTable:
    """Among equal pairs, that of the largest names wins."""

    def __init__(
        self, criteria: Criteria, cap: int, tokens: Sequence[bytes], turns: LanguageTurns
    ) -> None:
        self._criteria, self._turns, self._cap, self._tokens = criteria, turns, cap, tokens
        self._tables: list[LexicalTable] = []
        self._name = cache(_descending)
        self._lengths = np.zeros(2 * self._turns.languages, np.int64)
        self._is_global, self._language = False, 0
        self.forgot_pairs = False

    def start_count(self) -> None:
        """The global merges need one table, of all languages together."""
        if not self._tables or self._is_global != self._wants_global:
            self._is_global = self._wants_global
            count = 1 if self._is_global else self._turns.languages
            cap = min(max(4 * self._cap // count, _LEAST_CAP), self._cap)
            self._tables = [
                LexicalTable(self._criteria, cap, self._tokens, self._name) for _ in range(count)
            ]
        for table in self._tables:
            table.start_count()

    def absorb(self, first: int, neighbours: Sequence[NeighbourCounts], pairs: I32) -> None:
        languages, before = self._turns.languages, self._lengths
        self._lengths = np.add.reduce([part.weights[-len(before) :] for part in neighbours])
        cuts, weights, keys = join_counts(neighbours)
        cuts = cuts.reshape(len(neighbours), -1)
        count = (cuts.shape[1] - 2) // languages
        # A merge changes nothing in a language that it did not shorten.
        changed = (
            (before != self._lengths).nonzero()[0].tolist() if len(pairs) else range(languages)
        )
        rows = {n: cuts[:, n * count : (n + 1) * count + 1].flatten() for n in changed}
        if self._is_global:
            rows = {0: np.concatenate(list(rows.values()))}
        for language, table_cuts in rows.items():
            counts = NeighbourCounts(table_cuts, weights, keys)
            self._tables[language].absorb_joined(first, counts, count + 1, pairs)
        if len(pairs):
            self._turns.note_merge(pairs, None if self._is_global else self._language)

    def finish_count(self, token_counts: Callable[[], I64]) -> None:
        pass

    def pop_winners(self, limit: int) -> I64:
        self.forgot_pairs = self._is_global != self._wants_global
        while not self.forgot_pairs:
            language = 0 if self._is_global else self._turns.next_language(self._lengths)
            if language is None:
                break
            self._language, table = language, self._tables[language]
            if len(winners := table.pop_winners(1)):
                return winners
            self.forgot_pairs = table.forgot_pairs
            if self._is_global:
                break
            if not self.forgot_pairs:
                self._turns.note_spent(language)
        return _NO_WINNERS

    def push_back(self, rows: I64) -> None:
        self._tables[self._language].push_back(rows)

    def ban(self, pair: int) -> None:
        for table in self._tables:
            table.ban(pair)

    @property
    def _wants_global(self) -> bool:
        return len(self._tokens) - len(self._criteria.base) < self._turns.global_merges
