"""Read words as characters, for the models whose base symbols they are.

A *code* is `2 * code point + marked`, where the mark is that of a word's first character in
WordPiece, or of its last in classic BPE. END is a word's end as a symbol of its own. The codes of
all words lie in one array, with a BREAK around each, and in place of whitespace that the model
drops.
"""

from bpe_spark.arrays import I32, I64, U8
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.pretokenize.characters import WHITESPACE

END = 2 * 0x110000
BREAK = END + 1
CODES = BREAK + 1
KEEP_SPACES, NO_MARK, MARK_START, MARK_END, ADD_END = range(5)


@inline
def _read_code_point(data: U8, position: int) -> tuple[int, int]:
    lead = get(data, position)
    if lead < 0x80:
        return lead, position + 1
    length = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    code_point = lead & 0x7F >> length
    for index in range(1, length):
        code_point = code_point << 6 | get(data, position + index) & 0x3F
    return code_point, position + length


@inline
def _close_word(marking: int, codes: I32, cell: int) -> int:
    """End the word that is being written, if any, and return the next free cell."""
    if get(codes, cell - 1) == BREAK:
        return cell
    if marking == MARK_END:
        put(codes, cell - 1, get(codes, cell - 1) + 1)
    elif marking == ADD_END:
        put(codes, cell, END)
        cell += 1
    put(codes, cell, BREAK)
    return cell + 1


@kernel
def write_codes(
    classes: U8, marking: int, data: U8, offsets: I64, order: I64, codes: I32, ends: I64
) -> int:
    """Write the codes of words in valid UTF-8, and return how many cells were used.

    `ends[i]` is set to the BREAK after word `order[i]`.
    """
    put(codes, 0, BREAK)
    cell = 1
    for row in range(len(order)):
        position, end = get(offsets, get(order, row)), get(offsets, get(order, row) + 1)
        while position < end:
            code_point, position = _read_code_point(data, position)
            if marking != KEEP_SPACES and get(classes, code_point) & WHITESPACE:
                cell = _close_word(marking, codes, cell)
            else:
                starts_word = marking == MARK_START and get(codes, cell - 1) == BREAK
                put(codes, cell, 2 * code_point + starts_word)
                cell += 1
        cell = _close_word(marking, codes, cell)
        put(ends, row, cell - 1)
    return cell


@kernel
def add_weights(codes: I32, ends: I64, weights: I64, totals: I64) -> None:
    """Add each word's weight to the total of every code in it."""
    start = 0
    for row in range(len(ends)):
        for cell in range(start, get(ends, row)):
            code = get(codes, cell)
            put(totals, code, get(totals, code) + get(weights, row) * (code != BREAK))
        start = get(ends, row)
