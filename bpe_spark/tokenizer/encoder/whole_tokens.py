"""Find a token straight from its bytes, with no merging: a whole word, or a whole character.

`WholeWords` serves `ignore_merges`, and finds the symbols of an alphabet. `WholeCharacters` saves
the first merges of text that is not ASCII.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I32, I64, U8, Texts
from bpe_spark.kernels.intrinsics import choose, get, prefetch, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.pretokenize.word_keys import key_hash, key_length, same_bytes, word_key
from bpe_spark.tokenizer.encoder.merge_ranks import NO_RANK, NO_TOKEN
from bpe_spark.tokenizer.models.kinds import ID_BITS
from bpe_spark.tokenizer.models.subword import Model

ABSENT = -1
_ID_MASK = (1 << ID_BITS) - 1
_TAG_MASK = (1 << 31) - 1 - _ID_MASK

FIRST_LEAD = 0xC0
_FIRST_TAIL, _LEAD_OF_THREE, _LEAD_OF_FOUR = 0x80, 0xE0, 0xF0
_OF_TWO_BYTES = 1 << 16  # where those start in `made`, so that no overlong form finds another's


class WholeWords(NamedTuple):
    """An open-addressed table from a token's bytes to its ID. With no tokens it has no entries.

    Above its ID, an entry has a tag of the hash, so an absent word seldom reads a token's bytes.
    """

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
    """Return the index in `words.ids` of this word's entry, or of the empty one where it goes."""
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
    """Return the ID of the word at `data[start]`, whose key is known, or ABSENT."""
    if not len(words.ids):
        return ABSENT
    tagged = get(words.ids, _find_entry(words, low, high, data, start))
    return ABSENT if tagged == ABSENT else tagged & _ID_MASK


@inline
def whole_word(words: WholeWords, data: U8, start: int, length: int) -> int:
    """Return the ID of the `length` bytes at `data[start]`, or ABSENT."""
    low, high = word_key(data, start, length)
    return word_of_key(words, low, high, data, start)


@inline
def prefetch_word(words: WholeWords, low: int, high: int) -> None:
    """Start fetching the entry of this key."""
    if len(words.ids):
        prefetch(words.ids, key_hash(low, high) & len(words.ids) - 1)


@kernel
def _fill(words: WholeWords) -> None:
    for id_ in range(len(words.offsets) - 1):
        start, end = get(words.offsets, id_), get(words.offsets, id_ + 1)
        low, high = word_key(words.data, start, end - start)
        put(words.ids, _find_entry(words, low, high, words.data, start), _tag(low, high) | id_)


class WholeCharacters(NamedTuple):
    """The tables that say where merging may start from a character's token, and not its bytes.

    Say that a character's bytes, taken alone, become one token by merges of rank R and less. Until
    they have, such a merge is always at hand, so none above R can fire anywhere in the word. The
    character can therefore be made first if all merges that might reach across its ends are above
    R: those that take the token itself, and those that take only some of its bytes. The bytes on
    either side of an end bound the ranks of the latter.
    """

    made: I64  # by character of two or three bytes: R above its token; NO_RANK if it has none
    crossings: I32  # by two bytes: the lowest rank that joins them and takes part of a character


def build_whole_characters(model: Model) -> WholeCharacters:
    tokens, pairs = Texts.of(model.tokens), model.pairs
    lengths, ranks = np.diff(tokens.offsets), np.arange(len(pairs), dtype=np.int32)
    firsts = tokens.data[tokens.offsets[:-1]].astype(np.int64)
    lasts = tokens.data[tokens.offsets[1:] - 1].astype(np.int64)
    may_end_character = (lengths <= 2) & (firsts & FIRST_LEAD == _FIRST_TAIL)
    may_start_character = (firsts >= FIRST_LEAD) & (lengths <= 1 + (firsts >= _LEAD_OF_THREE))
    crossing = np.flatnonzero(may_end_character[pairs[:, 0]] | may_start_character[pairs[:, 1]])
    crossings = np.full(1 << 16, NO_RANK, np.int32)
    byte_pairs = lasts[pairs[crossing, 0]] << 8 | firsts[pairs[crossing, 1]]
    np.minimum.at(crossings, byte_pairs, ranks[crossing])

    first_uses = np.full(len(tokens), NO_RANK, np.int32)
    np.minimum.at(first_uses, pairs.ravel(), ranks.repeat(2))
    small = np.flatnonzero((lengths[pairs].sum(1) <= 3) & (firsts[pairs[:, 0]] >= _FIRST_TAIL))
    small_ranks = {
        (model.tokens[left], model.tokens[right]): rank
        for rank, (left, right) in zip(small.tolist(), pairs[small].tolist(), strict=True)
    }
    made = np.full(_OF_TWO_BYTES + 0x800, NO_RANK << ID_BITS | NO_TOKEN)
    is_character = (firsts >= FIRST_LEAD) & (lengths == 2 + (firsts >= _LEAD_OF_THREE))
    for id_ in np.flatnonzero(is_character).tolist():
        token = model.tokens[id_]
        text, rank = token.decode(errors="ignore"), _highest_rank(token, small_ranks)
        if text.encode() == token and rank < first_uses[id_]:
            made[ord(text) + (_OF_TWO_BYTES if len(token) == 2 else 0)] = rank << ID_BITS | id_
    return WholeCharacters(made, crossings)


def _highest_rank(character: bytes, ranks: dict[tuple[bytes, bytes], int]) -> int:
    """Return the highest rank that joins a character's bytes, or NO_RANK if they stay apart."""
    lead, middle, last = character[:1], character[1:2], character[2:]
    front, back = ranks.get((lead, middle), NO_RANK), ranks.get((middle, last), NO_RANK)
    if not last:
        return front
    second = (lead + middle, last) if front < back else (lead, middle + last)
    return max(min(front, back), ranks.get(second, NO_RANK))


@inline
def whole_character(
    table: WholeCharacters, data: U8, start: int, position: int, end: int
) -> tuple[int, int]:
    """Return the token of the character at `position`, or NO_TOKEN, and where the character ends.

    `position` is at a lead byte of the word `data[start:end]`.
    """
    lead, second, third = get(data, position), get(data, position + 1), get(data, position + 2)
    has_three = lead >= _LEAD_OF_THREE
    after, code = position + 2 + has_three, (lead & 0x1F) << 6 | second & 0x3F
    tails = second ^ _FIRST_TAIL | choose(has_three, third ^ _FIRST_TAIL, 0)
    if lead >= _LEAD_OF_FOUR or tails & FIRST_LEAD or after > end:
        return NO_TOKEN, after
    made = get(table.made, choose(has_three, code << 6 | third & 0x3F, _OF_TWO_BYTES + code))
    lowest = NO_RANK
    if position > start:
        lowest = get(table.crossings, get(data, position - 1) << 8 | lead)
    if after < end:
        lowest = min(lowest, get(table.crossings, get(data, after - 1) << 8 | get(data, after)))
    return choose(made >> ID_BITS < lowest, made & NO_TOKEN, NO_TOKEN), after
