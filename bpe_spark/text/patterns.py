"""The named pre-tokenizer patterns, as regexes that every engine reads alike.

None has a possessive quantifier, because Oniguruma takes `{1,3}+` for a repeat.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from bpe_spark.registry import Registry, deferred
from bpe_spark.text.library_characters import regex_ranges
from bpe_spark.text.seams import AFTER_WORD, BEFORE_WHITESPACE

UNICODE_VERSION = "16.0.0"
DEFAULT_PATTERN = "o200k"
NORMALIZERS = ("nfc", "nfkc", "lowercase")
DIGIT_SPLITS = ("single", "triples", "runs")

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_NUMBER, _SYMBOLS = r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+"
_WHITESPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_CL100K = rf"{_CONTRACTION}|{_PREFIX}\p{{L}}+|{_NUMBER}|{_SYMBOLS}[\r\n]*|{_WHITESPACE}"
_O200K = (
    rf"{_PREFIX}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_PREFIX}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    rf"|{_NUMBER}|{_SYMBOLS}[\r\n/]*|{_WHITESPACE}"
)
_SENTENCEPIECE = r" *[\p{L}\p{M}]+| *\p{N}+| *[^\s\p{L}\p{M}\p{N}]+| +|[^\S ]+"
# Spelt out, since `BertPreTokenizer` knows less punctuation than any engine's `\p{P}`.
_BERT = rf"[^\s{regex_ranges('punctuation')}]+|\s+|\S"


class Pattern(NamedTuple):
    """The regex is all that a pattern needs. The rest makes it faster, or its exports more."""

    regex: str
    scan: Callable[..., Iterator[Any]] | None = None  # from Texts to chunks, as `windowed.scan`
    seam: bytes | None = None  # see `seams`
    cuts_markers: bool = False  # no piece holds a bracket, the letters after it and the next one
    is_adjacent: bool = False  # two adjacent characters alone decide whether a piece ends


def _windowed(name: str, regex: str) -> Pattern:
    return Pattern(regex, deferred("text.scanners.windowed:scan", name), AFTER_WORD, True)


def _adjacent(scanner: str, regex: str, seam: bytes | None, cuts_markers: bool = False) -> Pattern:
    return Pattern(regex, deferred(f"text.scanners.adjacent:{scanner}"), seam, cuts_markers, True)


PATTERNS = Registry(
    "pattern",
    {
        "gpt2": _windowed("gpt2", _GPT2),
        "cl100k": _windowed("cl100k", _CL100K),
        "o200k": _windowed("o200k", _O200K),
        "whitespace": _adjacent("scan_whitespace", r"\S+|\s+", BEFORE_WHITESPACE),
        "sentencepiece": _adjacent("scan_sentencepiece", _SENTENCEPIECE, AFTER_WORD, True),
        # Punctuation is no seam here: NFC makes a word's character of `=` and a combining stroke.
        "bert": _adjacent("scan_bert", _BERT, BEFORE_WHITESPACE, True),
        "none": _adjacent("scan_whole", r"[\s\S]+", None),
    },
)


def canonical_pattern(pattern: str) -> str:
    """The name of a pattern that has one, else the regex as given."""
    return next((name for name, known in PATTERNS.items() if known.regex == pattern), pattern)
