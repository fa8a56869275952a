"""Write bpe_spark/text/unicode_classes.txt from the Unicode Character Database.

pip install unicodedata2==16.0.0 && python scripts/make_unicode_table.py
"""

import sys
from itertools import groupby
from pathlib import Path

import unicodedata2

TABLE = Path(__file__).parents[1] / "bpe_spark/text/unicode_classes.txt"
CLASS_OF_CATEGORY = {
    "Lu": "upper",
    "Lt": "upper",
    "Ll": "lower",
    "Lm": "caseless",
    "Lo": "caseless",
}
CLASS_OF_GROUP = {"M": "mark", "N": "number", "Z": "blank"}


def character_class(code_point: int) -> str:
    char = chr(code_point)
    if char in "\r\n":
        return "newline"
    if char in "\t\v\f\x85":  # with the group Z and newlines, all of White_Space
        return "blank"
    category = unicodedata2.category(char)
    return CLASS_OF_CATEGORY.get(category) or CLASS_OF_GROUP.get(category[0], "other")


def main() -> None:
    lines = [f"# Unicode {unicodedata2.unidata_version}: where each run of one class starts"]
    for name, run in groupby(range(sys.maxunicode + 1), character_class):
        lines.append(f"{next(run):X} {name}")
    TABLE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
