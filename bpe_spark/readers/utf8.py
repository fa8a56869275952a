"""Check UTF-8, 64 bytes at a time.

Each kind of byte in a window is a mask with one bit a byte. The text is valid if continuation
bytes stand exactly where lead bytes call for them, and no lead begins an overlong form, a
surrogate, or a number above U+10FFFF. The reference is `bytes.decode`.
"""

from collections.abc import Iterator

from bpe_spark.arrays import I64, U8, Texts
from bpe_spark.kernels.intrinsics import get, low_bits, range_mask, shift_right
from bpe_spark.kernels.jit import inline, kernel, subroutine


def invalid_texts(texts: Texts) -> Iterator[tuple[int, UnicodeDecodeError]]:
    """Yield the index of each text that is not UTF-8, with the error that decoding it raises."""
    index = -1
    while (index := next_invalid_text(texts.data, texts.offsets, index + 1)) >= 0:
        try:
            texts.data[texts.offsets[index] : texts.offsets[index + 1]].tobytes().decode()
        except UnicodeDecodeError as error:
            yield index, error


@inline
def _out_of_range(data: U8, at: int) -> int:
    """Return a mask of the lead bytes that the byte after them rules out."""
    below_a0, below_90 = range_mask(data, at + 1, 0, 0x9F), range_mask(data, at + 1, 0, 0x8F)
    return (
        (range_mask(data, at, 0xE0, 0xE0) & below_a0)
        | (range_mask(data, at, 0xED, 0xED) & ~below_a0)
        | (range_mask(data, at, 0xF0, 0xF0) & below_90)
        | (range_mask(data, at, 0xF4, 0xF4) & ~below_90)
    )


@subroutine
def is_utf8(data: U8, start: int, end: int) -> bool:
    owed = 0  # continuation bytes that the window before calls for
    for at in range(start, end, 64):
        inside = low_bits(end - at)
        high = range_mask(data, at, 0x80, 0xFF) & inside
        if high | owed:
            following = range_mask(data, at, 0x80, 0xBF) & inside
            two = range_mask(data, at, 0xC2, 0xF4) & inside
            three = range_mask(data, at, 0xE0, 0xF4) & inside
            four = range_mask(data, at, 0xF0, 0xF4) & inside
            if following != owed | two << 1 | three << 2 | four << 3 or high != following | two:
                return False
            if three and _out_of_range(data, at) & inside:
                return False
            owed = shift_right(two, 63) | shift_right(three, 62) | shift_right(four, 61)
    return owed == 0


@kernel
def next_invalid_text(data: U8, offsets: I64, first: int) -> int:
    """Return the index of the first text from `first` on that is not UTF-8, or -1."""
    for text in range(first, len(offsets) - 1):
        if not is_utf8(data, get(offsets, text), get(offsets, text + 1)):
            return text
    return -1
