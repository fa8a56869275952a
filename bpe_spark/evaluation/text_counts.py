"""Count the characters and words of texts, with no tokenizer.

A word is a stretch between whitespace that holds a letter or a digit. In the scripts that put no
space between words, each letter is a word. So "don't stop, 河水!" has 15 characters and 4 words.
The table gives each code point's role; punctuation and marks have none.
"""

import functools

import numpy as np

from bpe_spark.arrays import I64, U8, Texts
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import kernel
from bpe_spark.text.characters import LETTER, NUMBER, WHITESPACE, class_table, read_character

UNSPACED_BLOCKS = (
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3000, 0x312F),  # iteration marks, kana, Bopomofo
    (0x31F0, 0x9FFF),  # more kana, Han
    (0xF900, 0xFAFF),  # Han
    (0xFF66, 0xFF9F),  # half-width kana
    (0x20000, 0x3FFFF),  # Han
)
_JOINS, _ENDS, _ALONE = 1, 2, 4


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
    for first, last in UNSPACED_BLOCKS:
        block = slice(first, last + 1)
        roles[block][classes[block] & LETTER != 0] = _ALONE | _ENDS
    return roles


@kernel
def _count(roles: U8, data: U8, offsets: I64, characters: I64, words: I64) -> None:
    for text in range(len(offsets) - 1):
        position, end = get(offsets, text), get(offsets, text + 1)
        seen = found = inside = 0
        while position < end:
            role, position = read_character(roles, data, position, end)
            joins, ends, alone = role & 1, role >> 1 & 1, role >> 2  # as bits: words defy branches
            found += alone + (joins & ~inside)
            inside = (inside | joins) & ~ends
            seen += 1
        put(characters, text, seen)
        put(words, text, found)
