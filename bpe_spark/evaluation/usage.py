"""Which of a vocabulary's tokens the corpus uses, and what sort of tokens they are."""

import functools
import heapq
from collections.abc import Iterable

import numpy as np
import regex

from bpe_spark.arrays import I64
from bpe_spark.errors import readable
from bpe_spark.evaluation.folder import Json
from bpe_spark.evaluation.vocabulary import Vocabulary, is_partial

RARE_BELOW = 10
LONG_TOKEN, _EXAMPLES, _CURVE_POINTS, _LONGEST_SHOWN = 16, 8, 80, 120
_SCRIPTS = regex.compile(
    r"(?P<Kana>[\p{scx=Hiragana}\p{scx=Katakana}](?<!\p{Han}))|"
    + "|".join(
        rf"(?P<{script}>\p{{Script={script}}})"
        for script in (
            *("Latin", "Cyrillic", "Greek", "Armenian", "Georgian", "Hebrew", "Arabic", "Ethiopic"),
            *("Devanagari", "Bengali", "Gurmukhi", "Gujarati", "Oriya", "Tamil", "Telugu"),
            *("Kannada", "Malayalam", "Sinhala", "Thai", "Lao", "Tibetan", "Myanmar", "Khmer"),
            *("Han", "Hangul"),
        )
    )
)
_LETTER = regex.compile(r"\p{L}|[^\P{M}\p{Script=Inherited}]")


def describe_usage(vocabulary: Vocabulary, uses: I64) -> Json:
    """Special tokens are left out, since text is not meant to give them."""
    ids = np.array(vocabulary.ordinary, np.int64)
    counts, texts = uses[ids], [vocabulary.texts[id_] for id_ in vocabulary.ordinary]
    lengths = np.array([len(text) for text in texts], np.int64)
    unseen, rare = ids[counts == 0], ids[(counts > 0) & (counts < RARE_BELOW)]
    longest = heapq.nlargest(_EXAMPLES, vocabulary.ordinary, key=lambda i: len(vocabulary.texts[i]))

    def listed(chosen: Iterable[int]) -> list[Json]:
        return [
            {
                "id": int(id_),
                "text": readable(vocabulary.spellings[id_])[:_LONGEST_SHOWN],
                "bytes": len(vocabulary.texts[id_]),
                "uses": int(uses[id_]),
            }
            for id_ in chosen
        ]

    def split(key: str, labels: Iterable[object]) -> list[Json]:
        values, codes = np.unique(list(labels), return_inverse=True)
        return [
            {key: value, "tokens": int((codes == code).sum())}
            | {"uses": int(counts[codes == code].sum())}
            for code, value in enumerate(values.tolist())
        ]

    return {
        "tokens": len(ids),
        "never_seen": len(unseen),
        "rare": len(rare),
        "rare_below": RARE_BELOW,
        "never_seen_examples": listed(evenly(unseen.tolist(), _EXAMPLES)),
        "rare_examples": listed(evenly(rare.tolist(), _EXAMPLES)),
        "longest": listed(longest),
        "by_script": sorted(split("script", map(script_of, texts)), key=lambda row: -row["tokens"]),
        "by_length": split("bytes", np.minimum(lengths, LONG_TOKEN)),
        "rank_frequency": _rank_frequency(counts),
    }


def script_of(token: bytes) -> str:
    """That of its first letter."""
    if is_partial(token):
        return "partial UTF-8"
    text = token.decode()
    if letter := _LETTER.search(text):
        return _script_of_letter(letter[0])
    if any(map(str.isdigit, text)):
        return "digits"
    return "symbols" if text.strip() else "whitespace"


def evenly(items: list[int], count: int) -> list[int]:
    """Up to `count` of them, from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)
    return [items[place] for place in places]


@functools.cache
def _script_of_letter(letter: str) -> str:
    found = _SCRIPTS.match(letter)
    return str(found.lastgroup) if found else "other scripts"


def _rank_frequency(counts: I64) -> list[Json]:
    seen = np.sort(counts[counts > 0])[::-1]
    if not len(seen):
        return []
    ranks = np.unique(np.geomspace(1, len(seen), _CURVE_POINTS).round().astype(int))
    return [{"rank": rank, "uses": int(seen[rank - 1])} for rank in ranks.tolist()]
