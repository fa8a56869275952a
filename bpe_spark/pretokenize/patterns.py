"""The named split patterns, each with its regex, its scanner and its safe split points.

Every engine reads these regexes alike. None has a possessive quantifier, because Oniguruma takes
`{1,3}+` for a repeat of a repeat.

A *safe split point* is a place where a text may be cut in two without changing its pieces, so that
a long text can be read in chunks. Each lies between two characters that no normalizer joins,
reorders or turns into another kind, and never inside a run of digits. So it is safe under any
normalizers and any split of digits.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.regex.dialects import TIKTOKEN
from bpe_spark.pretokenize.split_points import AFTER_PHRASE, AFTER_WORD, BEFORE_WHITESPACE
from bpe_spark.pretokenize.unicode import regex_ranges
from bpe_spark.registry import Registry, deferred

UNICODE_VERSION = "16.0.0"
DEFAULT_PATTERN, SUPERWORD = "o200k", "superword"
NORMALIZERS = ("nfc", "nfkc", "lowercase")
DIGIT_SPLITS = ("single", "triples", "runs")
# The `Digits` step of `tokenizers` goes by Unicode 17, which has these beyond those of our table.
# Triples are exported as a regex, and so go by the table.
NEWER_DIGITS = "".join(map(chr, [*range(0x11DE0, 0x11DEA), *range(0x16FF4, 0x16FF7)]))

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
_QWEN = _CL100K.replace(_NUMBER, r"\p{N}")
_QWEN_35 = (
    rf"{_CONTRACTION}|{_PREFIX}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*"
    rf"|{_WHITESPACE}"
)
_TEKKEN = _O200K.replace(f"{_CONTRACTION}?", "").replace(_NUMBER, r"\p{N}")
_KIMI = r"[\p{Han}]+|" + _O200K.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace("/]", "]")
_CJK = r"[\x{4e00}-\x{9fa5}\x{3040}-\x{309f}\x{30a0}-\x{30ff}]+"
_DEEPSEEK = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_WHITESPACE}"
)
_SUPERWORD = rf"{_NUMBER}| ?[^\s\p{{L}}\p{{N}}]{{2,}}[\r\n/]*| +(?!\S)"
_SENTENCEPIECE = r" *[\p{L}\p{M}]+| *\p{N}+| *[^\s\p{L}\p{M}\p{N}]+| +|[^\S ]+"
# Spelt out, since `BertPreTokenizer` knows less punctuation than any engine's `\p{P}`.
_BERT = rf"[^\s{regex_ranges('punctuation')}]+|\s+|\S"


class Pattern(NamedTuple):
    """A split pattern. Only `regex` is required: the rest allows more speed or more exports."""

    regex: str
    scan: Callable[..., Iterator[Any]] | None = None  # from Texts to chunks, as `blockwise.scan`
    split_point: bytes | None = None  # a regex whose matches end at safe split points
    cuts_markers: bool = False  # whether a marker such as `[UNK]` is never inside one piece
    is_adjacent: bool = False  # two adjacent characters alone decide whether a piece ends
    before: tuple[str, ...] = ()  # regexes that split the text first, in turn
    spans_words: bool = False  # a piece is a phrase, which seldom comes twice

    @property
    def is_plain(self) -> bool:
        """Whether it is one regex with a dedicated scanner. All such patterns leave no gaps."""
        return self.scan is not None and not self.before


def _blockwise(name: str, regex: str) -> Pattern:
    return Pattern(regex, deferred("pretokenize.scanners.blockwise:scan", name), AFTER_WORD, True)


def _adjacent(
    scanner: str, regex: str, split_point: bytes | None, cuts_markers: bool = False
) -> Pattern:
    return Pattern(
        regex, deferred(f"pretokenize.scanners.adjacent:{scanner}"), split_point, cuts_markers, True
    )


PATTERNS = Registry(
    "pattern",
    {
        "gpt2": _blockwise("gpt2", _GPT2),
        "cl100k": _blockwise("cl100k", _CL100K),
        "o200k": _blockwise("o200k", _O200K),
        "qwen": _blockwise("qwen", _QWEN),
        "qwen3.5": Pattern(_QWEN_35, split_point=AFTER_WORD, cuts_markers=True),
        "tekken": _blockwise("tekken", _TEKKEN),
        "kimi": Pattern(_KIMI, split_point=AFTER_WORD, cuts_markers=True),
        "deepseek": _blockwise("deepseek", _DEEPSEEK)._replace(
            cuts_markers=False, before=(_NUMBER, _CJK)
        ),
        SUPERWORD: Pattern(_SUPERWORD, split_point=AFTER_PHRASE, spans_words=True),
        "whitespace": _adjacent("scan_whitespace", r"\S+|\s+", BEFORE_WHITESPACE),
        "sentencepiece": _adjacent("scan_sentencepiece", _SENTENCEPIECE, AFTER_WORD, True),
        # No split before punctuation: NFC joins `=` and a combining stroke into a word character.
        "bert": _adjacent("scan_bert", _BERT, BEFORE_WHITESPACE, True),
        "none": _adjacent("scan_whole", r"[\s\S]+", None),
    },
)

# Model families whose names stand for their pattern.
FAMILIES = {
    **dict.fromkeys(["llama3", "smollm3", "olmo2", "glm"], "cl100k"),
    **dict.fromkeys(["llama4", "gpt-oss"], "o200k"),
    **dict.fromkeys(["qwen2", "qwen2.5", "qwen3"], "qwen"),
    "kimi-k2": "kimi",
    "deepseek-v3": "deepseek",
}
_NAME_LIKE = re.compile(r"[\w-]*|(?=.*\w[\w-])[\w./:@, -]+\+?")


def refuse_unknown_name(pattern: str) -> None:
    """Refuse a pattern that looks like a name and is not a known one.

    A misspelt name, or a model's, would be a valid regex that matches next to nothing.
    """
    if pattern not in PATTERNS and pattern not in FAMILIES and _NAME_LIKE.fullmatch(pattern):
        names = ", ".join([*PATTERNS, *FAMILIES])
        raise BpeSparkError(f"There is no pattern named {pattern!r}. Use {names} or a regex.")


def name_of_splits(regexes: Sequence[str], dialect: str = TIKTOKEN) -> str | None:
    """Return the name of the pattern that means the same as this chain of regexes, or None."""
    chains = {name: (*known.before, known.regex) for name, known in PATTERNS.items()}
    for name, chain in chains.items():
        if chain == tuple(regexes):
            return name
    from bpe_spark.pretokenize.regex.parser import parsed

    trees = [parsed(regex, dialect) for regex in regexes]
    for name, chain in chains.items():
        if [parsed(regex, TIKTOKEN) for regex in chain] == trees:
            return name
    return None


def canonical_pattern(pattern: str) -> str:
    """Return the pattern's name if it has one, and else the regex unchanged."""
    if pattern in PATTERNS:
        return pattern
    return FAMILIES.get(pattern) or name_of_splits([pattern]) or pattern
