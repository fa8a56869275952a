"""Find bytes in a vocabulary: a word before it is merged, or a symbol in the alphabet.

An open-addressed table of IDs, by the hash of each token's bytes. With no tokens it has no entries.
Above its ID, an entry has a tag of the hash, so an absent word seldom reads a token's bytes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I32, I64, U8, Texts
from bpe_spark.kernels.intrinsics import get, prefetch, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.pretokenize.word_keys import key_hash, key_length, same_bytes, word_key
from bpe_spark.tokenizer.models.kinds import ID_BITS

ABSENT = -1
_ID_MASK = (1 << ID_BITS) - 1
_TAG_MASK = (1 << 31) - 1 - _ID_MASK


class WholeWords(NamedTuple):
    ids: I32
    data: U8
    offsets: I64


def build_whole_words(vocabulary: Sequence[bytes]) -> WholeWords:
    tokens = Texts.of(vocabulary)
    size = 2 << len(tokens).bit_length() if len(tokens) else 0
    words = WholeWords(np.full(size, ABSENT, np.int32), tokens.data, tokens.offsets)
    if size:
        _fill(words)
    return words


@inline
def _tag(low: int, high: int) -> int:
    return key_hash(low, high) >> 32 & _TAG_MASK


@inline
def _find_entry(words: WholeWords, low: int, high: int, data: U8, start: int) -> int:
    """Where `words.ids` holds this word's ID, or else ABSENT."""
    entry, length = key_hash(low, high) & len(words.ids) - 1, key_length(high)
    while get(words.ids, entry) != ABSENT:
        id_ = get(words.ids, entry) ^ _tag(low, high)
        if id_ <= _ID_MASK:
            first, end = get(words.offsets, id_), get(words.offsets, id_ + 1)
            if end - first == length and same_bytes(data, start, words.data, first, length):
                break
        entry = entry + 1 & len(words.ids) - 1
    return entry


@inline
def word_of_key(words: WholeWords, low: int, high: int, data: U8, start: int) -> int:
    """The ID of the word at `data[start]`, or ABSENT."""
    if not len(words.ids):
        return ABSENT
    tagged = get(words.ids, _find_entry(words, low, high, data, start))
    return ABSENT if tagged == ABSENT else tagged & _ID_MASK


@inline
def whole_word(words: WholeWords, data: U8, start: int, length: int) -> int:
    low, high = word_key(data, start, length)
    return word_of_key(words, low, high, data, start)


@inline
def expect_word(words: WholeWords, low: int, high: int) -> None:
    """Start fetching the entry of this key."""
    if len(words.ids):
        prefetch(words.ids, key_hash(low, high) & len(words.ids) - 1)


@kernel
def _fill(words: WholeWords) -> None:
    for id_ in range(len(words.offsets) - 1):
        start, end = get(words.offsets, id_), get(words.offsets, id_ + 1)
        low, high = word_key(words.data, start, end - start)
        put(words.ids, _find_entry(words, low, high, words.data, start), _tag(low, high) | id_)
