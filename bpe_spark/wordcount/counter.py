"""Count words in memory, with no Python object per word."""

import secrets
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from bpe_spark.arrays import I64, PADDING, U8, Texts, offsets_of
from bpe_spark.tokenizer.encoder.memory import aligned_zeros
from bpe_spark.wordcount import hash_table
from bpe_spark.wordcount.batch import WordBatch

_FIRST_CAPACITY = 1 << 12
_ADDED_AT_ONCE = 1 << 15
_ENTRY_BYTES = 8 * hash_table.ENTRY_FIELDS
_UNWEIGHTED = np.empty(0, np.int64)


class WordCounter:
    """A growing hash table of words and counts. Long words' bytes are kept in an arena."""

    def __init__(self) -> None:
        # Words arrive in other counters' table order, so a shared seed would make them cluster.
        self._seed = secrets.randbits(63)
        self._keys = np.empty(3 * hash_table.LOOKAHEAD, np.int64)
        self.clear()

    def clear(self) -> None:
        self._entries = aligned_zeros(_FIRST_CAPACITY * hash_table.ENTRY_FIELDS, np.int64)
        self._arena: U8 = np.empty(PADDING, np.uint8)
        self._arena_used = self._words = 0

    def __len__(self) -> int:
        return self._words

    @property
    def least_bytes(self) -> int:
        """The size of a half-full table of these words, which does not depend on their order."""
        return 2 * _ENTRY_BYTES * self._words + self._arena_used

    def bytes_after(self, bounds: I64) -> int:
        """Return the most bytes that the table can take once these words are added."""
        arena = self._arena_used + int(bounds[-1] - bounds[0])
        return _ENTRY_BYTES * self._capacity_for(len(bounds) - 1) + arena

    def add(self, data: U8, bounds: I64, weights: I64 = _UNWEIGHTED) -> None:
        """Count the words `data[bounds[i] : bounds[i + 1]]`, which must not be empty."""
        self._make_room(len(bounds) - 1, int(bounds[-1] - bounds[0]))
        table = (self._entries, self._arena, self._arena_used, self._seed)
        new_words, self._arena_used = hash_table.add_words(
            *table, self._keys, data, bounds, weights
        )
        self._words += new_words

    def add_batch(self, batch: WordBatch) -> None:
        for first in range(0, len(batch), _ADDED_AT_ONCE):
            last = first + _ADDED_AT_ONCE
            bounds = batch.words.offsets[first : last + 1]
            self.add(batch.words.data, bounds, batch.counts[first:last])

    def partitions(
        self, count: int, batch_words: int, salt: int = 0
    ) -> Iterator[tuple[int, WordBatch]]:
        """Yield batches of words with their partition, by a hash that depends only on the word."""
        places, hashes, lengths, counts = self._list_words()
        for _ in range(salt):  # rehash, to split one partition's words again
            hashes = (hashes ^ hashes >> 29) * 0x2545F4914F6CDD1D
        partition = ((hashes >> 32 if salt else hashes) % count).astype(np.min_scalar_type(count))
        order = np.argsort(partition, kind="stable")
        edges = offsets_of(np.bincount(partition, minlength=count)).tolist()
        for index, (first, last) in enumerate(pairwise(edges)):
            for start in range(first, last, batch_words):
                rows = order[start : min(start + batch_words, last)]
                yield index, WordBatch(self._texts_at(places[rows], lengths[rows]), counts[rows])

    def sorted_batch(self) -> WordBatch:
        """Return the words, most frequent first, in an order that depends only on the words."""
        places, hashes, lengths, counts = self._list_words()
        order = np.argsort(hashes)
        hashes_collide = not np.diff(hashes[order]).all()
        order = order[np.argsort(-counts[order], kind="stable")]
        batch = WordBatch(self._texts_at(places[order], lengths[order]), counts[order])
        return batch.sorted_by_spelling() if hashes_collide else batch

    def _list_words(self) -> tuple[I64, I64, I64, I64]:
        places, hashes, lengths, counts = np.empty((4, self._words), np.int64)
        hash_table.list_words(self._entries, places, hashes, lengths, counts)
        return places, hashes, lengths, counts

    def _texts_at(self, places: I64, lengths: I64) -> Texts:
        offsets = offsets_of(lengths)
        data = np.empty(offsets[-1] + PADDING, np.uint8)
        hash_table.spell_words(self._entries, self._arena, places, data, offsets)
        return Texts(data, offsets)

    def _capacity_for(self, more_words: int) -> int:
        capacity = len(self._entries) // hash_table.ENTRY_FIELDS
        while 8 * (self._words + more_words) > 5 * capacity:
            capacity *= 2
        return capacity

    def _make_room(self, more_words: int, more_bytes: int) -> None:
        capacity = self._capacity_for(more_words)
        if capacity * hash_table.ENTRY_FIELDS > len(self._entries):
            old = self._entries
            self._entries = aligned_zeros(capacity * hash_table.ENTRY_FIELDS, np.int64)
            hash_table.move_entries(old, self._entries, self._seed)
        needed = self._arena_used + more_bytes + PADDING
        if needed > len(self._arena):
            arena = np.empty(2 * needed, np.uint8)
            arena[: self._arena_used] = self._arena[: self._arena_used]
            self._arena = arena
