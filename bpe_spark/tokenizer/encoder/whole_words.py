"""Find bytes in a vocabulary: a word before it is merged, or a symbol in the alphabet.

An open-addressed table of IDs, by the hash of each token's bytes. With no tokens it has no slots.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I32, I64, U8, Texts
from bpe_spark.kernels.intrinsics import get, prefetch, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.text.word_keys import key_hash, same_bytes, word_key

ABSENT = -1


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
def _find_slot(words: WholeWords, data: U8, start: int, length: int) -> int:
    """Where `words.ids` holds this word's ID, or else ABSENT."""
    low, high = word_key(data, start, length)
    slot = key_hash(low, high) & len(words.ids) - 1
    while get(words.ids, slot) != ABSENT:
        id_ = get(words.ids, slot)
        first, end = get(words.offsets, id_), get(words.offsets, id_ + 1)
        if end - first == length and same_bytes(data, start, words.data, first, length):
            break
        slot = slot + 1 & len(words.ids) - 1
    return slot


@inline
def whole_word(words: WholeWords, data: U8, start: int, length: int) -> int:
    """Its ID, or ABSENT."""
    return get(words.ids, _find_slot(words, data, start, length)) if len(words.ids) else ABSENT


@inline
def expect_word(words: WholeWords, low: int, high: int) -> None:
    """Start fetching the slot of this key."""
    if len(words.ids):
        prefetch(words.ids, key_hash(low, high) & len(words.ids) - 1)


@kernel
def _fill(words: WholeWords) -> None:
    for id_ in range(len(words.offsets) - 1):
        start, end = get(words.offsets, id_), get(words.offsets, id_ + 1)
        put(words.ids, _find_slot(words, words.data, start, end - start), id_)
