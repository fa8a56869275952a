"""The word counter's hash table: open addressing, four int64 to an entry.

    the two halves of the word's key | its count | for a long word, its start in the arena

The second half is 0 in an empty entry. A short word is its own key, so most words are found by
comparing two integers in one cache line, and that line is prefetched well ahead.
"""

from bpe_spark.arrays import I64, U8
from bpe_spark.kernels.intrinsics import copy16, get, prefetch, put, shift_right, store64
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.pretokenize.word_keys import is_short, key_hash, key_length, same_bytes, word_key

HEAD, TAIL, COUNT, START = range(4)
ENTRY_FIELDS = 4
LOOKAHEAD = 256


@inline
def _home(entries: I64, head: int, tail: int, seed: int) -> int:
    return key_hash(key_hash(head, tail), seed) & (len(entries) - ENTRY_FIELDS)


@inline
def _copy(target: U8, to: int, source: U8, start: int, length: int) -> None:
    for offset in range(0, length, 16):
        copy16(target, to + offset, source, start + offset)


@inline
def _find(entries: I64, arena: U8, entry: int, head: int, tail: int, data: U8, start: int) -> int:
    """Return the word's entry, or the empty entry where it belongs."""
    while True:
        stored_tail = get(entries, entry + TAIL)
        if (get(entries, entry + HEAD) ^ head) | (stored_tail ^ tail) == 0:
            if is_short(tail) or same_bytes(data, start, arena, get(entries, entry + START), tail):
                return entry
        elif stored_tail == 0:
            return entry
        entry = (entry + ENTRY_FIELDS) & (len(entries) - 1)


@kernel
def add_words(
    entries: I64,
    arena: U8,
    arena_used: int,
    seed: int,
    keys: I64,
    data: U8,
    bounds: I64,
    weights: I64,
) -> tuple[int, int]:
    """Count the words, once each if `weights` is empty. The caller has made room for them all.

    Return how many were new, and how much of the arena is used.
    """
    new_words = 0
    for first in range(0, len(bounds) - 1, LOOKAHEAD):
        size = min(LOOKAHEAD, len(bounds) - 1 - first)
        for i in range(size):
            start = get(bounds, first + i)
            head, tail = word_key(data, start, get(bounds, first + i + 1) - start)
            entry = _home(entries, head, tail, seed)
            prefetch(entries, entry)
            put(keys, 3 * i, head)
            put(keys, 3 * i + 1, tail)
            put(keys, 3 * i + 2, entry)
        for i in range(size):
            head, tail, start = get(keys, 3 * i), get(keys, 3 * i + 1), get(bounds, first + i)
            entry = _find(entries, arena, get(keys, 3 * i + 2), head, tail, data, start)
            if get(entries, entry + TAIL) == 0:
                new_words += 1
                put(entries, entry + HEAD, head)
                put(entries, entry + TAIL, tail)
                if not is_short(tail):
                    put(entries, entry + START, arena_used)
                    _copy(arena, arena_used, data, start, tail)
                    arena_used += tail
            weight = get(weights, first + i) if len(weights) else 1
            put(entries, entry + COUNT, get(entries, entry + COUNT) + weight)
    return new_words, arena_used


@kernel
def move_entries(old: I64, new: I64, seed: int) -> None:
    for source in range(0, len(old), ENTRY_FIELDS):
        if get(old, source + TAIL):
            entry = _home(new, get(old, source + HEAD), get(old, source + TAIL), seed)
            while get(new, entry + TAIL):
                entry = (entry + ENTRY_FIELDS) & (len(new) - 1)
            for field in range(ENTRY_FIELDS):
                put(new, entry + field, get(old, source + field))


@kernel
def list_words(entries: I64, places: I64, hashes: I64, lengths: I64, counts: I64) -> None:
    """Fill in each word's entry, hash, length and count. The hash is the same in every counter."""
    row = 0
    for entry in range(0, len(entries), ENTRY_FIELDS):
        tail = get(entries, entry + TAIL)
        if tail:
            put(places, row, entry)
            put(hashes, row, shift_right(key_hash(get(entries, entry + HEAD), tail), 1))
            put(lengths, row, key_length(tail))
            put(counts, row, get(entries, entry + COUNT))
            row += 1


@kernel
def spell_words(entries: I64, arena: U8, places: I64, data: U8, offsets: I64) -> None:
    for row in range(len(places)):
        prefetch(entries, get(places, min(row + 16, len(places) - 1)))
        entry, to = get(places, row), get(offsets, row)
        tail = get(entries, entry + TAIL)
        if is_short(tail):
            store64(data, to, get(entries, entry + HEAD))
            store64(data, to + 8, tail)
        else:
            _copy(data, to, arena, get(entries, entry + START), tail)
