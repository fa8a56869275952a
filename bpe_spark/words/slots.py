"""The word counter's hash table: open addressing, four int64 to a slot.

    the two halves of the word's key | its count | for a long word, its start in the arena

The second half is 0 in an empty slot. A short word is its own key, so most words are found by
comparing two integers in one cache line, and that line is prefetched a batch ahead.
"""

from bpe_spark.arrays import I64, U8
from bpe_spark.kernels.intrinsics import copy16, get, prefetch, put, shift_right, store64
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.text.word_keys import is_short, key_hash, key_length, same_bytes, word_key

HEAD, TAIL, COUNT, START = range(4)
SLOT_FIELDS = 4
BATCH = 256


@inline
def _home(slots: I64, head: int, tail: int, seed: int) -> int:
    return key_hash(key_hash(head, tail), seed) & (len(slots) - SLOT_FIELDS)


@inline
def _copy(target: U8, to: int, source: U8, start: int, length: int) -> None:
    for offset in range(0, length, 16):
        copy16(target, to + offset, source, start + offset)


@inline
def _find(slots: I64, arena: U8, slot: int, head: int, tail: int, data: U8, start: int) -> int:
    """The word's slot, or the empty one where it belongs."""
    while True:
        stored_tail = get(slots, slot + TAIL)
        if (get(slots, slot + HEAD) ^ head) | (stored_tail ^ tail) == 0:
            if is_short(tail) or same_bytes(data, start, arena, get(slots, slot + START), tail):
                return slot
        elif stored_tail == 0:
            return slot
        slot = (slot + SLOT_FIELDS) & (len(slots) - 1)


@kernel
def add_words(
    slots: I64,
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
    for first in range(0, len(bounds) - 1, BATCH):
        size = min(BATCH, len(bounds) - 1 - first)
        for i in range(size):
            start = get(bounds, first + i)
            head, tail = word_key(data, start, get(bounds, first + i + 1) - start)
            slot = _home(slots, head, tail, seed)
            prefetch(slots, slot)
            put(keys, 3 * i, head)
            put(keys, 3 * i + 1, tail)
            put(keys, 3 * i + 2, slot)
        for i in range(size):
            head, tail, start = get(keys, 3 * i), get(keys, 3 * i + 1), get(bounds, first + i)
            slot = _find(slots, arena, get(keys, 3 * i + 2), head, tail, data, start)
            if get(slots, slot + TAIL) == 0:
                new_words += 1
                put(slots, slot + HEAD, head)
                put(slots, slot + TAIL, tail)
                if not is_short(tail):
                    put(slots, slot + START, arena_used)
                    _copy(arena, arena_used, data, start, tail)
                    arena_used += tail
            weight = get(weights, first + i) if len(weights) else 1
            put(slots, slot + COUNT, get(slots, slot + COUNT) + weight)
    return new_words, arena_used


@kernel
def move_slots(old: I64, new: I64, seed: int) -> None:
    for source in range(0, len(old), SLOT_FIELDS):
        if get(old, source + TAIL):
            slot = _home(new, get(old, source + HEAD), get(old, source + TAIL), seed)
            while get(new, slot + TAIL):
                slot = (slot + SLOT_FIELDS) & (len(new) - 1)
            for field in range(SLOT_FIELDS):
                put(new, slot + field, get(old, source + field))


@kernel
def list_words(slots: I64, places: I64, hashes: I64, lengths: I64, counts: I64) -> None:
    """Describe each word. Its hash, of 63 bits, is the same in every counter."""
    row = 0
    for slot in range(0, len(slots), SLOT_FIELDS):
        tail = get(slots, slot + TAIL)
        if tail:
            put(places, row, slot)
            put(hashes, row, shift_right(key_hash(get(slots, slot + HEAD), tail), 1))
            put(lengths, row, key_length(tail))
            put(counts, row, get(slots, slot + COUNT))
            row += 1


@kernel
def spell_words(slots: I64, arena: U8, places: I64, data: U8, offsets: I64) -> None:
    for row in range(len(places)):
        prefetch(slots, get(places, min(row + 16, len(places) - 1)))
        slot, to = get(places, row), get(offsets, row)
        tail = get(slots, slot + TAIL)
        if is_short(tail):
            store64(data, to, get(slots, slot + HEAD))
            store64(data, to + 8, tail)
        else:
            _copy(data, to, arena, get(slots, slot + START), tail)
