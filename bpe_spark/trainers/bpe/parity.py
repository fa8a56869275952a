"""Whose turn it is, in parity-aware training (Foroutan and others, 2025).

The language whose parallel text has the most tokens goes next; or, by ratios, the one whose
training text is least compressed for its ratio. The first wins a tie.
"""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bpe_spark.arrays import I32, I64
from bpe_spark.trainers.bpe.slice import Slice
from bpe_spark.trainers.messages import in_memory
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.wordcount.batch import WordBatch, WordsByLanguage


class LanguageTurns:
    def __init__(self, options: TrainOptions, parallel: Sequence[WordBatch], tokens: int) -> None:
        """`parallel` has the words of each language's parallel text, unless ratios decide."""
        self.languages, self.global_merges = options.languages, options.global_merges or 0
        self._ratios = np.array(options.parity_ratios)
        self._parity_window = options.parity_window or 0
        self._most_share = options.parity_share / self.languages
        self._parallel = None
        if parallel:
            self._parallel = Slice.build(WordsByLanguage.of_each(parallel), in_memory, tokens)
        self._recent: deque[int] = deque()
        self._recent_turns: Counter[int] = Counter()
        self._spent: list[int] = []  # the languages whose pairs ran out
        self.merges = [0] * self.languages  # that each one chose

    def next_language(self, lengths: I64) -> int | None:
        """`lengths` are the training text's, as `SliceArrays` has them."""
        if self._parallel:
            ease = -self._parallel.state.lengths[: self.languages]
        else:
            now, at_first = lengths[: self.languages], lengths[self.languages :]
            ease = at_first / np.maximum(now, 1) / self._ratios
        chosen = None
        for language in ease.argsort(kind="stable").tolist():
            if language not in self._spent:
                chosen = language
                turns = self._recent_turns[language]
                if not self._parity_window or turns / self._parity_window <= self._most_share:
                    break
        return chosen

    def note_merge(self, pair: I32, language: int | None) -> None:
        if self._parallel:
            self._parallel.replay(pair)
        if language is not None:
            self.merges[language] += 1
            self._note_turn(language)

    def note_spent(self, language: int) -> None:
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
