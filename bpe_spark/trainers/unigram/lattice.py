"""Words, with the strings of a trie that start at each of their characters."""

import numpy as np

from bpe_spark.arrays import I32, I64, Array
from bpe_spark.trainers.unigram import match_kernels, path_kernels
from bpe_spark.trainers.unigram.path_kernels import Chains, Places
from bpe_spark.trainers.unigram.trie import Trie

_EXTENDED_AT_ONCE = 1 << 16
_MATCHED_AT_ONCE = 1 << 10


class Lattice:
    """Going from one trie to a similar one is cheap, and gives the same as starting afresh."""

    def __init__(self, symbols: I32, ends: I64, alphabet_size: int) -> None:
        self.symbols, self.ends = symbols, ends
        self.trie, self._longest = Trie.of_alphabet(alphabet_size), symbols.copy()
        self._places = int(np.diff(ends, prepend=0).max(initial=0)) + 1

    def match(self, trie: Trie) -> None:
        numbers = self.trie.nodes_in(trie)
        match_kernels.renumber(self._longest, self.trie.inherited(numbers))
        is_new = np.ones(len(trie), bool)
        is_new[numbers[numbers >= 0]] = False
        if len(new := np.flatnonzero(is_new)):
            first, children = trie.parents[new[0]], _table_of(trie.keys[new], new, 2 * len(new))
            cells = np.empty(_MATCHED_AT_ONCE, np.int64)
            match_kernels.lengthen(
                self.symbols, self._longest, trie.lengths, first, children, cells
            )
        self.trie = trie

    def extensions(self, counts: I64) -> tuple[I64, I64]:
        """The ascending keys and the counts of strings one character longer than the trie's.

        Only those whose longest prefix and suffix are both in the trie.
        """
        first, length = self.trie.levels[-1].start, len(self.trie.levels)
        keys, cells = np.empty((2, _EXTENDED_AT_ONCE), np.int64)
        table, used = np.zeros(2, np.int64), 0
        for start in range(0, len(self.symbols), len(keys)):
            listed = match_kernels.list_extensions(
                self.symbols, self._longest, first, length, start, keys, cells
            )
            if 3 * (used + listed) > len(table):
                table = _table_of(*_entries(table), used + listed)
            weights = self._counts_at(cells[:listed], counts)
            used += match_kernels.add_to_table(table, keys[:listed], weights)
        keys, sums = _entries(table)
        order = np.argsort(keys)
        return keys[order], sums[order]

    def expected_counts(self, counts: I64, chances: Array) -> I64:
        """The sums of `path_kernels`. `chances` are by node, and 0 for what is not a token."""
        tokens, chains = self._chains(chances > 0)
        masses, flows = np.zeros((2, self._places))
        places = Places(masses, np.zeros(self._places, np.int64), flows)
        sums = np.zeros(2 * len(tokens), np.int64)
        path_kernels.add_expected_counts(
            self._longest, self.ends, counts, chains, chances[tokens], places, sums
        )
        return sums[2:]

    def stand_ins(self, is_token: Array, scores: I64) -> tuple[I64, I64]:
        """For words that are tokens, their likeliest cuts into others: each part's row and node."""
        tokens, chains = self._chains(is_token)
        best, cut = np.empty(self._places, np.int64), np.zeros(len(self.symbols), np.int32)
        path_kernels.find_stand_ins(self._longest, self.ends, chains, scores[tokens], best, cut)
        cells = np.flatnonzero(cut)
        return np.searchsorted(self.ends, cells), tokens[cut[cells]]

    def _chains(self, is_token: Array) -> tuple[I64, Chains]:
        """Each token's node, after the root, and the chains."""
        tokens = np.append(0, np.flatnonzero(is_token))
        numbers = np.full(len(self.trie), -1)
        numbers[tokens] = np.arange(len(tokens))
        heads = self.trie.inherited(numbers)
        return tokens, Chains(heads, heads[self.trie.parents[tokens]], self.trie.lengths[tokens])

    def _counts_at(self, cells: I64, counts: I64) -> I64:
        weights = np.empty(len(cells), np.int64)
        if len(cells):
            row = int(np.searchsorted(self.ends, cells[0]))
            match_kernels.look_up_counts(self.ends, counts, row, cells, weights)
        return weights


def _table_of(keys: I64, values: I64, room: int) -> I64:
    """A table that `room` keys fill to two thirds at most."""
    table = np.zeros(1 << (3 * room).bit_length(), np.int64)
    match_kernels.add_to_table(table, keys, values)
    return table


def _entries(table: I64) -> tuple[I64, I64]:
    entries = 2 * np.flatnonzero(table[::2])
    return table[entries], table[entries + 1]
