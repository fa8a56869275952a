"""Encode pieces through the word cache, a batch at a time, in passes that never wait for memory.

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
from bpe_spark.tokenizer.encoder.spellers import Bytes, Characters, Speller, encode_piece
from bpe_spark.tokenizer.encoder.whole_words import ABSENT, expect_word, word_of_key
from bpe_spark.tokenizer.encoder.word_cache import (
    INLINE_TOKENS,
    LONGEST_WORD,
    MISS,
    WordCache,
    expect_record,
    line_of,
    read_inline,
    read_record,
    slot_for,
    store,
)
from bpe_spark.tokenizer.encoder.workspace import Workspace, fits

_PIECES = 1 << 11


class Batch(NamedTuple):
    keys: I64  # by piece: the two halves, and the line
    found: U32  # by piece: the tokens that its slot held
    counts: U8  # by piece: how many of those are its own, or 0
    absent: I64  # the pieces to merge, each word once
    seen: I64  # the hashes of those
    tokens: U32  # of one word
    crowd: lockstep.Crowd


def new_batch() -> Batch:
    return Batch(
        np.empty(3 * _PIECES, np.int64),
        np.empty(INLINE_TOKENS * _PIECES, np.uint32),
        np.empty(_PIECES + PADDING, np.uint8),
        np.empty(_PIECES, np.int64),
        np.zeros(_PIECES, np.int64),
        np.empty(lockstep.LONGEST_IN_STEP + PADDING, np.uint32),
        lockstep.crowd_for(_PIECES),
    )


@inline
def _key(keys: I64, piece: int) -> tuple[int, int, int]:
    return get(keys, 3 * piece), get(keys, 3 * piece + 1), get(keys, 3 * piece + 2)


@inline
def _look_up(slots: I64, batch: Batch, data: U8, bounds: I64, first: int, count: int) -> None:
    keys, start = batch.keys, get(bounds, first)
    for piece in range(count):
        end = get(bounds, first + piece + 1)
        low, high = word_key(data, start, end - start)
        line = line_of(slots, low, high)
        prefetch(slots, line)
        put(keys, 3 * piece, low)
        put(keys, 3 * piece + 1, high)
        put(keys, 3 * piece + 2, line)
        start = end
    for piece in range(count):
        low, high, line = _key(keys, piece)
        slot, out = slot_for(slots, line, low, high), INLINE_TOKENS * piece
        put(batch.counts, piece, read_inline(slots, slot, low, high, batch.found, out))


@inline
def _list_absent(cache: WordCache, batch: Batch, count: int) -> int:
    """Return how many. A word that is wrongly left out here is only slower."""
    absent = 0
    for window in range(0, count, 64):
        unanswered = range_mask(batch.counts, window, 0, 0) & low_bits(count - window)
        while unanswered:
            piece, unanswered = window + trailing_zeros(unanswered), clear_lowest_bit(unanswered)
            low, high, line = _key(batch.keys, piece)
            hashed = key_hash(low, high)
            if expect_record(cache, slot_for(cache.slots, line, low, high), low, high):
                continue
            put(batch.absent, absent, piece)
            absent += get(batch.seen, hashed & _PIECES - 1) != hashed
            put(batch.seen, hashed & _PIECES - 1, hashed)
    return absent


@subroutine
def _merge_absent(
    merges: ByteMerges, cache: WordCache, batch: Batch, data: U8, bounds: I64, first: int, size: int
) -> None:
    absent, words = _list_absent(cache, batch, size), 0
    for index in range(absent):
        low, high, _ = _key(batch.keys, get(batch.absent, index))
        put(batch.seen, key_hash(low, high) & _PIECES - 1, 0)
        expect_word(merges.words, low, high)
    for index in range(absent):
        piece = get(batch.absent, index)
        start, end = get(bounds, first + piece), get(bounds, first + piece + 1)
        low, high, _ = _key(batch.keys, piece)
        if end - start > lockstep.LONGEST_IN_STEP:
            continue
        whole = word_of_key(merges.words, low, high, data, start)
        if whole != ABSENT:
            put(batch.tokens, 0, whole)
            store(cache, low, high, data, start, batch.tokens, 0, 1)
        else:
            put(batch.absent, words, piece)
            words += lockstep.enter_word(merges.table, batch.crowd, words, data, start, end)
    lockstep.merge_together(merges.table, batch.crowd, words)
    for word in range(words):
        piece = get(batch.absent, word)
        low, high, _ = _key(batch.keys, piece)
        count = lockstep.read_tokens(batch.crowd, word, batch.tokens)
        store(cache, low, high, data, get(bounds, first + piece), batch.tokens, 0, count)


@inline
def _leave_absent(
    speller: Speller, cache: WordCache, batch: Batch, data: U8, bounds: I64, first: int, size: int
) -> None:
    pass


_store_absent = by_class(
    {ByteMerges: _merge_absent, Bytes: _leave_absent, Characters: _leave_absent}
)


@inline
def _copy_found(batch: Batch, first: int, piece: int, last: int, ids: U32, ends: I64) -> int:
    """Go on from `piece` as long as slots held the tokens. Return the piece that stops it."""
    out = get(ends, piece)
    while piece < last and get(batch.counts, piece - first):
        count = get(batch.counts, piece - first)
        copy16(ids, out, batch.found, INLINE_TOKENS * (piece - first))
        out, piece = out + count, piece + 1
        put(ends, piece, out)
    return piece


@kernel
def encode_chunk(
    speller: Speller,
    cache: WordCache,
    space: Workspace,
    batch: Batch,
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
        _look_up(cache.slots, batch, data, bounds, first, last - first)
        _store_absent(speller, cache, batch, data, bounds, first, last - first)
        while True:
            piece = _copy_found(batch, first, piece, last, ids, ends)
            if piece == last:
                break
            start, end, out = get(bounds, piece), get(bounds, piece + 1), get(ends, piece)
            low, high, line = _key(batch.keys, piece - first)
            slot = slot_for(cache.slots, line, low, high)
            after = out + read_inline(cache.slots, slot, low, high, ids, out)
            if after == out:
                after = read_record(cache, slot, low, high, data, start, ids, out)
            if after == MISS:
                if not fits(space, end - start):
                    return piece, dropped
                after, lost = encode_piece(speller, space, data, start, end, ids, out)
                dropped += lost
                # A hit would not count a loss, and a slot cannot hold no tokens.
                if end - start <= LONGEST_WORD and not lost and after > out:
                    store(cache, low, high, data, start, ids, out, after - out)
            piece += 1
            put(ends, piece, after)
    return piece, dropped
