"""Lowercase UTF-8 texts, or bring them to NFC or NFKC, in compiled code.

`normalizers.normalize_string` is the reference. Each kernel reads `data` and `offsets` and fills an
`Output`. It returns False if that is too small, and `_rewrite` calls it again with a larger one.

The normal forms follow Unicode's annex 15. Text that passes the quick check is copied. Around a
character that fails it, a sequence is decomposed into the scratch array, sorted and composed again.
A sequence runs from one stable character to the next. A character is stable if it stays as it is
and never joins what came before.

A scratch item holds, from the top bits down, a combining class, its index before sorting and a code
point. So sorting the items is a stable sort by class.
"""

import functools
import sys
import unicodedata
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from bpe_spark.arrays import I32, I64, PADDING, U8, Texts
from bpe_spark.kernels.intrinsics import (
    copy32,
    get,
    load64,
    put,
    range_mask,
    store64,
    trailing_zeros,
    wrapping_add,
)
from bpe_spark.kernels.jit import inline, kernel, subroutine
from bpe_spark.pretokenize.characters import read_character, write_character
from bpe_spark.pretokenize.unicode import code_points, lowercase_mapping
from bpe_spark.pretokenize.word_keys import same_bytes

_SEVERAL = sys.maxunicode + 1


class Replacements(NamedTuple):
    """What replaces each code point.

    `table[c]` is the new code point or, where there are several, _SEVERAL plus an index into
    `sequences`.
    """

    table: I32
    sequences: I32  # code points, with a 0 after each sequence


class Output(NamedTuple):
    """The arrays that a kernel writes its texts to, and its working space."""

    data: U8
    offsets: I64
    scratch: I64


def _replacements_of(mapping: dict[int, str]) -> Replacements:
    table, sequences = np.arange(_SEVERAL, dtype=np.int32), list[int]()
    for code, text in mapping.items():
        if len(text) == 1:
            table[code] = ord(text)
        else:
            table[code] = _SEVERAL + len(sequences)
            sequences += [*map(ord, text), 0]
    return Replacements(table, np.array(sequences, np.int32))


def _rewrite(texts: Texts, run: Callable[[U8, I64, Output], bool]) -> Texts:
    """Run a kernel over the texts, with a larger output each time that it runs out of room."""
    room = texts.nbytes + texts.nbytes // 2 + 4 * PADDING  # what is never written takes no memory
    while True:
        offsets = np.zeros_like(texts.offsets)
        output = Output(np.empty(room, np.uint8), offsets, np.empty(room // 8, np.int64))
        if run(texts.data, texts.offsets, output):
            return Texts(output.data[: offsets[-1] + PADDING], offsets)
        room *= 3


def changed_texts(old: Texts, new: Texts) -> I64:
    """Return the indices of the texts that differ between the two batches."""
    differs = np.zeros(len(old), np.uint8)
    _compare(old.data, old.offsets, new.data, new.offsets, differs)
    return np.flatnonzero(differs)


@kernel
def _compare(old: U8, old_offsets: I64, new: U8, new_offsets: I64, differs: U8) -> None:
    for text in range(len(differs)):
        old_start, new_start = get(old_offsets, text), get(new_offsets, text)
        size = get(old_offsets, text + 1) - old_start
        is_as_long = size == get(new_offsets, text + 1) - new_start
        if not (is_as_long and same_bytes(old, old_start, new, new_start, size)):
            put(differs, text, 1)


@inline
def _has_room(target: U8, size: int) -> bool:
    return size + PADDING <= len(target)


_EACH_BYTE = 0x0101010101010101
_TO_A, _PAST_Z = ((0x80 - ord(letter)) * _EACH_BYTE for letter in "A[")
_LONGEST_WRITE = 8


def lowercase(texts: Texts) -> Texts:
    """Lowercase each character without regard to its neighbours."""
    return _rewrite(texts, functools.partial(_lowercase, _lowercase_replacements()))


@functools.cache
def _lowercase_replacements() -> Replacements:
    return _replacements_of(lowercase_mapping())


@inline
def _lower_ascii(data: U8, position: int, target: U8, size: int) -> int:
    """Lowercase eight bytes as if they were ASCII. Return how many leading ones really are."""
    word = load64(data, position)
    low = word & 0x7F * _EACH_BYTE
    # The top bit of each byte tells whether it has reached the letter.
    from_a, past_z = wrapping_add(low, _TO_A), wrapping_add(low, _PAST_Z)
    store64(target, size, word | (from_a & ~past_z) >> 2 & 0x20 * _EACH_BYTE)
    return trailing_zeros(word >> 7 & _EACH_BYTE) >> 3


@inline
def _write_replacement(lower: Replacements, code: int, target: U8, size: int) -> int:
    if code < _SEVERAL:
        return write_character(target, size, code)
    index = code - _SEVERAL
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
            if not _has_room(output.data, size + _LONGEST_WRITE):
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


_STABLE, _SUSPECT = 0, 255
_CODE_BITS, _CLASS_SHIFT = 21, 54
_CODE_MASK = (1 << _CODE_BITS) - 1
_LONGEST_DECOMPOSITION = 18

# Hangul syllables are composed by arithmetic, and never need to be decomposed.
_LEAD, _VOWEL, _NO_TRAIL, _SYLLABLE = 0x1100, 0x1161, 0x11A7, 0xAC00
_LEADS, _VOWELS, _TRAILS = 19, 21, 28
_SYLLABLES = _LEADS * _VOWELS * _TRAILS


class _FormTables(NamedTuple):
    checks: U8  # by code point: _SUSPECT if it may change or join another, else its class
    classes: U8  # by code point: its combining class
    decompositions: Replacements
    pairs: I64  # sorted: the first code point, the second, and their composite


def to_normal_form(texts: Texts, name: Literal["NFC", "NFKC"]) -> Texts:
    if _passes_quick_check(_form_tables(name).checks, texts.data, texts.nbytes):
        return texts
    return _rewrite(texts, functools.partial(_normalize, _form_tables(name)))


@functools.cache
def _form_tables(name: Literal["NFC", "NFKC"]) -> _FormTables:
    """Build the tables of a normal form from Python's `unicodedata`.

    Unicode never changes these facts about a character, so every Python gives the same tables.
    """
    codes = [code for code in code_points("normalizing") if not 0 <= code - _SYLLABLE < _SYLLABLES]
    chars = list(map(chr, codes))
    classes = np.zeros(_SEVERAL, np.uint8)
    classes[codes] = list(map(unicodedata.combining, chars))
    pairs = np.array(sorted(filter(None, map(_composition, chars))), np.int64)
    checks = classes.copy()
    checks[[ord(char) for char in chars if unicodedata.normalize(name, char) != char]] = _SUSPECT
    checks[pairs >> _CODE_BITS & _CODE_MASK] = _SUSPECT
    checks[_VOWEL : _VOWEL + _VOWELS] = checks[_NO_TRAIL + 1 : _NO_TRAIL + _TRAILS] = _SUSPECT
    decomposed: Literal["NFD", "NFKD"] = "NFD" if name == "NFC" else "NFKD"
    mapping = {ord(char): unicodedata.normalize(decomposed, char) for char in chars}
    return _FormTables(checks, classes, _replacements_of(mapping), pairs)


def _composition(char: str) -> int | None:
    """Return the character's entry in `_FormTables.pairs`, or None if it is no composite."""
    parts = unicodedata.decomposition(char).split()
    if len(parts) != 2 or parts[0].startswith("<") or unicodedata.normalize("NFC", char) != char:
        return None
    return (int(parts[0], 16) << _CODE_BITS | int(parts[1], 16)) << _CODE_BITS | ord(char)


@inline
def _next_sequence(checks: U8, data: U8, position: int, end: int) -> int:
    """Return where the first sequence that fails the quick check starts, or `end`."""
    stable, last_class = position, 0
    while position < end:
        if get(data, position) < 0x80 and get(data, position + 1) < 0x80:
            position += trailing_zeros(range_mask(data, position, 0x80, 0xFF))
            stable, last_class = position - 1, 0
            continue
        check, after = read_character(checks, data, position, end)
        if check == _STABLE:
            stable = position
        elif check == _SUSPECT or check < last_class:
            return stable
        position, last_class = after, check
    return end


@kernel
def _passes_quick_check(checks: U8, data: U8, end: int) -> bool:
    return _next_sequence(checks, data, 0, end) == end


@inline
def _append(form: _FormTables, items: I64, count: int, code: int) -> int:
    put(items, count, get(form.classes, code) << _CLASS_SHIFT | count << _CODE_BITS | code)
    return count + 1


@subroutine
def _decompose(form: _FormTables, data: U8, position: int, end: int, items: I64) -> tuple[int, int]:
    """Decompose one sequence into `items`.

    Return the number of items, which is 0 if they do not fit, and where the sequence ends.
    """
    count = 0
    while count + _LONGEST_DECOMPOSITION <= len(items):
        code, position = read_character(form.decompositions.table, data, position, end)
        if code < _SEVERAL:
            count = _append(form, items, count, code)
        else:
            index = code - _SEVERAL
            while get(form.decompositions.sequences, index):
                count = _append(form, items, count, get(form.decompositions.sequences, index))
                index += 1
        if read_character(form.checks, data, position, end)[0] == _STABLE:
            return count, position
    return 0, position


@inline
def _sort(items: I64, start: int, end: int) -> None:
    """Sort a range by Shell's method. Insertion sort would take hours over a million marks."""
    gap = 1
    while gap < end - start:
        gap = 3 * gap + 1
    while gap > 1:
        gap //= 3
        for index in range(start + gap, end):
            item, hole = get(items, index), index
            while hole - gap >= start and get(items, hole - gap) > item:
                put(items, hole, get(items, hole - gap))
                hole -= gap
            put(items, hole, item)


@subroutine
def _order_marks(items: I64, count: int) -> None:
    """Sort each run of combining marks by class."""
    start = 0
    for index in range(count + 1):
        if index == count or get(items, index) >> _CLASS_SHIFT == 0:
            _sort(items, start, index)
            start = index + 1


@inline
def _composite(pairs: I64, first: int, second: int) -> int:
    """Return the character that the two compose to, or 0."""
    if 0 <= first - _LEAD < _LEADS and 0 <= second - _VOWEL < _VOWELS:
        return _SYLLABLE + ((first - _LEAD) * _VOWELS + second - _VOWEL) * _TRAILS
    if 0 <= first - _SYLLABLE < _SYLLABLES and 0 < second - _NO_TRAIL < _TRAILS:
        return first + second - _NO_TRAIL if (first - _SYLLABLE) % _TRAILS == 0 else 0
    key, low, high = first << _CODE_BITS | second, 0, len(pairs) - 1
    while low < high:
        middle = (low + high) >> 1
        if get(pairs, middle) >> _CODE_BITS < key:
            low = middle + 1
        else:
            high = middle
    return get(pairs, low) & _CODE_MASK if get(pairs, low) >> _CODE_BITS == key else 0


@subroutine
def _compose(form: _FormTables, items: I64, count: int) -> int:
    """Compose sorted items to bare code points at the start of `items`. Return their number."""
    kept, starter, last_class = 0, -1, 0
    for index in range(count):
        code, class_ = get(items, index) & _CODE_MASK, get(items, index) >> _CLASS_SHIFT
        reaches_starter = starter >= 0 and (starter == kept - 1 or last_class < class_)
        if reaches_starter and get(form.checks, code) == _SUSPECT:
            composite = _composite(form.pairs, get(items, starter), code)
            if composite:
                put(items, starter, composite)
                continue
        if class_ == 0:
            starter = kept
        put(items, kept, code)
        kept, last_class = kept + 1, class_
    return kept


@subroutine
def _write_sequence(form: _FormTables, output: Output, count: int, size: int) -> int:
    _order_marks(output.scratch, count)
    for index in range(_compose(form, output.scratch, count)):
        size = write_character(output.data, size, get(output.scratch, index))
    return size


@kernel
def _normalize(form: _FormTables, data: U8, offsets: I64, output: Output) -> bool:
    size = 0
    for text in range(len(offsets) - 1):
        position, end = get(offsets, text), get(offsets, text + 1)
        while position < end:
            unchanged = _next_sequence(form.checks, data, position, end) - position
            if not _has_room(output.data, size + unchanged):
                return False
            for done in range(0, unchanged, 32):
                copy32(output.data, size + done, data, position + done)
            position, size = position + unchanged, size + unchanged
            if position < end:
                count, position = _decompose(form, data, position, end, output.scratch)
                if count == 0 or not _has_room(output.data, size + 4 * count):
                    return False
                size = _write_sequence(form, output, count, size)
        put(output.offsets, text + 1, size)
    return True
