"""An executor's share of the words. What it keeps between requests only saves time."""

import struct
from enum import IntEnum
from typing import Self

import numpy as np
import pyarrow.compute as pc

from bpe_spark.arrays import I32, I64
from bpe_spark.trainers.alphabet import Alphabet
from bpe_spark.trainers.character_kernels import add_weights
from bpe_spark.trainers.messages import GAP, NO_PAIRS, Allocator, Ask, Exchange, Request, Survey
from bpe_spark.trainers.unigram.lattice import Lattice
from bpe_spark.trainers.unigram.trie import unpack
from bpe_spark.wordcount.batch import WordBatch

PAGE = struct.Struct("<qq")  # the least key, and the most entries


class Question(IntEnum):
    SURVEY = 0  # answered by a Survey, with the count of each symbol
    EXTENSIONS = 1  # of a PAGE and a packed trie: by keys, then their counts
    EXPECTED_COUNTS = 2  # of a trie packed with its chances: by the sums of `path_kernels`


def ask(exchange: Exchange, question: Question, payload: bytes = b"") -> list[bytes]:
    return list(exchange.ask(Request(Ask.UNIGRAM, question, 0, payload), NO_PAIRS))


class UnigramSlice:
    def __init__(self, lattice: Lattice, counts: I64, totals: dict[str, int]) -> None:
        self._lattice, self._counts, self.totals = lattice, counts, totals
        self._extensions: dict[bytes, tuple[I64, I64]] = {}  # of the last trie, for its next page

    @classmethod
    def build(cls, batch: WordBatch, allocate: Allocator, alphabet: Alphabet) -> Self:
        # With words that start alike side by side, a step of EM takes half the time.
        order = pc.sort_indices(batch.words.to_arrow()).to_numpy().astype(np.int64)
        symbols, ends = alphabet.spell(batch, order)
        counts, totals = batch.counts[order], batch.totals
        del batch  # the lattice can have its memory
        symbols -= GAP
        return cls(Lattice(symbols, ends, len(alphabet.codes)), counts, totals)

    def answer(self, request: Request, unseen_pairs: I32) -> bytes:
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
        (least_key, most), packed = PAGE.unpack_from(payload), payload[PAGE.size :]
        if packed not in self._extensions:
            self._extensions.clear()
            self._lattice.match(unpack(packed)[0])
            self._extensions[packed] = self._lattice.extensions(self._counts)
        keys, counts = self._extensions[packed]
        start = np.searchsorted(keys, least_key)
        return keys[start : start + most].tobytes() + counts[start : start + most].tobytes()
