"""Unicode data that does not depend on Python's version, from two files in this folder.

`unicode.txt` has the categories, scripts and cases of our pinned version. A set of code points is
an integer with bit c set for code point c, so `|`, `&` and `^` combine sets:

>>> ranges_of(named_set("Greek") & named_set("Lt"))[0] == (0x1F88, 0x1F8F)
True

`library_characters.txt` records which characters `tokenizers` takes for punctuation, normalizes and
lowercases, since no single Unicode version agrees with it on all three. Both files are written by
`scripts/`, as paragraphs of a title and then entries in hexadecimal.
"""

import functools
import pkgutil
import re
import sys
from collections.abc import Iterable
from typing import Literal

import numpy as np

from bpe_spark.arrays import Array

CODE_POINTS = sys.maxunicode + 1
Ranges = list[tuple[int, int]]  # first and last


def set_of_mask(mask: Array) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def mask_of(codes: int) -> Array:
    """Return an array that says, for each code point, whether it is in the set."""
    packed = np.frombuffer(codes.to_bytes(CODE_POINTS // 8, "little"), np.uint8)
    return np.unpackbits(packed, bitorder="little").view(bool)


def set_of(ranges: Iterable[tuple[int, int]]) -> int:
    pairs = list(ranges)
    mask = np.zeros(max((last + 1 for _, last in pairs), default=0), bool)
    for first, last in pairs:
        mask[first : last + 1] = True
    return set_of_mask(mask)


def ranges_of(codes: int) -> Ranges:
    edges = np.flatnonzero(np.diff(mask_of(codes), prepend=False, append=False)).tolist()
    return [(first, end - 1) for first, end in zip(edges[::2], edges[1::2], strict=True)]


ANYTHING = (1 << CODE_POINTS) - 1 ^ (1 << 0xE000) - (1 << 0xD800)  # UTF-8 has no surrogates


@functools.cache
def named_set(name: str, kind: str | None = None) -> int:
    """Return the set of a general category ("gc"), a script or a binary property.

    Raise KeyError if there is none of that name.
    """
    wanted = re.sub(r"[ _-]", "", name).lower()
    for (entry_kind, *names), body in _paragraphs().items():
        if wanted in names and kind in (None, entry_kind):
            ends = (entry.split("-") for entry in body.split())
            return set_of((int(end[0], 16), int(end[-1], 16)) for end in ends) & ANYTHING
    raise KeyError(name)


def in_any_case(codes: int) -> int:
    """Add to a set the characters that simple case folding makes equal to its members."""
    mask = mask_of(codes)
    members, orbits = _cases()
    mask[members[np.isin(orbits, orbits[mask[members]])]] = True
    return set_of_mask(mask)


@functools.cache
def _cases() -> Array:
    """Return two rows: the cased characters, and the number of the case group of each."""
    groups = enumerate(_paragraphs()["cases",].split())
    return np.array([(int(code, 16), n) for n, group in groups for code in group.split("=")]).T


@functools.cache
def _paragraphs() -> dict[tuple[str, ...], str]:
    """Read `unicode.txt` as a map from the words of each title to its entries."""
    data = pkgutil.get_data("bpe_spark.pretokenize", "unicode.txt") or b""
    text = data.decode().replace("\r", "")
    parts = (paragraph.partition("\n") for paragraph in text.split("\n\n")[1:])
    return {tuple(title.split()): body for title, _, body in parts}


CharacterSet = Literal["punctuation", "normalizing"]


def code_points(name: CharacterSet) -> list[int]:
    """List the code points that `tokenizers` has in this set."""
    return [code for first, last in _library_ranges(name) for code in range(first, last + 1)]


def regex_ranges(name: CharacterSet) -> str:
    """Return the set as the inside of a class that `re`, `regex` and Oniguruma read alike."""
    return "".join("-".join(map(_escaped, sorted({*ends}))) for ends in _library_ranges(name))


@functools.cache
def lowercase_mapping() -> dict[int, str]:
    """Map each code point that `tokenizers` lowercases to its replacement."""
    entries = (
        [int(code, 16) for code in entry.split(">")] for entry in _library_entries()["lowercase"]
    )
    return {upper: "".join(map(chr, lower)) for upper, *lower in entries}


def _escaped(code: int) -> str:
    if code > 0xFFFF:  # the engines share no escape for these
        return chr(code)
    return rf"\u{code:04X}"


def _library_ranges(name: CharacterSet) -> list[tuple[int, int]]:
    entries = (entry.split("-") for entry in _library_entries()[name])
    return [(int(ends[0], 16), int(ends[-1], 16)) for ends in entries]


@functools.cache
def _library_entries() -> dict[str, list[str]]:
    data = pkgutil.get_data("bpe_spark.pretokenize", "library_characters.txt") or b""
    paragraphs = data.decode().replace("\r", "").split("\n\n")[1:]
    return {name: entries for name, *entries in map(str.split, paragraphs)}
