"""The word counter's hash table: open addressing, four int64 to a slot.

    word of up to 15 bytes:   bytes 0-7     bytes 8-14, length on top   count   unused
    longer word:              its hash      minus its length            count   start in the arena

The second field is 0 in an empty slot. Most words are thus found by comparing two integers in one
cache line, and that line is prefetched a batch ahead.
"""

from bpe_spark.arrays import I64, U8
from bpe_spark.kernels.intrinsics import (
    copy16,
    fold_multiply,
    get,
    load64,
    low_bits,
    prefetch,
    put,
    shift_right,
    store64,
    wrapping_add,
)
from bpe_spark.kernels.jit import inline, kernel, subroutine

HEAD, TAIL, COUNT, START = range(4)
SLOT_FIELDS = 4
INLINE_BYTES = 15
BATCH = 256
_MIX_HEAD, _MIX_TAIL = 0x2D358DCCAA6C78A5, 0x4B33A62ED433D4A3


@inline
def _hash(head: int, tail: int, seed: int) -> int:
    return fold_multiply(fold_multiply(head ^ _MIX_HEAD, tail ^ _MIX_TAIL) ^ seed, _MIX_HEAD)


@inline
def _home(slots: I64, head: int, tail: int, seed: int) -> int:
    return _hash(head, tail, seed) & (len(slots) - SLOT_FIELDS)


@subroutine
def _long_word_hash(data: U8, start: int, end: int) -> int:
    state = load64(data, end - 8)
    for position in range(start, end - 8, 8):
        state = wrapping_add(fold_multiply(state ^ _MIX_TAIL, _MIX_HEAD), load64(data, position))
    return state


@inline
def _key(data: U8, start: int, end: int, masks: I64) -> tuple[int, int]:
    length = end - start
    if length > INLINE_BYTES:
        return _long_word_hash(data, start, end), -length
    head = load64(data, start) & get(masks, 2 * length)
    return head, load64(data, start + 8) & get(masks, 2 * length + 1) | length << 56


@subroutine
def _same_long_word(data: U8, start: int, arena: U8, stored: int, length: int) -> bool:
    difference = load64(data, start + length - 8) ^ load64(arena, stored + length - 8)
    for offset in range(0, length - 8, 8):
        difference |= load64(data, start + offset) ^ load64(arena, stored + offset)
    return difference == 0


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
            if tail > 0 or _same_long_word(data, start, arena, get(slots, slot + START), -tail):
                return slot
        elif stored_tail == 0:
            return slot
        slot = (slot + SLOT_FIELDS) & (len(slots) - 1)


@kernel
def fill_masks(masks: I64) -> None:
    """For each short length, the masks that keep a word's bytes in its two key fields."""
    for length in range(INLINE_BYTES + 1):
        masks[2 * length], masks[2 * length + 1] = low_bits(8 * length), low_bits(8 * length - 64)


@kernel
def add_words(
    slots: I64,
    arena: U8,
    arena_used: int,
    seed: int,
    masks: I64,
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
            head, tail = _key(data, get(bounds, first + i), get(bounds, first + i + 1), masks)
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
                if tail < 0:
                    put(slots, slot + START, arena_used)
                    _copy(arena, arena_used, data, start, -tail)
                    arena_used -= tail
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
            put(hashes, row, shift_right(_hash(get(slots, slot + HEAD), tail, 0), 1))
            put(lengths, row, tail >> 56 if tail > 0 else -tail)
            put(counts, row, get(slots, slot + COUNT))
            row += 1


@kernel
def spell_words(slots: I64, arena: U8, places: I64, data: U8, offsets: I64) -> None:
    for row in range(len(places)):
        prefetch(slots, get(places, min(row + 16, len(places) - 1)))
        slot, to = get(places, row), get(offsets, row)
        tail = get(slots, slot + TAIL)
        if tail > 0:
            store64(data, to, get(slots, slot + HEAD))
            store64(data, to + 8, tail)
        else:
            _copy(data, to, arena, get(slots, slot + START), -tail)
