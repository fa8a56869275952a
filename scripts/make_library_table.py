"""Write bpe_spark/pretokenize/library_characters.txt by asking `tokenizers` about every character.

Each of the library's steps goes by a different Unicode version, so no database can stand in for it.

python scripts/make_library_table.py
"""

import sys
import textwrap
from itertools import groupby
from pathlib import Path

import tokenizers
from tokenizers.normalizers import NFD, NFKD, Lowercase
from tokenizers.pre_tokenizers import BertPreTokenizer

TABLE = Path(__file__).parents[1] / "bpe_spark/pretokenize/library_characters.txt"
CHARACTERS = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
FIRST_MARK, LAST_MARK = "\u0334", "\u0345"  # of the lowest combining class, and the highest


def punctuation() -> set[str]:
    split = BertPreTokenizer().pre_tokenize_str
    return {char for char in CHARACTERS if len(split(f"a{char}a")) == 3}


def normalizing() -> set[str]:
    """Find the characters that decompose, that others are made of, or that are reordered."""
    canonical, compatible = NFD().normalize_str, NFKD().normalize_str
    characters = set()
    for char in CHARACTERS:
        between_marks = LAST_MARK + char + FIRST_MARK
        if compatible(between_marks) != between_marks:
            characters.update(char, canonical(char))
    return characters


def ranges(characters: set[str]) -> list[str]:
    numbered = enumerate(sorted(map(ord, characters)))
    runs = [[code for _, code in run] for _, run in groupby(numbered, lambda at: at[1] - at[0])]
    return [f"{run[0]:X}-{run[-1]:X}" if run[1:] else f"{run[0]:X}" for run in runs]


def lowercase() -> list[str]:
    lower = Lowercase().normalize_str
    changed = [char + lower(char) for char in CHARACTERS if lower(char) != char]
    return [">".join(f"{ord(char):X}" for char in chars) for chars in changed]


def main() -> None:
    sections = {
        "punctuation": ranges(punctuation()),
        "normalizing": ranges(normalizing()),
        "lowercase": lowercase(),
    }
    paragraphs = [f"# How tokenizers {tokenizers.__version__} treats characters"]
    for name, entries in sections.items():
        paragraphs.append(
            f"{name}\n" + textwrap.fill(" ".join(entries), 100, break_on_hyphens=False)
        )
    TABLE.write_text("\n\n".join(paragraphs) + "\n")


if __name__ == "__main__":
    main()
