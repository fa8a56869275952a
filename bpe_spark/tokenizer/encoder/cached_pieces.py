"""Encode pieces through the word cache, many at a time, in passes that never wait for memory.

One pass makes each piece's key and asks the processor for its line of the cache, and by the second
the lines have arrived. Byte-level BPE then merges the absent words together, and stores them. The
last pass writes the IDs in order, and segments on its own any word that the cache still lacks.
`ends[i]` records where the IDs of the first i pieces end.
"""

from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64, PADDING, U8, U32
from bpe_spark.kernels.intrinsics import (
    clear_lowest_bit,
    copy16,
    get,
    low_bits,
    prefetch,
    put,
    range_mask,
    trailing_zeros,
)
from bpe_spark.kernels.jit import inline, kernel, subroutine
from bpe_spark.kernels.numba_private import by_class
from bpe_spark.text.word_keys import key_hash, word_key
from bpe_spark.tokenizer.encoder import lockstep
from bpe_spark.tokenizer.encoder.merging import ByteMerges
from bpe_spark.tokenizer.encoder.whole_words import ABSENT, expect_word, word_of_key
from bpe_spark.tokenizer.encoder.word_cache import (
    INLINE_TOKENS,
    LONGEST_WORD,
    MISS,
    WordCache,
    entry_for,
    expect_record,
    line_of,
    read_inline,
    read_record,
    store,
)
from bpe_spark.tokenizer.encoder.word_models import Bytes, Characters, WordModel, encode_piece
from bpe_spark.tokenizer.encoder.workspace import Workspace, fits

_PIECES = 1 << 11


class Lookups(NamedTuple):
    keys: I64  # by piece: the two halves, and the line
    found: U32  # by piece: the tokens that its entry held
    counts: U8  # by piece: how many of those are its own, or 0
    absent: I64  # the pieces to merge, each word once
    seen: I64  # the hashes of those
    tokens: U32  # of one word
    pending: lockstep.PendingWords


def new_lookups() -> Lookups:
    return Lookups(
        np.empty(3 * _PIECES, np.int64),
        np.empty(INLINE_TOKENS * _PIECES, np.uint32),
        np.empty(_PIECES + PADDING, np.uint8),
        np.empty(_PIECES, np.int64),
        np.zeros(_PIECES, np.int64),
        np.empty(lockstep.LONGEST_IN_STEP + PADDING, np.uint32),
        lockstep.room_for(_PIECES),
    )


@inline
def _key(keys: I64, piece: int) -> tuple[int, int, int]:
    return get(keys, 3 * piece), get(keys, 3 * piece + 1), get(keys, 3 * piece + 2)


@inline
def _look_up(table: I64, state: Lookups, data: U8, bounds: I64, first: int, count: int) -> None:
    keys, start = state.keys, get(bounds, first)
    for piece in range(count):
        end = get(bounds, first + piece + 1)
        low, high = word_key(data, start, end - start)
        line = line_of(table, low, high)
        prefetch(table, line)
        put(keys, 3 * piece, low)
        put(keys, 3 * piece + 1, high)
        put(keys, 3 * piece + 2, line)
        start = end
    for piece in range(count):
        low, high, line = _key(keys, piece)
        entry, out = entry_for(table, line, low, high), INLINE_TOKENS * piece
        put(state.counts, piece, read_inline(table, entry, low, high, state.found, out))


@inline
def _list_absent(cache: WordCache, state: Lookups, count: int) -> int:
    """Return how many. A word that is wrongly left out here is only slower."""
    absent = 0
    for block in range(0, count, 64):
        unanswered = range_mask(state.counts, block, 0, 0) & low_bits(count - block)
        while unanswered:
            piece, unanswered = block + trailing_zeros(unanswered), clear_lowest_bit(unanswered)
            low, high, line = _key(state.keys, piece)
            hashed = key_hash(low, high)
            if expect_record(cache, entry_for(cache.table, line, low, high), low, high):
                continue
            put(state.absent, absent, piece)
            absent += get(state.seen, hashed & _PIECES - 1) != hashed
            put(state.seen, hashed & _PIECES - 1, hashed)
    return absent


@subroutine
def _merge_absent(
    merges: ByteMerges,
    cache: WordCache,
    state: Lookups,
    data: U8,
    bounds: I64,
    first: int,
    size: int,
) -> None:
    absent, words = _list_absent(cache, state, size), 0
    for index in range(absent):
        low, high, _ = _key(state.keys, get(state.absent, index))
        put(state.seen, key_hash(low, high) & _PIECES - 1, 0)
        expect_word(merges.words, low, high)
    for index in range(absent):
        piece = get(state.absent, index)
        start, end = get(bounds, first + piece), get(bounds, first + piece + 1)
        low, high, _ = _key(state.keys, piece)
        if end - start > lockstep.LONGEST_IN_STEP:
            continue
        whole = word_of_key(merges.words, low, high, data, start)
        if whole != ABSENT:
            put(state.tokens, 0, whole)
            store(cache, low, high, data, start, state.tokens, 0, 1)
        else:
            put(state.absent, words, piece)
            words += lockstep.enter_word(merges.table, state.pending, words, data, start, end)
    lockstep.merge_together(merges.table, state.pending, words)
    for word in range(words):
        piece = get(state.absent, word)
        low, high, _ = _key(state.keys, piece)
        count = lockstep.read_tokens(state.pending, word, state.tokens)
        store(cache, low, high, data, get(bounds, first + piece), state.tokens, 0, count)


@inline
def _leave_absent(
    model: WordModel, cache: WordCache, state: Lookups, data: U8, bounds: I64, first: int, size: int
) -> None:
    pass


_store_absent = by_class(
    {ByteMerges: _merge_absent, Bytes: _leave_absent, Characters: _leave_absent}
)


@inline
def _copy_found(state: Lookups, first: int, piece: int, last: int, ids: U32, ends: I64) -> int:
    """Go on from `piece` as long as entries held the tokens. Return the piece that stops it."""
    out = get(ends, piece)
    while piece < last and get(state.counts, piece - first):
        count = get(state.counts, piece - first)
        copy16(ids, out, state.found, INLINE_TOKENS * (piece - first))
        out, piece = out + count, piece + 1
        put(ends, piece, out)
    return piece


@kernel
def encode_chunk(
    model: WordModel,
    cache: WordCache,
    space: Workspace,
    state: Lookups,
    data: U8,
    bounds: I64,
    piece: int,
    ids: U32,
    ends: I64,
) -> tuple[int, int]:
    """Encode from `piece` until one is too long for `space`. Return it, and the bytes dropped."""
    dropped = 0
    while piece < len(bounds) - 1:
        first, last = piece, min(piece + _PIECES, len(bounds) - 1)
        _look_up(cache.table, state, data, bounds, first, last - first)
        _store_absent(model, cache, state, data, bounds, first, last - first)
        while True:
            piece = _copy_found(state, first, piece, last, ids, ends)
            if piece == last:
                break
            start, end, out = get(bounds, piece), get(bounds, piece + 1), get(ends, piece)
            low, high, line = _key(state.keys, piece - first)
            entry = entry_for(cache.table, line, low, high)
            after = out + read_inline(cache.table, entry, low, high, ids, out)
            if after == out:
                after = read_record(cache, entry, low, high, data, start, ids, out)
            if after == MISS:
                if not fits(space, end - start):
                    return piece, dropped
                after, lost = encode_piece(model, space, data, start, end, ids, out)
                dropped += lost
                # A hit would not count a loss, and an entry cannot hold no tokens.
                if end - start <= LONGEST_WORD and not lost and after > out:
                    store(cache, low, high, data, start, ids, out, after - out)
            piece += 1
            put(ends, piece, after)
    return piece, dropped
