"""Count the characters and words of texts, with no tokenizer.

A word is any text between whitespace that holds a letter or a digit. In the scripts that put no
space between words, each letter is a fixed part of a word, and a text's sum is rounded up. So
"don't stop, 河水!" has 15 characters and 3 words.

The table has a byte for each code point: whether it joins a word, whether it ends one, and above
those two bits, how many twelfths of a word it is by itself.

MERGED: Count a batch's tokens by ID, and each document's by trait.

Document i is `ids[offsets[i] : offsets[i + 1]]`. `traits` has a byte for each ID, whose three low
bits say whether the token is unknown, a single byte, and partial UTF-8.
"""

import functools

import numpy as np

from bpe_spark.arrays import I64, U8, U32, Texts
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import kernel
from bpe_spark.pretokenize.characters import LETTER, NUMBER, WHITESPACE, class_table, read_character

# The first and last code point, and the letters to a word.
UNSPACED_BLOCKS = (
    (0x0E00, 0x109F, 4),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF, 4),  # Khmer
    (0x3000, 0x312F, 3),  # kana, Bopomofo
    (0x31F0, 0x31FF, 3),
    (0xFF66, 0xFF9F, 3),
    (0x3400, 0x9FFF, 2),  # Han
    (0xF900, 0xFAFF, 2),
    (0x20000, 0x3FFFF, 2),
)
_JOINS, _ENDS, _WHOLE = 1, 2, 12


def count_characters_and_words(texts: Texts) -> tuple[I64, I64]:
    characters, words = np.empty((2, len(texts)), np.int64)
    _count_characters_and_words(_roles(), texts.data, texts.offsets, characters, words)
    return characters, words


@functools.cache
def _roles() -> U8:
    classes = class_table()
    roles = np.zeros(len(classes), np.uint8)
    roles[classes & (LETTER | NUMBER) != 0] = _JOINS
    roles[classes & WHITESPACE != 0] = _ENDS
    for first, last, letters in UNSPACED_BLOCKS:
        block = slice(first, last + 1)
        roles[block][classes[block] & LETTER != 0] = _WHOLE // letters << 2 | _ENDS
    return roles


@kernel
def _count_characters_and_words(
    roles: U8, data: U8, offsets: I64, characters: I64, words: I64
) -> None:
    for text in range(len(offsets) - 1):
        position, end = get(offsets, text), get(offsets, text + 1)
        seen = spaced = twelfths = inside = 0
        while position < end:
            role, position = read_character(roles, data, position, end)
            joins, ends = role & 1, role >> 1 & 1  # as bits, since no branch here is predictable
            spaced += joins & ~inside
            twelfths += role >> 2
            inside = (inside | joins) & ~ends
            seen += 1
        put(characters, text, seen)
        put(words, text, spaced + (twelfths + _WHOLE - 1) // _WHOLE)


def count_tokens(ids: U32, offsets: I64, traits: U8, uses: I64) -> I64:
    """Add to `uses`, and return a row of counts for each trait."""
    counts = np.empty((3, len(offsets) - 1), np.int64)
    _count_tokens(ids, offsets, traits, uses, counts[0], counts[1], counts[2])
    return counts


@kernel
def _count_tokens(
    ids: U32, offsets: I64, traits: U8, uses: I64, unknown: I64, single: I64, partial: I64
) -> None:
    for document in range(len(offsets) - 1):
        first = second = third = 0
        for position in range(get(offsets, document), get(offsets, document + 1)):
            token = get(ids, position)
            put(uses, token, get(uses, token) + 1)
            bits = get(traits, token)
            first, second, third = first + (bits & 1), second + (bits >> 1 & 1), third + (bits >> 2)
        put(unknown, document, first)
        put(single, document, second)
        put(partial, document, third)
