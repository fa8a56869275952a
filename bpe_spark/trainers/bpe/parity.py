"""Parity-aware training (Foroutan and others, 2025): languages take turns to choose a merge.

The language whose parallel text has the most tokens goes next; or, by ratios, the one whose
training text is least compressed for its ratio. The first wins a tie. Each language has a pair
table, which the slices fill as `languages.py` describes. Each round has one merge.
"""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from bpe_spark.arrays import I32, I64
from bpe_spark.tokenizer.models.byte_bpe import BYTE_ORDER
from bpe_spark.trainers.bpe.slice import Slice
from bpe_spark.trainers.bpe.tables.counts import LexicalTable
from bpe_spark.trainers.criteria import Criteria
from bpe_spark.trainers.messages import NeighbourCounts, in_memory, join_counts
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.wordcount.batch import WordBatch, WordsByLanguage


class LanguageTurns:
    """Decides which language chooses the next merge."""

    def __init__(self, options: TrainOptions, parallel: Sequence[WordBatch], tokens: int) -> None:
        """`parallel` has the words of each language's parallel text, unless ratios decide."""
        self.languages, self.global_merges = options.languages, options.global_merges or 0
        self._ratios = np.array(options.parity_ratios)
        self._parity_window = options.parity_window or 0
        self._share_limit = options.parity_share / self.languages
        self._parallel = None
        if parallel:
            self._parallel = Slice.build(WordsByLanguage.of_languages(parallel), in_memory, tokens)
        self._recent: deque[int] = deque()
        self._recent_turns: Counter[int] = Counter()
        self._spent: list[int] = []  # the languages whose pairs ran out
        self.merges = [0] * self.languages  # how many each language chose

    def next_language(self, lengths: I64) -> int | None:
        """Return the language that goes next, or None if all have run out of pairs.

        `lengths` are those of the training text, laid out as `SliceArrays.lengths` is.
        """
        if self._parallel:
            compression = -self._parallel.state.lengths[: self.languages]
        else:
            now, at_first = lengths[: self.languages], lengths[self.languages :]
            compression = at_first / np.maximum(now, 1) / self._ratios
        chosen = None
        for language in compression.argsort(kind="stable").tolist():
            if language not in self._spent:
                chosen = language
                turns = self._recent_turns[language]
                if not self._parity_window or turns / self._parity_window <= self._share_limit:
                    break
        return chosen

    def note_merge(self, pair: I32, language: int | None) -> None:
        """Record a merge, and the language that chose it unless it was a global one."""
        if self._parallel:
            self._parallel.replay(pair)
        if language is not None:
            self.merges[language] += 1
            self._note_turn(language)

    def note_spent(self, language: int) -> None:
        """Record that a language has run out of pairs."""
        self._spent.append(language)
        self._note_turn(language)

    def checkpoint(self) -> dict[str, Any]:
        return {"recent": list(self._recent), "spent": self._spent, "merges": self.merges}

    def resume(self, checkpoint: Mapping[str, Any], pairs: I32) -> None:
        self._spent, self.merges = list(checkpoint["spent"]), list(checkpoint["merges"])
        for language in checkpoint["recent"]:
            self._note_turn(language)
        if self._parallel:
            self._parallel.replay(pairs)

    def _note_turn(self, language: int) -> None:
        self._recent.append(language)
        self._recent_turns[language] += 1
        if len(self._recent) > self._parity_window:
            self._recent_turns[self._recent.popleft()] -= 1


_NO_WINNERS = np.empty((0, 2), np.int64)
_LEAST_CAP = 1 << 16
# Names sort as the bytes' IDs do. These digits sort the other way, and an end comes after all.
_DESCENDING = bytes(255 - BYTE_ORDER.index(byte) for byte in range(256))


def _descending(token: bytes) -> str:
    """Return a key that sorts tokens from the largest name to the smallest."""
    return token.translate(_DESCENDING).decode("latin-1") + chr(256)


class ParityTable:
    """A `PairTable` made of one table for each language. The largest names win a tie."""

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
        """Empty the tables. While merges are global, there is only one, for all languages."""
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
