"""From the pieces of a pre-tokenizer to IDs.

A chunk of pieces is taken in small batches. One pass makes each piece's key and asks the processor
for its line of the word cache; by the second pass the lines have arrived. Only a word that the
cache lacks is merged. `ends[i]` records where the IDs of the chunk's first i pieces end.
"""

from collections.abc import Iterator

import numpy as np

from bpe_spark.arrays import I64, U8, U32, Texts
from bpe_spark.kernels.intrinsics import get, prefetch, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.text.word_keys import word_key
from bpe_spark.tokenizer import word_cache
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.merging import Workspace, fits, merge_word, workspace_for
from bpe_spark.tokenizer.model import BpeModel
from bpe_spark.tokenizer.pair_table import PairTable, build_pair_table
from bpe_spark.tokenizer.whole_words import ABSENT, WholeWords, build_whole_words, find_slot
from bpe_spark.tokenizer.word_cache import (
    LONGEST_WORD,
    MISS,
    WordCache,
    line_of,
    read_inline,
    read_record,
    slot_for,
    store,
)

_BATCH = 256
_KEY_FIELDS = 3  # the two halves, and the line
_OUTPUT_ROOM = 16  # wide copies write this many IDs, however few are meant


class PieceEncoder:
    """Holds the word cache, so it serves one thread at a time."""

    def __init__(
        self,
        model: BpeModel,
        max_lines: int = word_cache.MAX_LINES,
        arena_bytes: int = word_cache.ARENA_BYTES,
    ) -> None:
        self._pre_tokenizer = PreTokenizer(model.pre_tokenizer.pattern)  # the rest is done
        self._table = build_pair_table(model)
        self._words = build_whole_words(model)
        self._cache, self._max_lines = word_cache.new_cache(arena_bytes), max_lines
        self._space = workspace_for(LONGEST_WORD)
        self._keys = np.empty(_KEY_FIELDS * _BATCH, np.int64)

    def encode(self, texts: Texts) -> Encoded:
        ids = _output_for(texts)
        offsets = np.zeros(len(texts) + 1, np.int64)
        text = dropped = 0
        for bounds, ends, dropped_here in self._chunks(texts, ids):
            reached = texts.offsets.searchsorted(bounds[-1], "right")
            offsets[text:reached] = ends[bounds.searchsorted(texts.offsets[text:reached])]
            text, dropped = int(reached), dropped + dropped_here
        ids.resize(offsets[-1], refcheck=False)
        return Encoded(ids, offsets, {"dropped_bytes": dropped} if dropped else {})

    def pieces(self, texts: Texts) -> Iterator[tuple[int, int, list[int]]]:
        """Where each piece starts and ends, and its IDs."""
        ids = _output_for(texts)
        for bounds, ends, _ in self._chunks(texts, ids):
            for i in range(len(bounds) - 1):
                yield int(bounds[i]), int(bounds[i + 1]), ids[ends[i] : ends[i + 1]].tolist()

    def _chunks(self, texts: Texts, ids: U32) -> Iterator[tuple[I64, I64, int]]:
        """Fill `ids`, and yield each chunk's bounds, its ends, and the bytes that had no token."""
        written = 0
        for bounds in self._pre_tokenizer.chunks(texts):
            self._cache = word_cache.grown(self._cache, self._max_lines)
            ends = np.empty(len(bounds), np.int64)
            ends[0] = written
            space, done, dropped = self._space, 0, 0
            while True:
                done, lost = _encode_chunk(
                    self._table, self._words, self._cache, space, self._keys,
                    texts.data, bounds, done, ids, ends,
                )  # fmt: skip
                dropped += lost
                if done == len(bounds) - 1:
                    break
                space = workspace_for(int(np.diff(bounds).max()))
            written = ends[-1]
            yield bounds, ends, dropped


def _output_for(texts: Texts) -> U32:
    """Room for a token a byte. What is never written takes no memory."""
    return np.empty(texts.nbytes + _OUTPUT_ROOM, np.uint32)


@inline
def _prepare_keys(slots: I64, keys: I64, data: U8, bounds: I64, first: int, last: int) -> None:
    start, index = get(bounds, first), 0
    for piece in range(first, last):
        end = get(bounds, piece + 1)
        low, high = word_key(data, start, end - start)
        line = line_of(slots, low, high)
        prefetch(slots, line)
        put(keys, index, low)
        put(keys, index + 1, high)
        put(keys, index + 2, line)
        start, index = end, index + _KEY_FIELDS


@inline
def _copy_hits(
    slots: I64, keys: I64, first: int, piece: int, last: int, ids: U32, ends: I64
) -> int:
    """Go on from `piece` as long as slots hold the tokens. Return the piece that stops it."""
    out, index = get(ends, piece), (piece - first) * _KEY_FIELDS
    while piece < last:
        low, high = get(keys, index), get(keys, index + 1)
        slot = slot_for(slots, get(keys, index + 2), low, high)
        count = read_inline(slots, slot, low, high, ids, out)
        if not count:
            break
        out, piece, index = out + count, piece + 1, index + _KEY_FIELDS
        put(ends, piece, out)
    return piece


@kernel
def _encode_chunk(
    table: PairTable,
    words: WholeWords,
    cache: WordCache,
    space: Workspace,
    keys: I64,
    data: U8,
    bounds: I64,
    piece: int,
    ids: U32,
    ends: I64,
) -> tuple[int, int]:
    """Encode from `piece` until one is too long for `space`. Return it, and the bytes dropped."""
    dropped = 0
    while piece < len(bounds) - 1:
        first, last = piece, min(piece + _BATCH, len(bounds) - 1)
        _prepare_keys(cache.slots, keys, data, bounds, first, last)
        while True:
            piece = _copy_hits(cache.slots, keys, first, piece, last, ids, ends)
            if piece == last:
                break
            start, end, out = get(bounds, piece), get(bounds, piece + 1), get(ends, piece)
            index = (piece - first) * _KEY_FIELDS
            low, high = get(keys, index), get(keys, index + 1)
            slot = slot_for(cache.slots, get(keys, index + 2), low, high)
            after = read_record(cache, slot, low, high, data, start, ids, out)
            if after == MISS:
                if not fits(space, end - start):
                    return piece, dropped
                id_, lost = ABSENT, 0
                if len(words.ids):
                    id_ = get(words.ids, find_slot(words, data, start, end - start))
                if id_ == ABSENT:
                    after, lost = merge_word(table, space, data, start, end, ids, out)
                else:
                    put(ids, out, id_)
                    after = out + 1
                dropped += lost
                if end - start <= LONGEST_WORD and not lost:  # a hit would not count the loss
                    store(cache, low, high, data, start, ids, out, after - out)
            piece += 1
            put(ends, piece, after)
    return piece, dropped
