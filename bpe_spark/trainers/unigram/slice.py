"""Hold an executor's share of the words, and answer Unigram's questions about them.

Each request carries the trie that it is about. What a slice keeps between requests only saves time.
"""

import struct
from enum import IntEnum
from typing import Self

import numpy as np
import pyarrow.compute as pc

from bpe_spark.arrays import I32, I64, Array
from bpe_spark.trainers.alphabet import Alphabet
from bpe_spark.trainers.character_kernels import add_weights
from bpe_spark.trainers.messages import GAP, NO_PAIRS, Allocator, Ask, Exchange, Request, Survey
from bpe_spark.trainers.unigram import match_kernels, path_kernels
from bpe_spark.trainers.unigram.path_kernels import Chains, Places
from bpe_spark.trainers.unigram.trie import Trie, unpack
from bpe_spark.wordcount.batch import WordBatch

_EXTENDED_AT_ONCE = 1 << 16
_MATCHED_AT_ONCE = 1 << 10


class Lattice:
    """Words, with the strings of a trie that start at each of their characters."""

    def __init__(self, symbols: I32, ends: I64, alphabet_size: int) -> None:
        self.symbols, self.ends = symbols, ends
        self.trie, self._longest = Trie.of_alphabet(alphabet_size), symbols.copy()
        self._places = int(np.diff(ends, prepend=0).max(initial=0)) + 1

    def match(self, trie: Trie) -> None:
        """Switch to another trie. A similar one is quick, and gives the same as a fresh start."""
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
        """Count the strings that are one character longer than the trie's longest.

        Only those count whose longest prefix and suffix are both in the trie. Return their
        ascending keys, and their counts.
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
        """Return the sums that `path_kernels` describes. A node that is no token has chance 0."""
        tokens, chains = self._chains(chances > 0)
        masses, flows = np.zeros((2, self._places))
        places = Places(masses, np.zeros(self._places, np.int64), flows)
        sums = np.zeros(2 * len(tokens), np.int64)
        path_kernels.add_expected_counts(
            self._longest, self.ends, counts, chains, chances[tokens], places, sums
        )
        return sums[2:]

    def stand_ins(self, is_token: Array, scores: I64) -> tuple[I64, I64]:
        """Cut words that are tokens into the likeliest others. Return each part's row and node."""
        tokens, chains = self._chains(is_token)
        best, cut = np.empty(self._places, np.int64), np.zeros(len(self.symbols), np.int32)
        path_kernels.find_stand_ins(self._longest, self.ends, chains, scores[tokens], best, cut)
        cells = np.flatnonzero(cut)
        return np.searchsorted(self.ends, cells), tokens[cut[cells]]

    def _chains(self, is_token: Array) -> tuple[I64, Chains]:
        """Return the root and each token's node, and the chains of those tokens."""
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
    """Build a hash table of these entries, which `room` keys fill to two thirds at most."""
    table = np.zeros(1 << (3 * room).bit_length(), np.int64)
    match_kernels.add_to_table(table, keys, values)
    return table


def _entries(table: I64) -> tuple[I64, I64]:
    entries = 2 * np.flatnonzero(table[::2])
    return table[entries], table[entries + 1]


PAGE = struct.Struct("<qq")  # the least key, and the most entries


class Question(IntEnum):
    """The kinds of Unigram request, which travel in `Request.first`."""

    SURVEY = 0  # answered by a Survey, with the count of each symbol
    EXTENSIONS = 1  # of a PAGE and a packed trie: by keys, then their counts
    EXPECTED_COUNTS = 2  # of a trie packed with its chances: by the sums of `path_kernels`


def ask(exchange: Exchange, question: Question, payload: bytes = b"") -> list[bytes]:
    """Put a question to all slices, and return their answers."""
    return list(exchange.ask(Request(Ask.UNIGRAM, question, 0, payload), NO_PAIRS))


class UnigramSlice:
    """One task's words as a lattice, with their counts."""

    def __init__(self, lattice: Lattice, counts: I64, totals: dict[str, int]) -> None:
        self._lattice, self._counts, self.totals = lattice, counts, totals
        self._extensions: dict[bytes, tuple[I64, I64]] = {}  # of the last trie, for its next page

    @classmethod
    def build(cls, batch: WordBatch, allocate: Allocator, alphabet: Alphabet) -> Self:
        # With words that start alike side by side, a step of EM takes half the time.
        order = pc.sort_indices(batch.words.to_arrow()).to_numpy().astype(np.int64)
        symbols, ends = alphabet.spell(batch, order)
        counts, totals = batch.counts[order], batch.totals
        del batch  # free its memory for the lattice
        symbols -= GAP
        return cls(Lattice(symbols, ends, len(alphabet.codes)), counts, totals)

    def answer(self, request: Request, new_pairs: I32) -> bytes:
        if request.first == Question.SURVEY:
            return self._survey()
        if request.first == Question.EXTENSIONS:
            return self._page(request.payload)
        self._extensions.clear()
        trie, chances = unpack(request.payload, np.float32)
        self._lattice.match(trie)
        return self._lattice.expected_counts(self._counts, chances).tobytes()

    def _survey(self) -> bytes:
        lattice = self._lattice
        counts = np.zeros(lattice.trie.first_learned, np.int64)
        add_weights(lattice.symbols, lattice.ends, self._counts, counts)
        return Survey(self.totals, counts[1:]).to_bytes()

    def _page(self, payload: bytes) -> bytes:
        """Return one page of the extensions of the trie in the payload."""
        (least_key, most), packed = PAGE.unpack_from(payload), payload[PAGE.size :]
        if packed not in self._extensions:
            self._extensions.clear()
            self._lattice.match(unpack(packed)[0])
            self._extensions[packed] = self._lattice.extensions(self._counts)
        keys, counts = self._extensions[packed]
        start = np.searchsorted(keys, least_key)
        return keys[start : start + most].tobytes() + counts[start : start + most].tobytes()
