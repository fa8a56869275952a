"""Apply DeepSeek's three splits (digits, then CJK, then the rest) in one pass.

`blockwise.py` calls these steps. The regexes in `patterns.py` are the reference.
"""

import functools
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import U8, Array
from bpe_spark.kernels.intrinsics import get, range_mask, shift_right, trailing_zeros
from bpe_spark.kernels.jit import inline, subroutine
from bpe_spark.pretokenize.characters import (
    BLANK,
    NEWLINE,
    NUMBER,
    OTHER,
    WHITESPACE,
    class_table,
    read_character,
    skip_run,
)
from bpe_spark.pretokenize.scanners import masks
from bpe_spark.pretokenize.scanners.scalar import SPACE, number_end, whitespace_end
from bpe_spark.pretokenize.unicode import mask_of, named_set, set_of

# These reuse the bits of the letters' classes. No alternative matches what is left in OTHER.
_WORD, _SIGN = 1, 2
_CJK_SHIFT = 8  # a run of CJK is cut by the same rules, so its classes are the same, shifted
_CJK = 0xFF << _CJK_SHIFT


class DeepSeek(NamedTuple):
    classes: Array


@functools.cache
def deepseek() -> DeepSeek:
    classes = class_table().astype(np.uint16)
    classes[mask_of(named_set("L") | named_set("M"))] = _WORD
    classes[mask_of(named_set("P") | named_set("S"))] = _SIGN
    classes[mask_of(set_of([(0x3040, 0x30FF), (0x4E00, 0x9FA5)]))] <<= _CJK_SHIFT
    return DeepSeek(classes)


@inline
def block_starts(rules: DeepSeek, data: U8, start: int, end: int) -> int:
    """Return the mask of the bytes that start a piece, up to the first control character.

    It is cl100k's mask, except that the blanks before a digit stay together.
    """
    block = masks.read_block(data, start)
    controls = ~(range_mask(data, start, 0x20, 0x7E) | block.whitespace)
    blank = block.whitespace & ~block.newline
    starts = masks.cl100k_starts(block) & ~(blank & blank << 1 & shift_right(block.digit, 1))
    return starts & masks.trusted_bits(block, min(end - start, trailing_zeros(controls)))


@inline
def _ascii_letters_end(data: U8, position: int, end: int) -> int:
    while position < end and 0x61 <= get(data, position) | 0x20 <= 0x7A:
        position += 1
    return position


@subroutine
def _gap_end(classes: Array, data: U8, start: int, end: int, shift: int) -> int:
    """Return where a run of unmatched characters ends. A following word takes the last one."""
    last = position = start
    while True:
        kind, after = read_character(classes, data, position, end)
        if kind != OTHER << shift:
            return last if kind == _WORD << shift else position
        last, position = position, after


@inline
def piece_end(rules: DeepSeek, data: U8, start: int, end: int) -> int:
    """Return where the piece at `start` ends."""
    classes = rules.classes
    kind, second = read_character(classes, data, start, end)
    following, third = read_character(classes, data, second, end)
    shift = _CJK_SHIFT if kind & _CJK else 0
    kind, following = kind >> shift, following >> shift
    if kind == _WORD or (kind & (BLANK | OTHER) and following == _WORD):
        return skip_run(classes, data, second, end, _WORD << shift)
    if kind == NUMBER:
        return number_end(classes, data, second, end, 3)
    if kind == _SIGN and third == start + 2 and following == _WORD:
        return _ascii_letters_end(data, second, end)
    if kind == _SIGN or (get(data, start) == SPACE and following == _SIGN):
        after = skip_run(classes, data, second, end, _SIGN << shift)
        return skip_run(classes, data, after, end, NEWLINE << shift)
    if kind == OTHER:
        return _gap_end(classes, data, start, end, shift)
    after = skip_run(classes, data, second, end, WHITESPACE)
    is_last = read_character(classes, data, after, end)[0] & (NUMBER | _CJK)
    return whitespace_end(classes, data, start, after if is_last else end, NEWLINE)
