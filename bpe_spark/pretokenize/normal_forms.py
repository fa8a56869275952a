"""Bring UTF-8 texts to NFC or NFKC, as Unicode's annex 15 describes.

Text that passes the quick check is copied. Around a character that fails it, a sequence is
decomposed into the scratch array, put in order and composed again. A sequence runs from one stable
character to the next: one that stays as it is and never joins what came before.

A scratch item holds, from the top, a combining class, its own first index and a code point, so
that sorting items is a stable sort by class. `normalize_string` is the reference.
"""

import functools
import unicodedata
from typing import Literal, NamedTuple

import numpy as np

from bpe_spark.arrays import I64, U8, Texts
from bpe_spark.kernels.intrinsics import copy32, get, put, range_mask, trailing_zeros
from bpe_spark.kernels.jit import inline, kernel, subroutine
from bpe_spark.pretokenize.characters import read_character, write_character
from bpe_spark.pretokenize.rewriting import (
    SEVERAL,
    Output,
    Replacements,
    has_room,
    replacements_of,
    rewrite,
)
from bpe_spark.pretokenize.unicode import code_points

_STABLE, _SUSPECT = 0, 255
_CODE_BITS, _CLASS_SHIFT = 21, 54
_CODE_MASK = (1 << _CODE_BITS) - 1
_LONGEST_DECOMPOSITION = 18

# Hangul syllables are composed by arithmetic, and never need to be decomposed.
_LEAD, _VOWEL, _NO_TRAIL, _SYLLABLE = 0x1100, 0x1161, 0x11A7, 0xAC00
_LEADS, _VOWELS, _TRAILS = 19, 21, 28
_SYLLABLES = _LEADS * _VOWELS * _TRAILS


class _Form(NamedTuple):
    checks: U8  # by code point: _SUSPECT if it may change or join another, else its class
    classes: U8  # by code point: its combining class
    decompositions: Replacements
    pairs: I64  # sorted: the first code point, the second, and their composite


def to_normal_form(texts: Texts, name: Literal["NFC", "NFKC"]) -> Texts:
    if _passes_quick_check(_form(name).checks, texts.data, texts.nbytes):
        return texts
    return rewrite(texts, functools.partial(_normalize, _form(name)))


@functools.cache
def _form(name: Literal["NFC", "NFKC"]) -> _Form:
    """Unicode never changes these facts about a character, so any Python gives the same."""
    codes = [code for code in code_points("normalizing") if not 0 <= code - _SYLLABLE < _SYLLABLES]
    chars = list(map(chr, codes))
    classes = np.zeros(SEVERAL, np.uint8)
    classes[codes] = list(map(unicodedata.combining, chars))
    pairs = np.array(sorted(filter(None, map(_composition, chars))), np.int64)
    checks = classes.copy()
    checks[[ord(char) for char in chars if unicodedata.normalize(name, char) != char]] = _SUSPECT
    checks[pairs >> _CODE_BITS & _CODE_MASK] = _SUSPECT
    checks[_VOWEL : _VOWEL + _VOWELS] = checks[_NO_TRAIL + 1 : _NO_TRAIL + _TRAILS] = _SUSPECT
    decomposed: Literal["NFD", "NFKD"] = "NFD" if name == "NFC" else "NFKD"
    mapping = {ord(char): unicodedata.normalize(decomposed, char) for char in chars}
    return _Form(checks, classes, replacements_of(mapping), pairs)


def _composition(char: str) -> int | None:
    parts = unicodedata.decomposition(char).split()
    if len(parts) != 2 or parts[0].startswith("<") or unicodedata.normalize("NFC", char) != char:
        return None
    return (int(parts[0], 16) << _CODE_BITS | int(parts[1], 16)) << _CODE_BITS | ord(char)


@inline
def _next_sequence(checks: U8, data: U8, position: int, end: int) -> int:
    """Where the first sequence that fails the quick check starts, or `end`."""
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
def _append(form: _Form, items: I64, count: int, code: int) -> int:
    put(items, count, get(form.classes, code) << _CLASS_SHIFT | count << _CODE_BITS | code)
    return count + 1


@subroutine
def _decompose(form: _Form, data: U8, position: int, end: int, items: I64) -> tuple[int, int]:
    """Return the number of items, or 0 for want of room, and where the sequence ends."""
    count = 0
    while count + _LONGEST_DECOMPOSITION <= len(items):
        code, position = read_character(form.decompositions.table, data, position, end)
        if code < SEVERAL:
            count = _append(form, items, count, code)
        else:
            index = code - SEVERAL
            while get(form.decompositions.sequences, index):
                count = _append(form, items, count, get(form.decompositions.sequences, index))
                index += 1
        if read_character(form.checks, data, position, end)[0] == _STABLE:
            return count, position
    return 0, position


@inline
def _sort(items: I64, start: int, end: int) -> None:
    """Shell's sort: insertion alone would take hours over a million marks in a row."""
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
    start = 0
    for index in range(count + 1):
        if index == count or get(items, index) >> _CLASS_SHIFT == 0:
            _sort(items, start, index)
            start = index + 1


@inline
def _composite(pairs: I64, first: int, second: int) -> int:
    """The character that the two make, or 0."""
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
def _compose(form: _Form, items: I64, count: int) -> int:
    """Leave bare code points at the start of `items`, and return their number."""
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
def _write_sequence(form: _Form, output: Output, count: int, size: int) -> int:
    _order_marks(output.scratch, count)
    for index in range(_compose(form, output.scratch, count)):
        size = write_character(output.data, size, get(output.scratch, index))
    return size


@kernel
def _normalize(form: _Form, data: U8, offsets: I64, output: Output) -> bool:
    size = 0
    for text in range(len(offsets) - 1):
        position, end = get(offsets, text), get(offsets, text + 1)
        while position < end:
            unchanged = _next_sequence(form.checks, data, position, end) - position
            if not has_room(output.data, size + unchanged):
                return False
            for done in range(0, unchanged, 32):
                copy32(output.data, size + done, data, position + done)
            position, size = position + unchanged, size + unchanged
            if position < end:
                count, position = _decompose(form, data, position, end, output.scratch)
                if count == 0 or not has_room(output.data, size + 4 * count):
                    return False
                size = _write_sequence(form, output, count, size)
        put(output.offsets, text + 1, size)
    return True
