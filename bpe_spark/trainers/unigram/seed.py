"""Find Unigram's *seed*, the most frequent substrings of all words, one length at a time.

Strings rank by count, then the shorter first, then by their symbols. A string therefore ranks
after its prefix and its suffix, and only two overlapping strings of the seed so far can make one
that belongs in it. The slices count those, and the driver reads their answers a page of keys at
a time, keeping the best.

An *inner* string occurs only inside one longer string, which would serve better. It takes room
while the seed grows, but is no token of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bpe_spark.arrays import I64, Array
from bpe_spark.trainers.criteria import UNLIMITED, Criteria
from bpe_spark.trainers.messages import Exchange
from bpe_spark.trainers.unigram.slice import PAGE, Question, ask
from bpe_spark.trainers.unigram.trie import SYMBOL_BITS, SYMBOL_MASK, Trie, pack

_USUAL_CHARACTERS = 16  # as in SentencePiece
_MOST_CHARACTERS = 128  # each costs a round, and repeated text would fill the seed with its parts


@dataclass(frozen=True)
class Seeder:
    """Grows the seed. Its methods take the strings so far, as a trie and its counts by node."""

    criteria: Criteria
    size: int  # the most tokens
    room: int  # the most strings to choose them from

    @property
    def most_characters(self) -> int:
        most_bytes = self.criteria.max_token_length
        return _USUAL_CHARACTERS if most_bytes == UNLIMITED else min(most_bytes, _MOST_CHARACTERS)

    def grow(self, exchange: Exchange, slices: int, trie: Trie, counts: I64) -> tuple[Trie, I64]:
        """Let the strings that are one character longer compete for a place."""
        floor, length = self._floor(trie, counts), len(trie.levels)
        trie, nodes = trie.keeping(counts >= floor)
        counts = counts[nodes]
        if len(trie.levels) < length:
            return trie, counts
        keys, sums = self._next_level(exchange, slices, trie, floor)
        counts, learned = np.append(counts, sums), slice(trie.first_learned, None)
        wanted = np.ones(len(counts), bool)
        wanted[learned] = highest(counts[learned], self.room)
        trie, nodes = Trie(np.append(trie.keys, keys)).keeping(wanted)
        return trie, counts[nodes]

    def tokens(self, trie: Trie, counts: I64) -> Array:
        """Return a mask of the seed's tokens. Inner strings count only if others are too few."""
        allowed = ~np.fromiter(map(self.criteria.forbids, trie.texts(self.criteria.base)), bool)
        allowed[: trie.first_learned] = False
        inner = _inner(trie, counts, np.flatnonzero(allowed))
        chosen, outer, spare = np.zeros(len(trie), bool), allowed & ~inner, allowed & inner
        chosen[outer] = highest(counts[outer], self.size)
        chosen[spare] = highest(counts[spare], self.criteria.merges - int(chosen.sum()))
        return chosen

    def _floor(self, trie: Trie, counts: I64) -> int:
        """Return a count that enough tokens are sure to reach, so that rarer strings can go.

        The last level does not count, since its strings may yet prove to be inner.
        """
        inner = _inner(trie, counts, np.arange(trie.first_learned, len(trie)))
        known = slice(trie.first_learned, trie.levels[-1].start)
        outer_counts, enough = counts[known][~inner[known]], self.size + len(self.criteria.reserved)
        if len(outer_counts) < enough:
            return max(self.criteria.min_frequency, 1)
        return int(np.partition(outer_counts, -enough)[-enough])

    def _next_level(
        self, exchange: Exchange, slices: int, trie: Trie, floor: int
    ) -> tuple[I64, I64]:
        """Return the keys and counts of the best strings that are one character longer."""
        sizes = trie.sums(np.array([0, *map(len, self.criteria.base)]))
        keys = sums = np.empty(0, np.int64)
        for page_keys, page_sums in _extensions(exchange, trie, self.room // slices + 1):
            size = sizes[page_keys >> SYMBOL_BITS] + sizes[page_keys & SYMBOL_MASK]
            fits = (page_sums >= floor) & (size <= self.criteria.max_token_length)
            keys, sums = np.append(keys, page_keys[fits]), np.append(sums, page_sums[fits])
            kept = highest(sums, self.room)
            keys, sums = keys[kept], sums[kept]
        return keys, sums


def _inner(trie: Trie, counts: I64, wholes: I64) -> Array:
    """Return a mask of the strings that occur only inside one of `wholes`, a character longer."""
    inner = np.zeros(len(trie), bool)
    for parts in trie.parents[wholes], trie.suffixes()[wholes]:
        inner[parts[counts[parts] == counts[wholes]]] = True
    return inner


def highest(values: Array, most: int) -> Array:
    """Return a mask of the `most` highest values. The first wins a tie."""
    if not 0 < most < len(values):
        return np.full(len(values), most > 0)
    least = np.partition(values, -most)[-most]
    chosen: Array = values > least
    chosen[np.flatnonzero(values == least)[: most - chosen.sum()]] = True
    return chosen


def _extensions(exchange: Exchange, trie: Trie, most: int) -> Iterator[tuple[I64, I64]]:
    """Yield pages of ascending keys with their total counts, up to `most` from each slice."""
    packed, least_key = pack(trie), 0
    while least_key <= UNLIMITED:
        answers = ask(exchange, Question.EXTENSIONS, PAGE.pack(least_key, most) + packed)
        pages = [np.frombuffer(answer, np.int64).reshape(2, -1) for answer in answers]
        # Beyond the end of a full page, that slice's counts are still to come.
        last_key = min((int(keys[-1]) for keys, _ in pages if len(keys) == most), default=UNLIMITED)
        yield _sum_by_key([page[:, : np.searchsorted(page[0], last_key + 1)] for page in pages])
        least_key = last_key + 1


def _sum_by_key(pages: Sequence[I64]) -> tuple[I64, I64]:
    keys, counts = np.concatenate(pages, axis=1)
    order = np.argsort(keys, kind="stable")  # which merges sorted runs
    starts = np.flatnonzero(np.diff(keys[order], prepend=0))
    return keys[order[starts]], np.add.reduceat(counts[order], starts)
