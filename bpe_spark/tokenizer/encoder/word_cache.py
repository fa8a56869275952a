"""Cache the tokens of words seen before, in bounded memory.

A key's hash picks one line of the processor's cache, which holds two entries, the newer first. An
entry is four int64: the key's two halves, with the number of tokens in its free top bits, and then
up to four 32-bit tokens. So the usual hit is one line read and one 16-byte copy.

A long word, or one of more tokens, has a record in the arena: its tokens, and then its bytes if the
key is only a hash. Its entry counts no tokens at the top, and holds the record's position and their
number. The arena is a ring whose positions only grow, so an entry can tell when its record is gone.
"""

from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64, U8, U32, Array
from bpe_spark.kernels.intrinsics import (
    choose,
    copy16,
    copy32,
    copy64,
    get,
    prefetch,
    put,
    shift_right,
)
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.pretokenize.word_keys import KEY_BITS, key_hash, same_bytes
from bpe_spark.tokenizer.encoder.memory import aligned_zeros

MISS = -1
LONGEST_WORD = 1 << 10
_LOW, _HIGH, _POSITION, _COUNT, _ENTRY = range(5)
_TOKENS, _LINE = _POSITION, 2 * _ENTRY
INLINE_TOKENS = 4
_KEY_MASK = (1 << KEY_BITS) - 1
_RECORD_ROOM = 5 * LONGEST_WORD + 128  # a record runs on past the ring's end, and never wraps
_HEAD, _STORED = range(2)

FIRST_LINES, _GROWTH = 1 << 14, 4
_WORDS_A_LINE = (
    4  # the cache grows once it has stored this many per line, of which a line keeps two
)
MAX_LINES, ARENA_BYTES = 1 << 20, 1 << 26  # 64 MiB each


class WordCache(NamedTuple):
    """A hash table of words, and the arena for the records that do not fit in it."""

    table: I64
    arena: U8
    counters: I64  # the arena's next position, and the words stored so far


def new_cache(lines: int, arena_bytes: int) -> WordCache:
    """Allocate an empty cache. Its arena takes memory only as it fills."""
    arena = np.empty(arena_bytes + _RECORD_ROOM, np.uint8)
    table = aligned_zeros(lines * _LINE, np.int64)
    return WordCache(table, arena, np.zeros(2, np.int64))


def grown(cache: WordCache, max_lines: int) -> WordCache:
    """Return the cache, or a larger copy if it is filling up.

    A cache starts small because memory is slow on its first use.
    """
    lines = len(cache.table) // _LINE
    if lines >= max_lines or cache.counters[_STORED] < _WORDS_A_LINE * lines:
        return cache
    table = aligned_zeros(min(lines * _GROWTH, max_lines) * _LINE, np.int64)
    _move_entries(cache.table, table)
    return cache._replace(table=table)


@inline
def line_of(table: I64, low: int, high: int) -> int:
    """Return the index in the table of the line for this key."""
    return key_hash(low, high) & len(table) - _LINE


@inline
def _differs(table: I64, entry: int, low: int, high: int) -> int:
    """Return 0 if the entry holds this key, and something else if not."""
    return get(table, entry + _LOW) ^ low | (get(table, entry + _HIGH) ^ high) << 64 - KEY_BITS


@inline
def entry_for(table: I64, line: int, low: int) -> int:
    """Choose which of a line's two entries to try, without a branch.

    It compares only the key's low half, which the two seldom share.
    """
    return line + _ENTRY * (get(table, line + _LOW) != low)


@inline
def read_inline(table: I64, entry: int, low: int, high: int, ids: U32, out: int) -> int:
    """Copy the entry's tokens to `ids[out]`. Return their number, or 0 if this is no hit."""
    copy16(ids, out, table, entry + _TOKENS)
    count = shift_right(get(table, entry + _HIGH), KEY_BITS)
    return choose(_differs(table, entry, low, high), 0, count)


@inline
def _hashed_length(high: int) -> int:
    """Return the length of a word whose key is a hash, or 0 if the key holds the word itself."""
    return high if high <= LONGEST_WORD else 0


@inline
def _record_start(cache: WordCache, position: int) -> int:
    return position & len(cache.arena) - _RECORD_ROOM - 1


@inline
def copy_wide(target: Array, to: int, source: Array, start: int, size: int) -> None:
    """Copy `size` bytes, and up to 64 more: then the loop seldom runs, and is well predicted."""
    copy64(target, to, source, start)
    while size > 64:
        to, start, size = to + 64 // target.itemsize, start + 64 // source.itemsize, size - 64
        copy64(target, to, source, start)


@inline
def _has_record(cache: WordCache, entry: int, low: int, high: int) -> bool:
    """Whether the key's record is still in the arena. Ask only after `read_inline` has missed."""
    age = get(cache.counters, _HEAD) - get(cache.table, entry + _POSITION)
    oldest = len(cache.arena) - 2 * _RECORD_ROOM
    return not _differs(cache.table, entry, low, high) and age <= oldest


@inline
def prefetch_record(cache: WordCache, entry: int, low: int, high: int) -> bool:
    """Start fetching the key's record, and return whether it has one."""
    if not _has_record(cache, entry, low, high):
        return False
    record = _record_start(cache, get(cache.table, entry + _POSITION))
    prefetch(cache.arena, record)
    prefetch(cache.arena, record + 64)
    return True


@inline
def read_record(
    cache: WordCache, entry: int, low: int, high: int, data: U8, start: int, ids: U32, out: int
) -> int:
    """Copy the tokens of the word at `data[start]` from the arena. Return their end, or MISS."""
    if not _has_record(cache, entry, low, high):
        return MISS
    record = _record_start(cache, get(cache.table, entry + _POSITION))
    count = get(cache.table, entry + _COUNT)
    length = _hashed_length(high)
    if length and not same_bytes(data, start, cache.arena, record + 4 * count, length):
        return MISS
    copy_wide(ids, out, cache.arena, record, 4 * count)
    return out + count


@inline
def store(
    cache: WordCache, low: int, high: int, data: U8, start: int, ids: U32, out: int, count: int
) -> None:
    """Remember that the word at `data[start]` is the `count` tokens at `ids[out]`."""
    table, line = cache.table, line_of(cache.table, low, high)
    copy32(table, line + _ENTRY, table, line)
    put(table, line + _LOW, low)
    put(cache.counters, _STORED, get(cache.counters, _STORED) + 1)
    length = _hashed_length(high)
    if count <= INLINE_TOKENS and not length:
        put(table, line + _HIGH, high | count << KEY_BITS)
        copy16(table, line + _TOKENS, ids, out)
        return
    position = get(cache.counters, _HEAD)
    put(table, line + _HIGH, high)
    put(table, line + _POSITION, position)
    put(table, line + _COUNT, count)
    put(cache.counters, _HEAD, position + 4 * count + length)
    record = _record_start(cache, position)
    copy_wide(cache.arena, record, ids, out, 4 * count)
    copy_wide(cache.arena, record + 4 * count, data, start, length)


@kernel
def _move_entries(old: I64, new: I64) -> None:
    """Copy all entries to a larger table. A new line draws on one old line, so none is lost."""
    for entry in range(len(old) - _ENTRY, -1, -_ENTRY):
        high = get(old, entry + _HIGH) & _KEY_MASK
        if high:
            line = line_of(new, get(old, entry + _LOW), high)
            copy32(new, line + _ENTRY, new, line)
            copy32(new, line, old, entry)
