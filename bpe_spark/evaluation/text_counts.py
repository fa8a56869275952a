"""Count the characters and words of texts, with no tokenizer.

A word is any text between whitespace that holds a letter or a digit. In the scripts that put no
space between words, each letter is a fixed part of a word, and a text's sum is rounded up. So
"don't stop, 河水!" has 15 characters and 3 words.

The table has a byte for each code point: whether it joins a word, whether it ends one, and above
those two bits, how many twelfths of a word it is by itself.
"""

import functools

import numpy as np

from bpe_spark.arrays import I64, U8, Texts
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import kernel
from bpe_spark.text.characters import LETTER, NUMBER, WHITESPACE, class_table, read_character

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
    _count(_roles(), texts.data, texts.offsets, characters, words)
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
def _count(roles: U8, data: U8, offsets: I64, characters: I64, words: I64) -> None:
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
