"""What `tokenizers` knows of characters, where that differs from every one Unicode version.

`library_characters.txt` has a paragraph for each subject: its name, then entries in hexadecimal.
"""

import functools
import pkgutil
from typing import Literal

CharacterSet = Literal["punctuation", "normalizing"]


def code_points(name: CharacterSet) -> list[int]:
    return [code for first, last in _ranges(name) for code in range(first, last + 1)]


def regex_ranges(name: CharacterSet) -> str:
    """The inside of a character class, which `re`, `regex` and Oniguruma read alike."""
    return "".join("-".join(map(_escaped, sorted({*ends}))) for ends in _ranges(name))


@functools.cache
def lowercase_mapping() -> dict[int, str]:
    """By code point, for those that change."""
    entries = ([int(code, 16) for code in entry.split(">")] for entry in _entries()["lowercase"])
    return {upper: "".join(map(chr, lower)) for upper, *lower in entries}


def _escaped(code: int) -> str:
    if code > 0xFFFF:  # the engines share no escape for these
        return chr(code)
    return rf"\u{code:04X}"


def _ranges(name: CharacterSet) -> list[tuple[int, int]]:
    entries = (entry.split("-") for entry in _entries()[name])
    return [(int(ends[0], 16), int(ends[-1], 16)) for ends in entries]


@functools.cache
def _entries() -> dict[str, list[str]]:
    data = pkgutil.get_data("bpe_spark.text", "library_characters.txt") or b""
    paragraphs = data.decode().replace("\r", "").split("\n\n")[1:]
    return {name: entries for name, *entries in map(str.split, paragraphs)}
