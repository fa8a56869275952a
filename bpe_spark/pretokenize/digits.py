r"""Set digits apart before the pattern runs, so that no piece mixes them with other characters.

The bytes stay where they are, and only the offsets get finer. The text "a1234" has these parts:

    single    a 1 2 3 4    the matches of \p{N}|\P{N}+
    triples   a 123 4      the matches of \p{N}{1,3}|\P{N}+
    runs      a 1234       the matches of \p{N}+|\P{N}+
"""

import functools
import sys

import numpy as np

from bpe_spark.arrays import I64, U8, Texts
from bpe_spark.kernels.intrinsics import get, put, range_mask, trailing_zeros
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.pretokenize.characters import NUMBER, class_table, read_character
from bpe_spark.pretokenize.patterns import NEWER_DIGITS

_LONGEST_PART = {"single": 1, "triples": 3, "runs": sys.maxsize}


@functools.cache
def _newer_classes() -> U8:
    """Return the class table with the digits that Unicode 17 adds."""
    classes = class_table().copy()
    classes[list(map(ord, NEWER_DIGITS))] = NUMBER
    return classes


def split_digits(texts: Texts, digits: str) -> tuple[Texts, I64]:
    """Return the parts, and the index of each text's first part (and one past the last)."""
    ends = np.zeros(texts.nbytes + 1, np.int64)  # what is never written takes no memory
    first_parts = np.zeros(len(texts) + 1, np.int64)
    classes = class_table() if digits == "triples" else _newer_classes()
    _split(classes, texts.data, texts.offsets, _LONGEST_PART[digits], ends, first_parts)
    return Texts(texts.data, ends[: first_parts[-1] + 1]), first_parts


@inline
def _next_digit(classes: U8, data: U8, position: int, end: int) -> int:
    while position < end:
        if get(data, position) < 0x80:
            possible_digits = range_mask(data, position, 0x30, 0x39) | range_mask(
                data, position, 0x80, 0xFF
            )
            position += trailing_zeros(possible_digits)
        kind, after = read_character(classes, data, position, end)
        if kind == NUMBER:
            return position
        position = after
    return end


@inline
def _skip_digits(classes: U8, data: U8, position: int, end: int, most: int) -> int:
    for _ in range(most):
        kind, after = read_character(classes, data, position, end)
        if kind != NUMBER:
            break
        position = after
    return position


@kernel
def _split(classes: U8, data: U8, offsets: I64, longest: int, ends: I64, first_parts: I64) -> None:
    count = 0
    for text in range(len(offsets) - 1):
        position, end = get(offsets, text), get(offsets, text + 1)
        while position < end:
            kind, position = read_character(classes, data, position, end)
            if kind != NUMBER:
                position = _next_digit(classes, data, position, end)
            else:
                position = _skip_digits(classes, data, position, end, longest - 1)
            count += 1
            put(ends, count, position)
        put(first_parts, text + 1, count)
