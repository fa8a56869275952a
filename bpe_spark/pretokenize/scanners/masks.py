"""Find where pieces start in ASCII text, 64 bytes at a time, without a branch per piece.

A block starts where a piece starts, so nothing carries over from the block before. Each class of
characters is a 64-bit mask with bit i for byte i: `mask << 1` marks what follows that class, and
`shift_right(mask, 1)` what comes before it. Each `*_starts` returns the mask of bytes that start a
piece, of which only the bits in `trusted_bits` are right.
"""

from typing import NamedTuple

from bpe_spark.arrays import U8, Array
from bpe_spark.kernels.intrinsics import (
    clear_lowest_bit,
    count_bits,
    leading_zeros,
    low_bits,
    put,
    range_mask,
    shift_right,
    trailing_zeros,
    wrapping_add,
)
from bpe_spark.kernels.jit import inline
from bpe_spark.pretokenize.scanners.scalar import (
    APOSTROPHE,
    CARRIAGE_RETURN,
    LINE_FEED,
    SLASH,
    SPACE,
)


class Block(NamedTuple):
    """A mask for each class of characters, over 64 bytes."""

    upper: int
    lower: int
    digit: int
    whitespace: int
    symbol: int
    space: int
    newline: int
    slash: int
    apostrophe: int
    non_ascii: int


@inline
def _equal_mask(data: U8, start: int, byte: int) -> int:
    return range_mask(data, start, byte, byte)


@inline
def read_block(data: U8, start: int) -> Block:
    upper = range_mask(data, start, 0x41, 0x5A)
    lower = range_mask(data, start, 0x61, 0x7A)
    digit = range_mask(data, start, 0x30, 0x39)
    space = _equal_mask(data, start, SPACE)
    whitespace = space | range_mask(data, start, 0x09, 0x0D)
    return Block(
        upper,
        lower,
        digit,
        whitespace,
        ~(upper | lower | digit | whitespace),
        space,
        _equal_mask(data, start, LINE_FEED) | _equal_mask(data, start, CARRIAGE_RETURN),
        _equal_mask(data, start, SLASH),
        _equal_mask(data, start, APOSTROPHE),
        range_mask(data, start, 0x80, 0xFF),
    )


@inline
def trusted_bits(block: Block, length: int) -> int:
    """Return a mask of the positions, from 1 up, at which the block's starts are right.

    The masks know nothing of non-ASCII text, of contractions or of what follows the block. Trailing
    whitespace is left out too, since how it splits depends on what ends it.
    """
    letter_or_unseen = block.upper | block.lower | block.non_ascii
    unknown = block.non_ascii | block.apostrophe & ~shift_right(~letter_or_unseen, 1)
    solid = ~block.whitespace & low_bits(min(trailing_zeros(unknown), length))
    return low_bits(64 - leading_zeros(solid)) & ~1


@inline
def write_positions(bits: int, base: int, positions: Array, index: int) -> int:
    """Write `base + i` for each set bit i, from `positions[index]` on. Return where they end.

    It writes eight at a time, past the last if need be, since a loop of varying length mispredicts.
    """
    end = index + count_bits(bits)
    while True:
        for lane in range(8):
            put(positions, index + lane, base + trailing_zeros(bits))
            bits = clear_lowest_bit(bits)
        index += 8
        if index >= end:
            return end


@inline
def _first_of_runs(mask: int) -> int:
    return mask & ~(mask << 1)


@inline
def _last_of_runs(mask: int) -> int:
    return mask & ~shift_right(mask, 1)


@inline
def _extend_forward(seeds: int, through: int) -> int:
    """Extend each seed to the end of its run in `through`, by an addition's carry."""
    return (wrapping_add(through, seeds) ^ through) & through | seeds


@inline
def _extend_backward(seeds: int, through: int) -> int:
    """Extend each seed back to the start of its run in `through`."""
    for step in range(6):
        seeds |= shift_right(seeds, 1 << step) & through
        through &= shift_right(through, 1 << step)
    return seeds


@inline
def _digit_triples(digit: int) -> int:
    """Mark every third digit of each run of digits, from its first."""
    starts = latest = _first_of_runs(digit)
    third_or_later = digit & digit << 1 & digit << 2
    for _ in range(3):  # most numbers need no more, and so no branch
        latest = latest << 3 & third_or_later
        starts |= latest
    while latest:
        latest = latest << 3 & third_or_later
        starts |= latest
    return starts


@inline
def gpt2_starts(block: Block) -> int:
    runs = (
        _first_of_runs(block.upper | block.lower)
        | _first_of_runs(block.digit)
        | _first_of_runs(block.symbol)
    )
    whitespace = _first_of_runs(block.whitespace) | _last_of_runs(block.whitespace)
    return runs & ~(block.space << 1) | whitespace


@inline
def _prefixed_word_starts(block: Block, trailing: int) -> int:
    """Return the starts that cl100k and o200k share.

    A run of symbols that a newline follows takes along the run of `trailing` from there on.
    """
    taken = _extend_forward(block.symbol << 1 & block.newline, trailing)
    symbols = _first_of_runs(block.symbol & ~taken) & ~(block.space << 1)
    blank = block.whitespace & ~block.newline
    last_blank = _last_of_runs(block.whitespace) & blank
    indent = _first_of_runs(_extend_backward(last_blank, blank))
    words = _first_of_runs(block.upper | block.lower) & ~((symbols | blank) << 1)
    whitespace = _first_of_runs(block.whitespace & ~taken) | indent | last_blank
    return words | symbols | whitespace | _digit_triples(block.digit)


@inline
def cl100k_starts(block: Block) -> int:
    return _prefixed_word_starts(block, block.newline)


@inline
def o200k_starts(block: Block) -> int:
    case_changes = block.upper & block.lower << 1
    return _prefixed_word_starts(block, block.newline | block.slash) | case_changes
