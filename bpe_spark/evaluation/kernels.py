"""The compiled loops that measure a batch: its words, its tokens and its failed round trips."""

import functools

import numpy as np
import pyarrow.compute as pc

from bpe_spark.arrays import I64, U8, U32, Array, Texts
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline, kernel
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
    """Return the number of characters and of words in each text.

    A word is any text between whitespace that holds a letter or a digit. In the scripts that put no
    space between words, each letter is a fixed part of a word, and a text's sum is rounded up. So
    "don't stop, 河水!" has 15 characters and 3 words.
    """
    characters, words = np.empty((2, len(texts)), np.int64)
    _count_characters_and_words(_roles(), texts.data, texts.offsets, characters, words)
    return characters, words


@functools.cache
def _roles() -> U8:
    """Return a byte for each code point that says how it counts towards words.

    Bit 0 is set if it joins a word, and bit 1 if it ends one. The bits above say how many twelfths
    of a word it is by itself.
    """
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
    """Add each ID's occurrences to `uses`, and count each document's tokens by trait.

    Document i is `ids[offsets[i] : offsets[i + 1]]`, and `traits` is from `Vocabulary.traits`. The
    result has a row each for the unknown, the single-byte and the partial UTF-8 tokens.
    """
    counts = np.empty((3, len(offsets) - 1), np.int64)
    _count_tokens(ids, offsets, traits, uses, counts[0], counts[1], counts[2])
    return counts


@kernel
def _count_tokens(
    ids: U32, offsets: I64, traits: U8, uses: I64, unknown: I64, single: I64, partial: I64
) -> None:
    for document in range(len(offsets) - 1):
        unknowns = singles = partials = 0
        for position in range(get(offsets, document), get(offsets, document + 1)):
            token = get(ids, position)
            put(uses, token, get(uses, token) + 1)
            bits = get(traits, token)
            unknowns += bits & 1
            singles += bits >> 1 & 1
            partials += bits >> 2
        put(unknown, document, unknowns)
        put(single, document, singles)
        put(partial, document, partials)


_CONTEXT_BYTES = 40


class RoundTrip:
    """A comparison of documents with what their tokens decode to.

    `failed` marks those that differ, and `whitespace_only` those that differ only in ASCII
    whitespace.
    """

    def __init__(self, texts: Texts, decoded: Texts) -> None:
        self._sides = texts, decoded
        differs = pc.not_equal(texts.to_arrow(), decoded.to_arrow())
        self.failed: Array = np.from_dlpack(differs.cast("uint8")).astype(bool)
        self._differences = np.full((2, len(texts)), -1, np.int64)
        if self.failed.any():
            _find_differences(
                texts.data, texts.offsets, decoded.data, decoded.offsets, *self._differences
            )
        self.whitespace_only: Array = self.failed & (self._differences[0] < 0)

    def excerpts(self, document: int) -> tuple[str, str, str]:
        """Return the text before the first change, and what follows in the original and decoded."""
        text, decoded = (
            side.data[side.offsets[document] : side.offsets[document + 1]] for side in self._sides
        )
        in_text, in_decoded = self._differences[:, document].tolist()
        if self.whitespace_only[document]:
            shared = min(len(text), len(decoded))
            in_text = in_decoded = int(np.append(text[:shared] != decoded[:shared], True).argmax())
        while in_text < len(text) and text[in_text] & 0xC0 == 0x80:  # back to the character's start
            in_text, in_decoded = in_text - 1, max(in_decoded - 1, 0)
        return (
            _whole_characters(text[max(in_text - _CONTEXT_BYTES, 0) : in_text]),
            _whole_characters(text[in_text : in_text + _CONTEXT_BYTES]),
            _whole_characters(decoded[in_decoded : in_decoded + _CONTEXT_BYTES]),
        )


def _whole_characters(data: U8) -> str:
    return data.tobytes().decode(errors="ignore")


@inline
def _skip_whitespace(data: U8, position: int, end: int) -> int:
    while position < end and (get(data, position) == 32 or 9 <= get(data, position) <= 13):
        position += 1
    return position


@kernel
def _find_differences(
    texts: U8,
    offsets: I64,
    decoded: U8,
    decoded_offsets: I64,
    text_positions: I64,
    decoded_positions: I64,
) -> None:
    """Write where each document and its decoding first differ, as a position in each of them.

    ASCII whitespace is skipped. Nothing is written for a document that has no other difference.
    """
    for document in range(len(offsets) - 1):
        start, end = get(offsets, document), get(offsets, document + 1)
        other_start, other_end = get(decoded_offsets, document), get(decoded_offsets, document + 1)
        in_text = _skip_whitespace(texts, start, end)
        in_decoded = _skip_whitespace(decoded, other_start, other_end)
        while (
            in_text < end
            and in_decoded < other_end
            and get(texts, in_text) == get(decoded, in_decoded)
        ):
            in_text = _skip_whitespace(texts, in_text + 1, end)
            in_decoded = _skip_whitespace(decoded, in_decoded + 1, other_end)
        if in_text < end or in_decoded < other_end:
            put(text_positions, document, in_text - start)
            put(decoded_positions, document, in_decoded - other_start)
