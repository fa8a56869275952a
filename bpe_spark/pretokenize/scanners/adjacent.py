"""Cut texts by the patterns under which two adjacent characters decide whether a piece ends.

A pattern is a table with an entry for each code point. Its low byte has the one bit of the
character's group, and its high byte those of the groups that may follow it inside a piece. The
regexes in `patterns.py` are the reference.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from bpe_spark.arrays import I64, U8, Array, Texts
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import kernel
from bpe_spark.pretokenize.characters import (
    LETTER,
    MARK,
    NUMBER,
    WHITESPACE,
    class_table,
    read_character,
)
from bpe_spark.pretokenize.scanners.blockwise import CHUNK_PIECES
from bpe_spark.pretokenize.unicode import code_points

_WORD, _GAP, _DIGIT, _SYMBOL, _SPACE = (1 << bit for bit in range(5))
_ANY = 0xFF


def scan_whole(texts: Texts) -> Iterator[I64]:
    """Yield each text that is not empty as one piece."""
    ends = np.unique(texts.offsets)
    for first in range(0, len(ends) - 1, CHUNK_PIECES):
        yield ends[first : first + CHUNK_PIECES + 1]


def _scan(table: Callable[[], Array], texts: Texts) -> Iterator[I64]:
    bounds = np.zeros(min(CHUNK_PIECES, texts.nbytes) + 1, np.int64)
    count = text = 0
    while bounds[count] < texts.nbytes:
        bounds[0] = bounds[count]
        count, text = _scan_chunk(table(), texts.data, texts.offsets, text, bounds)
        yield bounds[: count + 1]


def _entry(group: int, followers: int) -> int:
    return followers << 8 | group


@functools.cache
def _whitespace_table() -> Array:
    table = np.full(len(class_table()), _entry(_WORD, _WORD), np.uint16)
    table[class_table() & WHITESPACE > 0] = _entry(_GAP, _GAP)
    return table


@functools.cache
def _bert_table() -> Array:
    table = _whitespace_table().copy()
    table[code_points("punctuation")] = _entry(_SYMBOL, 0)
    return table


@functools.cache
def _sentencepiece_table() -> Array:
    classes, table = class_table(), _whitespace_table().copy()
    table[classes & (LETTER | MARK | WHITESPACE) == 0] = _entry(_SYMBOL, _SYMBOL)
    table[classes == NUMBER] = _entry(_DIGIT, _DIGIT)
    table[ord(" ")] = _entry(_SPACE, _ANY ^ _GAP)
    return table


scan_whitespace = functools.partial(_scan, _whitespace_table)
scan_bert = functools.partial(_scan, _bert_table)
scan_sentencepiece = functools.partial(_scan, _sentencepiece_table)


@kernel
def _scan_chunk(table: Array, data: U8, offsets: I64, text: int, bounds: I64) -> tuple[int, int]:
    """Fill `bounds` on from `bounds[0]`. Return the number of pieces and the text reached."""
    count, position = 0, get(bounds, 0)
    while count + 1 < len(bounds) and text + 1 < len(offsets):
        end = get(offsets, text + 1)
        if position == end:
            text += 1
            continue
        before, after = read_character(table, data, position, end)
        while position < end and count + 1 < len(bounds):
            position = after
            entry, after = read_character(table, data, position, end)
            put(bounds, count + 1, position)  # kept or overwritten: a branch would mispredict
            count += before >> 8 & entry == 0
            before = entry
    return count, text
