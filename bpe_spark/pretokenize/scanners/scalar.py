"""Find the end of one piece under GPT-2's pattern or one of its successors, in any text.

Each `*_piece_end` takes valid UTF-8 in `data[start:end]`, not empty, and returns where the regex's
match at `start` ends. The regexes in `patterns.py` are the reference.
"""

from bpe_spark.arrays import U8
from bpe_spark.kernels.intrinsics import get
from bpe_spark.kernels.jit import inline, subroutine
from bpe_spark.pretokenize.characters import (
    BLANK,
    CASELESS,
    LETTER,
    LOWER,
    MARK,
    NEWLINE,
    NUMBER,
    OTHER,
    SYMBOL,
    UPPER,
    WHITESPACE,
    read_character,
    skip_run,
)

SPACE, APOSTROPHE, SLASH, LINE_FEED, CARRIAGE_RETURN = b" '/\n\r"
_D, _E, _L, _M, _R, _S, _T, _V = b"delmrstv"
_EITHER_CASE = CASELESS | MARK
_KEEP_CASE, _IGNORE_CASE = 0, 0x20  # or-ed into a letter


@subroutine
def _contraction_end(data: U8, start: int, end: int, fold: int) -> int:
    """Return the end of the 's, 't, 're, 've, 'm, 'll or 'd at `start`, or else `start`."""
    first = get(data, start + 1) if start + 1 < end else 0
    second = get(data, start + 2) if start + 2 < end else 0
    if fold and first == 0xC5 and second == 0xBF:  # the long s, ſ, folds to s
        return start + 3
    first, second = first | fold, second | fold
    if first == _S or first == _T or first == _M or first == _D:
        return start + 2
    if (first == _L and second == _L) or ((first == _R or first == _V) and second == _E):
        return start + 3
    return start


@subroutine
def whitespace_end(classes: U8, data: U8, start: int, end: int, breaks: int) -> int:
    """Return where a piece of whitespace ends.

    That is after the run's last character of the class `breaks`. If it has none, the piece leaves
    the run's last character to lead the next piece.
    """
    last = position = after_break = start
    while True:
        kind, after = read_character(classes, data, position, end)
        if not kind & WHITESPACE:
            break
        if kind & breaks:
            after_break = after
        last, position = position, after
    if after_break > start:
        return after_break
    return last if position < end and last > start else position


@inline
def number_end(classes: U8, data: U8, position: int, end: int, digits: int) -> int:
    """Return the end of a number of up to `digits` digits, whose first ends at `position`."""
    for _ in range(digits - 1):
        kind, after = read_character(classes, data, position, end)
        if kind == NUMBER:
            position = after
    return position


@subroutine
def _non_word_end(
    classes: U8, data: U8, start: int, end: int, digits: int, also_trailing: int
) -> int:
    """Return the end of a number, of symbols or of whitespace, under cl100k and o200k."""
    kind, position = read_character(classes, data, start, end)
    if kind == NUMBER:
        return number_end(classes, data, position, end, digits)
    symbols = start + 1 if get(data, start) == SPACE else start
    position = skip_run(classes, data, symbols, end, SYMBOL)
    if position == symbols:
        return whitespace_end(classes, data, start, end, NEWLINE)
    while position < end:
        byte = get(data, position)
        if byte != LINE_FEED and byte != CARRIAGE_RETURN and byte != also_trailing:
            break
        position += 1
    return position


@inline
def gpt2_piece_end(classes: U8, data: U8, start: int, end: int) -> int:
    first = get(data, start)
    if first == APOSTROPHE:
        after = _contraction_end(data, start, end, _KEEP_CASE)
        if after > start:
            return after
    kind, after = read_character(classes, data, start + 1 if first == SPACE else start, end)
    if not kind & (LETTER | NUMBER | SYMBOL):
        return whitespace_end(classes, data, start, end, 0)
    wanted = LETTER if kind & LETTER else SYMBOL if kind & SYMBOL else NUMBER
    return skip_run(classes, data, after, end, wanted)


@inline
def cl100k_piece_end(classes: U8, data: U8, start: int, end: int, digits: int) -> int:
    if get(data, start) == APOSTROPHE:
        after = _contraction_end(data, start, end, _IGNORE_CASE)
        if after > start:
            return after
    kind, after = read_character(classes, data, start, end)
    if kind & (BLANK | SYMBOL):
        kind, after = read_character(classes, data, after, end)
    if kind & LETTER:
        return skip_run(classes, data, after, end, LETTER)
    return _non_word_end(classes, data, start, end, digits, LINE_FEED)


@inline
def _cased_word_end(classes: U8, data: U8, start: int, end: int) -> tuple[int, bool]:
    """Return where `UPPER* LOWER+` ends and True or, failing that, `UPPER*` and False."""
    position = after_either_case = start
    while True:
        kind, after = read_character(classes, data, position, end)
        if not kind & (UPPER | _EITHER_CASE):
            break
        if kind & _EITHER_CASE:
            after_either_case = after
        position = after
    if kind == LOWER:
        return skip_run(classes, data, after, end, LOWER | _EITHER_CASE), True
    if after_either_case > start:  # the regex backs up to a character that can serve as LOWER
        return after_either_case, True
    return position, False


@inline
def o200k_piece_end(
    classes: U8, data: U8, start: int, end: int, digits: int, contracts: bool
) -> int:
    kind, after = read_character(classes, data, start, end)
    word_start = after if kind & (BLANK | OTHER | MARK) else start
    word_end, has_lower = _cased_word_end(classes, data, word_start, end)
    if kind == MARK and not has_lower:  # no prefix after all: the mark is the whole word
        word_end = after
    elif word_end == word_start:
        return _non_word_end(classes, data, start, end, digits, SLASH)
    if contracts and word_end < end and get(data, word_end) == APOSTROPHE:
        return _contraction_end(data, word_end, end, _IGNORE_CASE)
    return word_end
