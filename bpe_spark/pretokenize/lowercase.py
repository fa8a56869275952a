"""Lowercase UTF-8 texts, each character on its own. `normalize_string` is the reference."""

import functools

from bpe_spark.arrays import I64, U8, Texts
from bpe_spark.kernels.intrinsics import get, load64, put, store64, trailing_zeros, wrapping_add
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.pretokenize.characters import read_character, write_character
from bpe_spark.pretokenize.rewriting import (
    SEVERAL,
    Output,
    Replacements,
    has_room,
    replacements_of,
    rewrite,
)
from bpe_spark.pretokenize.unicode import lowercase_mapping

_EACH_BYTE = 0x0101010101010101
_TO_A, _PAST_Z = ((0x80 - ord(letter)) * _EACH_BYTE for letter in "A[")
_LONGEST_WRITE = 8


def lowercase(texts: Texts) -> Texts:
    return rewrite(texts, functools.partial(_lowercase, _replacements()))


@functools.cache
def _replacements() -> Replacements:
    return replacements_of(lowercase_mapping())


@inline
def _lower_ascii(data: U8, position: int, target: U8, size: int) -> int:
    """Write eight bytes, and return how many of the first are ASCII and so are right."""
    word = load64(data, position)
    low = word & 0x7F * _EACH_BYTE
    # The top bit of each byte tells whether it has reached the letter.
    from_a, past_z = wrapping_add(low, _TO_A), wrapping_add(low, _PAST_Z)
    store64(target, size, word | (from_a & ~past_z) >> 2 & 0x20 * _EACH_BYTE)
    return trailing_zeros(word >> 7 & _EACH_BYTE) >> 3


@inline
def _write_replacement(lower: Replacements, code: int, target: U8, size: int) -> int:
    if code < SEVERAL:
        return write_character(target, size, code)
    index = code - SEVERAL
    while get(lower.sequences, index):
        size = write_character(target, size, get(lower.sequences, index))
        index += 1
    return size


@kernel
def _lowercase(lower: Replacements, data: U8, offsets: I64, output: Output) -> bool:
    size = 0
    for text in range(len(offsets) - 1):
        position, end = get(offsets, text), get(offsets, text + 1)
        while position < end:
            if not has_room(output.data, size + _LONGEST_WRITE):
                return False
            if get(data, position) < 0x80:
                done = _lower_ascii(data, position, output.data, size)
                if done == 8 and position + 8 <= end:  # predictable, so the next load need not wait
                    position, size = position + 8, size + 8
                    continue
                done = min(done, end - position)
                position, size = position + done, size + done
            else:
                code, position = read_character(lower.table, data, position, end)
                size = _write_replacement(lower, code, output.data, size)
        put(output.offsets, text + 1, size)
    return True
