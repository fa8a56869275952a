"""The named pre-tokenizer patterns, as regexes that every engine reads alike.

None has a possessive quantifier, because Oniguruma takes `{1,3}+` for a repeat.
"""

from bpe_spark.text.library_characters import regex_ranges

UNICODE_VERSION = "16.0.0"
DEFAULT_PATTERN = "o200k"
NORMALIZERS = ("nfc", "nfkc", "lowercase")
DIGIT_SPLITS = ("single", "triples", "runs")

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WHITESPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"

NAMED_PATTERNS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "cl100k": "|".join(
        [
            _CONTRACTION,
            _PREFIX + r"\p{L}+",
            r"\p{N}{1,3}",
            r" ?[^\s\p{L}\p{N}]+[\r\n]*",
            _WHITESPACE,
        ]
    ),
    "o200k": "|".join(
        [
            f"{_PREFIX}{_UPPER}*{_LOWER}+{_CONTRACTION}?",
            f"{_PREFIX}{_UPPER}+{_LOWER}*{_CONTRACTION}?",
            r"\p{N}{1,3}",
            r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
            _WHITESPACE,
        ]
    ),
}


# For the models of characters. Whether a piece ends depends on two adjacent characters alone.
SIMPLE_PATTERNS = {
    "whitespace": r"\S+|\s+",
    "sentencepiece": r" *[\p{L}\p{M}]+| *\p{N}+| *[^\s\p{L}\p{M}\p{N}]+| +|[^\S ]+",
    # Spelt out, since `BertPreTokenizer` knows less punctuation than any engine's `\p{P}`.
    "bert": rf"[^\s{regex_ranges('punctuation')}]+|\s+|\S",
    "none": r"[\s\S]+",
}
ALL_PATTERNS = NAMED_PATTERNS | SIMPLE_PATTERNS


def canonical_pattern(pattern: str) -> str:
    """The name of a pattern that has one, else the regex as given."""
    return next((name for name, regex in ALL_PATTERNS.items() if regex == pattern), pattern)


def regex_of(pattern: str) -> str:
    return ALL_PATTERNS.get(pattern, pattern)
