"""Encode pieces through the word cache, a batch at a time, in passes that never wait for memory.

Most pieces are *hits*: their entry holds their tokens. One loop without a branch copies those end
to end, and lists the others, the *misses*. Byte-level BPE then merges the absent words among the
misses together, and stores them. Last, the runs of hits go to the output with each miss's tokens
between them; a word that the cache still lacks is segmented there, on its own.
"""

from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I32, I64, PADDING, U8, U32
from bpe_spark.kernels.intrinsics import get, low_bits, prefetch, put, repeat_mask
from bpe_spark.kernels.jit import inline, kernel, subroutine
from bpe_spark.kernels.numba_private import by_class
from bpe_spark.pretokenize.scanners.masks import write_positions
from bpe_spark.pretokenize.word_keys import key_hash, short_key, word_key
from bpe_spark.tokenizer.encoder import lockstep
from bpe_spark.tokenizer.encoder.memory import Workspace, fits
from bpe_spark.tokenizer.encoder.merging import ByteMerges
from bpe_spark.tokenizer.encoder.whole_tokens import ABSENT, prefetch_word, word_of_key
from bpe_spark.tokenizer.encoder.word_cache import (
    INLINE_TOKENS,
    LONGEST_WORD,
    MISS,
    WordCache,
    copy_wide,
    entry_for,
    line_of,
    prefetch_record,
    read_inline,
    read_record,
    store,
)
from bpe_spark.tokenizer.encoder.word_models import Bytes, Characters, WordModel, encode_piece

_BATCH = 1 << 12  # pieces: enough that many words merge together
_STRIDE = 1 << 8  # pieces whose lines are fetched at once: few enough for the nearest cache
_LOW, _HIGH, _LINE, _KEY_FIELDS = range(4)


class Lookups(NamedTuple):
    """Scratch arrays for one batch of pieces."""

    keys: I64  # by piece of a stride, and later by miss: the key's halves, and its line
    hits: U32  # the hits' tokens, end to end
    hits_before: I32  # by piece: how many of those come before it
    misses: I32  # the numbers of the pieces that missed
    absent: I32  # the misses to merge, each word once
    seen: I64  # the hashes of those
    tokens: U32  # of one word
    pending: lockstep.PendingWords


class Chunk(NamedTuple):
    """Pieces to encode, and the arrays for their IDs.

    Piece i is `data[bounds[i] : bounds[i + 1]]`. `marks` lists the pieces whose place in the output
    the caller needs, such as each text's first. The IDs of piece `marks[i]` start at
    `ids[starts[i]]`.
    """

    data: U8
    bounds: I64
    marks: I64  # ascending, and the last is the number of pieces
    ids: U32
    starts: I64


def new_lookups() -> Lookups:
    hits_before, misses, absent = np.empty((3, _BATCH + PADDING), np.int32)
    return Lookups(
        np.empty(_KEY_FIELDS * _BATCH, np.int64),
        np.empty(INLINE_TOKENS * _BATCH + PADDING, np.uint32),
        hits_before,
        misses,
        absent,
        np.zeros(_BATCH, np.int64),
        np.empty(lockstep.LONGEST_IN_STEP + PADDING, np.uint32),
        lockstep.new_pending_words(_BATCH),
    )


@inline
def _prefetch_key(table: I64, keys: I64, index: int, low: int, high: int) -> None:
    """Record a key, and start fetching its line of the cache."""
    line = line_of(table, low, high)
    prefetch(table, line)
    put(keys, _KEY_FIELDS * index + _LOW, low)
    put(keys, _KEY_FIELDS * index + _HIGH, high)
    put(keys, _KEY_FIELDS * index + _LINE, line)


@inline
def _key(keys: I64, index: int) -> tuple[int, int]:
    return get(keys, _KEY_FIELDS * index + _LOW), get(keys, _KEY_FIELDS * index + _HIGH)


@inline
def _entry(table: I64, keys: I64, index: int) -> int:
    line, low = get(keys, _KEY_FIELDS * index + _LINE), get(keys, _KEY_FIELDS * index + _LOW)
    return entry_for(table, line, low)


@inline
def _missed_word(state: Lookups, bounds: I64, miss: int) -> tuple[int, int]:
    piece = get(state.misses, miss)
    return get(bounds, piece), get(bounds, piece + 1)


@subroutine
def _key_pieces(table: I64, keys: I64, data: U8, bounds: I64) -> None:
    """Compute each piece's key, and start fetching its line of the cache."""
    start = get(bounds, 0)
    for piece in range(len(bounds) - 1):
        end = get(bounds, piece + 1)
        low, high = short_key(data, start, end - start)
        _prefetch_key(table, keys, piece, low, high)
        start = end


@subroutine
def _copy_keyed(table: I64, keys: I64, hits: U32, hits_before: I32) -> None:
    """Append the tokens of each hit to `hits`. A miss appends nothing."""
    tokens = get(hits_before, 0)
    for piece in range(len(hits_before) - 1):
        low, high = _key(keys, piece)
        tokens += read_inline(table, _entry(table, keys, piece), low, high, hits, tokens)
        put(hits_before, piece + 1, tokens)


@inline
def _copy_hits(table: I64, state: Lookups, data: U8, bounds: I64) -> None:
    """Look up a batch, a stride at a time, and gather the tokens of its hits."""
    put(state.hits_before, 0, 0)
    for first in range(0, len(bounds) - 1, _STRIDE):
        stop = min(first + _STRIDE + 1, len(bounds))
        _key_pieces(table, state.keys, data, bounds[first:stop])
        _copy_keyed(table, state.keys, state.hits, state.hits_before[first:stop])


@inline
def _list_misses(state: Lookups, pieces: int) -> int:
    """List the pieces that added nothing to `hits`, then the batch's end. Return the count."""
    misses = 0
    for first in range(0, pieces, 64):
        bits = repeat_mask(state.hits_before, first) & low_bits(pieces - first)
        misses = write_positions(bits, first, state.misses, misses)
    put(state.misses, misses, pieces)
    return misses


@inline
def _key_misses(table: I64, state: Lookups, data: U8, bounds: I64, misses: int) -> int:
    """Compute the misses' full keys, which hash long words. Return the longest miss's length."""
    longest = 0
    for miss in range(misses):
        start, end = _missed_word(state, bounds, miss)
        low, high = word_key(data, start, end - start)
        _prefetch_key(table, state.keys, miss, low, high)
        longest = max(longest, end - start)
    return longest


@inline
def _list_absent(cache: WordCache, state: Lookups, misses: int) -> int:
    """List the misses that have no record either, each word once. Return how many.

    A word that a hash collision leaves out is encoded later, which is only slower.
    """
    absent = 0
    for miss in range(misses):
        low, high = _key(state.keys, miss)
        if not prefetch_record(cache, _entry(cache.table, state.keys, miss), low, high):
            hashed = key_hash(low, high)
            put(state.absent, absent, miss)
            absent += get(state.seen, hashed & _BATCH - 1) != hashed
            put(state.seen, hashed & _BATCH - 1, hashed)
    return absent


@subroutine
def _enter_absent(
    merges: ByteMerges, cache: WordCache, state: Lookups, data: U8, bounds: I64, absent: int
) -> int:
    """Queue the absent words for merging, and return their number.

    A word that `ignore_merges` takes whole goes straight into the cache.
    """
    words = 0
    for index in range(absent):
        miss = get(state.absent, index)
        start, end = _missed_word(state, bounds, miss)
        low, high = _key(state.keys, miss)
        if end - start > lockstep.LONGEST_IN_STEP:
            continue
        whole = word_of_key(merges.words, low, high, data, start)
        if whole != ABSENT:
            put(state.tokens, 0, whole)
            store(cache, low, high, data, start, state.tokens, 0, 1)
        else:
            put(state.absent, words, miss)
            lockstep.enter_word(merges, state.pending, words, data, start, end)
            words += 1
    return words


@subroutine
def _merge_absent(
    merges: ByteMerges, cache: WordCache, state: Lookups, data: U8, bounds: I64, misses: int
) -> None:
    """Merge all the words that the cache lacks together, and store their tokens in it."""
    absent = _list_absent(cache, state, misses)
    for index in range(absent):
        low, high = _key(state.keys, get(state.absent, index))
        put(state.seen, key_hash(low, high) & _BATCH - 1, 0)
        prefetch_word(merges.words, low, high)
    words = _enter_absent(merges, cache, state, data, bounds, absent)
    lockstep.merge_together(merges.table, state.pending, words)
    for word in range(words):
        miss = get(state.absent, word)
        start, _ = _missed_word(state, bounds, miss)
        low, high = _key(state.keys, miss)
        count = lockstep.read_tokens(state.pending, word, state.tokens)
        if count:
            store(cache, low, high, data, start, state.tokens, 0, count)


@inline
def _leave_absent(
    model: WordModel, cache: WordCache, state: Lookups, data: U8, bounds: I64, misses: int
) -> None:
    """Do nothing: these models encode each absent word in `_write_miss`."""
    pass


_store_absent = by_class(
    {ByteMerges: _merge_absent, Bytes: _leave_absent, Characters: _leave_absent}
)


@inline
def _write_miss(
    model: WordModel,
    cache: WordCache,
    space: Workspace,
    state: Lookups,
    chunk: Chunk,
    bounds: I64,
    miss: int,
    out: int,
) -> tuple[int, int]:
    """Write one miss's IDs, cached or newly encoded. Return their end and the bytes dropped."""
    start, end = _missed_word(state, bounds, miss)
    low, high = _key(state.keys, miss)
    entry = _entry(cache.table, state.keys, miss)
    after = out + read_inline(cache.table, entry, low, high, chunk.ids, out)
    if after == out:
        after = read_record(cache, entry, low, high, chunk.data, start, chunk.ids, out)
    if after != MISS:
        return after, 0
    after, dropped = encode_piece(model, space, chunk.data, start, end, chunk.ids, out)
    # Do not cache a word that loses bytes, which a hit would not count, or one with no tokens.
    if end - start <= LONGEST_WORD and not dropped and after > out:
        store(cache, low, high, chunk.data, start, chunk.ids, out, after - out)
    return after, dropped


@inline
def _note_starts(state: Lookups, chunk: Chunk, mark: int, first: int, last: int, shift: int) -> int:
    """Fill in `chunk.starts` for the marks up to the batch's piece `last`.

    `shift` turns an index in `hits` into one in the output. Return the next mark.
    """
    while mark < len(chunk.marks) and get(chunk.marks, mark) - first <= last:
        put(chunk.starts, mark, shift + get(state.hits_before, get(chunk.marks, mark) - first))
        mark += 1
    return mark


@kernel
def encode_chunk(
    model: WordModel, cache: WordCache, space: Workspace, state: Lookups, chunk: Chunk, out: int
) -> int:
    """Write the chunk's IDs from `ids[out]` on.

    Return the number of bytes that had no token, or MISS if `space` is too small for a piece.
    """
    mark, dropped, pieces = 0, 0, get(chunk.marks, len(chunk.marks) - 1)
    for first in range(0, pieces, _BATCH):
        bounds = chunk.bounds[first : min(first + _BATCH, pieces) + 1]
        _copy_hits(cache.table, state, chunk.data, bounds)
        misses = _list_misses(state, len(bounds) - 1)
        if not fits(space, _key_misses(cache.table, state, chunk.data, bounds, misses)):
            return MISS
        _store_absent(model, cache, state, chunk.data, bounds, misses)
        copied = 0
        for miss in range(misses + 1):  # the batch's end closes the last run
            piece = get(state.misses, miss)
            mark = _note_starts(state, chunk, mark, first, piece, out - copied)
            run = get(state.hits_before, piece) - copied
            copy_wide(chunk.ids, out, state.hits, copied, 4 * run)
            out, copied = out + run, copied + run
            if miss < misses:
                out, lost = _write_miss(model, cache, space, state, chunk, bounds, miss, out)
                dropped += lost
    return dropped
