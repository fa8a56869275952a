"""Write bpe_spark/pretokenize/unicode.txt, from the last release of `regex` that has Unicode 16.

pip install regex==2024.11.6 && python scripts/make_unicode_table.py
"""

import sys
import textwrap
from collections import defaultdict
from pathlib import Path

import regex
from regex import _regex

TABLE = Path(__file__).parents[1] / "bpe_spark/pretokenize/unicode.txt"
EVERYTHING = "".join(map(chr, range(sys.maxunicode + 1)))
# Tokenizers' engines lack these names, or mean something else by them.
LEFT_OUT = {
    "DIGIT",
    "PUNCT",
    "CNTRL",
    "UNKNOWN",
    "ZZZZ",
    "KATAKANAORHIRAGANA",
    "HRKT",
    "SURROGATE",
    "CS",
}
TURKISH_I = {0x130, 0x131}  # `regex` alone folds them


def paragraph(title: str, entries: list[str]) -> str:
    return f"{title}\n{textwrap.fill(' '.join(entries), 100, break_on_hyphens=False)}"


def ranges(name: str) -> list[str]:
    spans = (match.span() for match in regex.finditer(rf"\p{{{name}}}+", EVERYTHING))
    return [f"{start:X}-{end - 1:X}" if end > start + 1 else f"{start:X}" for start, end in spans]


def values_of(kind: str) -> list[str]:
    """Return a paragraph for each value of a property, titled with all of its names."""
    names = defaultdict(list)
    for name, value in _regex.get_properties()[kind.upper()][1].items():
        if name.isalpha() and name not in LEFT_OUT:
            names[value].append(name.lower())
    return [
        paragraph(" ".join([kind, *aliases]), ranges(f"{kind}={aliases[0]}"))
        for aliases in names.values()
    ]


def case_orbits() -> list[str]:
    """List the groups of characters that differ only in case."""
    flags = regex.IGNORECASE | regex.UNICODE
    cases = (set(_regex.get_all_cases(flags, code)) - TURKISH_I for code in range(0x20000))
    orbits = sorted({tuple(sorted(orbit)) for orbit in cases if len(orbit) > 1})
    return ["=".join(f"{code:X}" for code in orbit) for orbit in orbits]


def main() -> None:
    paragraphs = [
        "# Unicode 16.0.0: each paragraph is a kind of set and its names, then its code points",
        *values_of("gc"),
        *values_of("script"),
        paragraph("binary alphabetic", ranges("Alphabetic")),
        paragraph("binary whitespace", ranges("White_Space")),
        paragraph("cases", case_orbits()),
    ]
    TABLE.write_text("\n\n".join(paragraphs) + "\n")


if __name__ == "__main__":
    main()
