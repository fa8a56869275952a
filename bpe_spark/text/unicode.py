"""Sets of code points, and the named ones of our pinned Unicode version, from `unicode.txt`.

A set is an integer with bit c for code point c, so `|`, `&` and `^` combine sets.

>>> ranges_of(named_set("Greek") & named_set("Lt"))[0] == (0x1F88, 0x1F8F)
True
"""

import functools
import pkgutil
import re
import sys
from collections.abc import Iterable

import numpy as np

from bpe_spark.arrays import Array

CODE_POINTS = sys.maxunicode + 1
Ranges = list[tuple[int, int]]  # first and last


def set_of_mask(mask: Array) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def mask_of(codes: int) -> Array:
    """By code point, whether it is in the set."""
    packed = np.frombuffer(codes.to_bytes(CODE_POINTS // 8, "little"), np.uint8)
    return np.unpackbits(packed, bitorder="little").view(bool)


def set_of(ranges: Iterable[tuple[int, int]]) -> int:
    listed = list(ranges)
    mask = np.zeros(max((last + 1 for _, last in listed), default=0), bool)
    for first, last in listed:
        mask[first : last + 1] = True
    return set_of_mask(mask)


def ranges_of(codes: int) -> Ranges:
    edges = np.flatnonzero(np.diff(mask_of(codes), prepend=False, append=False)).tolist()
    return [(first, end - 1) for first, end in zip(edges[::2], edges[1::2], strict=True)]


ANYTHING = (1 << CODE_POINTS) - 1 ^ (1 << 0xE000) - (1 << 0xD800)  # UTF-8 has no surrogates


@functools.cache
def named_set(name: str, kind: str | None = None) -> int:
    """A general category ("gc"), a script or a binary property. KeyError if there is none."""
    wanted = re.sub(r"[ _-]", "", name).lower()
    for (found_kind, *names), body in _paragraphs().items():
        if wanted in names and kind in (None, found_kind):
            ends = (entry.split("-") for entry in body.split())
            return set_of((int(end[0], 16), int(end[-1], 16)) for end in ends) & ANYTHING
    raise KeyError(name)


def in_any_case(codes: int) -> int:
    """With the characters that simple case folding makes equal to these."""
    mask = mask_of(codes)
    members, orbits = _cases()
    mask[members[np.isin(orbits, orbits[mask[members]])]] = True
    return set_of_mask(mask)


@functools.cache
def _cases() -> Array:
    """Each cased character, and the number of its group."""
    groups = enumerate(_paragraphs()["cases",].split())
    return np.array([(int(code, 16), n) for n, group in groups for code in group.split("=")]).T


@functools.cache
def _paragraphs() -> dict[tuple[str, ...], str]:
    text = (pkgutil.get_data("bpe_spark.text", "unicode.txt") or b"").decode().replace("\r", "")
    parts = (paragraph.partition("\n") for paragraph in text.split("\n\n")[1:])
    return {tuple(title.split()): body for title, _, body in parts}
