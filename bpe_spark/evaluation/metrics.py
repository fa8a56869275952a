"""Compute the sections of a report that describe one tokenizer, beyond its totals.

They are its tokens against the first tokenizer's, its parity between languages, the use of its
vocabulary, how it cuts numbers and forms of a word, and its tokens at smaller vocabulary sizes.
"""

import functools
import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np
import regex

from bpe_spark.arrays import I64, Texts, offsets_of
from bpe_spark.errors import readable
from bpe_spark.evaluation.candidate import Candidate
from bpe_spark.evaluation.folder import Json
from bpe_spark.evaluation.vocabulary import MergeRule, Vocabulary, is_partial_utf8
from bpe_spark.tokenizer.models.merging import merge_steps


def against_first(tokenizers: Sequence[Json], weights: Mapping[str, float]) -> list[Json]:
    """Compare each tokenizer's tokens and embedding parameters with those of the first.

    `weights` are the groups' shares of bytes. With none, the groups count as they are in the
    corpus.
    """

    def tokens(tokenizer: Json) -> float:
        if not weights:
            return float(tokenizer["total"]["tokens"])
        groups = (group for group in tokenizer["groups"] if group["name"] in weights)
        return float(sum(weights[g["name"]] * g["tokens"] / g["bytes"] for g in groups))

    first = tokenizers[0]
    return [
        {
            "tokens": tokens(other) / tokens(first) - 1 if tokens(first) else None,
            "embedding_parameters": other["embedding_parameters"] - first["embedding_parameters"],
        }
        for other in tokenizers
    ]


def describe_parity(candidate: Candidate, parallel: Mapping[str, Texts]) -> Json | None:
    """Count a parallel text's tokens in each language, against the language with the fewest."""
    if not parallel:
        return None
    encode = candidate.tokenizer.encode_texts
    counts = [
        len(encode(texts, allow_special=candidate.allow_special).ids) for texts in parallel.values()
    ]
    best = min(counts)
    languages = [
        {"name": name, "tokens": count, "cost": count / best if best else None}
        for name, count in zip(parallel, counts, strict=True)
    ]
    return {"gini": gini(counts), "languages": languages}


def gini(values: Sequence[int]) -> float:
    """Return the Gini coefficient: half the mean difference of two values, over the mean.

    >>> gini([5, 5]), gini([1, 3])
    (0.0, 0.25)
    """
    differences = np.abs(np.subtract.outer(values, values)).sum()
    return float(differences / max(2 * len(values) * sum(values), 1))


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
    """Describe which tokens the corpus uses, by frequency, script and length.

    Special tokens are left out, since text is not meant to give them.
    """
    ids = np.array(vocabulary.ordinary, np.int64)
    counts, texts = uses[ids], [vocabulary.texts[id_] for id_ in vocabulary.ordinary]
    lengths = np.array([len(text) for text in texts], np.int64)
    unseen, rare = ids[counts == 0], ids[(counts > 0) & (counts < RARE_BELOW)]
    longest = heapq.nlargest(_EXAMPLES, vocabulary.ordinary, key=lambda i: len(vocabulary.texts[i]))

    def examples(chosen: Iterable[int]) -> list[Json]:
        return [
            {
                "id": int(id_),
                "text": readable(vocabulary.spellings[id_])[:_LONGEST_SHOWN],
                "bytes": len(vocabulary.texts[id_]),
                "uses": int(uses[id_]),
            }
            for id_ in chosen
        ]

    def totals_by(key: str, labels: Iterable[object]) -> list[Json]:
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
        "never_seen_examples": examples(evenly_spaced(unseen.tolist(), _EXAMPLES)),
        "rare_examples": examples(evenly_spaced(rare.tolist(), _EXAMPLES)),
        "longest": examples(longest),
        "by_script": sorted(
            totals_by("script", map(script_of, texts)), key=lambda row: -row["tokens"]
        ),
        "by_length": totals_by("bytes", np.minimum(lengths, LONG_TOKEN)),
        "rank_frequency": _rank_frequency(counts),
    }


def script_of(token: bytes) -> str:
    """Name the script of a token's first letter, or say what the token is if it has none."""
    if is_partial_utf8(token):
        return "partial UTF-8"
    text = token.decode()
    if letter := _LETTER.search(text):
        return _script_of_letter(letter[0])
    if any(map(str.isdigit, text)):
        return "digits"
    return "symbols" if text.strip() else "whitespace"


def evenly_spaced(items: list[int], count: int) -> list[int]:
    """Pick up to `count` items at even steps, from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)
    return [items[place] for place in places]


@functools.cache
def _script_of_letter(letter: str) -> str:
    match = _SCRIPTS.match(letter)
    return str(match.lastgroup) if match else "other scripts"


def _rank_frequency(counts: I64) -> list[Json]:
    """Sample the curve of uses by rank, at ranks that are evenly spaced on a log scale."""
    seen = np.sort(counts[counts > 0])[::-1]
    if not len(seen):
        return []
    ranks = np.unique(np.geomspace(1, len(seen), _CURVE_POINTS).round().astype(int))
    return [{"rank": rank, "uses": int(seen[rank - 1])} for rank in ranks.tolist()]


_NUMBERS = ("42", "380", "381", "2024", "1234567", "3.14159", "1,000,000", "2024-12-31")
_MOST_DIGITS, _NUMBERS_TRIED = 10, 200
_WORD = regex.compile(r"(?<![\p{L}\p{M}])\p{Ll}{5,12}(?![\p{L}\p{M}])")
_WORDS_TRIED, _WORDS_SHOWN = 200, 2
_STAND_IN_WORDS = ("hello", "world")
_FORMS = (" word", "word", " Word", " WORD")


def describe_numbers(candidate: Candidate) -> Json:
    """Show how some numbers are cut, and the mean tokens for each number of digits."""

    def mean_tokens(digits: int) -> float:
        first = 10 ** (digits - 1)
        stride = 9 * first * 618 // 1000 | 1  # near the golden ratio, so that they spread well
        numbers = {first + step * (stride + step) % (9 * first) for step in range(_NUMBERS_TRIED)}
        return fmean(candidate.lengths([f" {number}" for number in numbers]))

    return {
        "examples": [{"text": f" {n}", "pieces": candidate.pieces(f" {n}")} for n in _NUMBERS],
        "by_digits": [
            {"digits": digits, "mean_tokens": mean_tokens(digits)}
            for digits in range(1, _MOST_DIGITS + 1)
        ],
    }


def common_words(texts: Iterable[str]) -> list[str]:
    """Return the most frequent lowercase words, or stand-ins if the texts have none."""
    counts = Counter(word for text in texts for word in _WORD.findall(text))
    return [word for word, _ in counts.most_common(_WORDS_TRIED)] or list(_STAND_IN_WORDS)


def describe_word_forms(candidate: Candidate, words: Sequence[str]) -> Json:
    """Show what a leading space and capitals do to the tokens of common words."""
    forms = [(f" {word}", word, f" {word.title()}", f" {word.upper()}") for word in words]
    vocabulary = candidate.vocabulary
    texts = [readable(vocabulary.texts[id_]) for id_ in vocabulary.ordinary]
    distinct = {text.removeprefix(" ").lower() for text in texts}
    return {
        "words": len(words),
        "by_form": [
            {"form": form, "mean_tokens": fmean(candidate.lengths(spelled))}
            for form, spelled in zip(_FORMS, zip(*forms, strict=True), strict=True)
        ],
        "examples": [
            {"text": text, "pieces": candidate.pieces(text)}
            for spelled in forms[:_WORDS_SHOWN]
            for text in spelled
        ],
        "near_duplicate_tokens": len(texts) - len(distinct),
    }


def tokens_by_size(vocabulary: Vocabulary, uses: I64) -> tuple[I64, I64]:
    """Return every size of a BPE from no merges to all, and the corpus's tokens at each size.

    Nothing is encoded again. Without the merge of `th` and `e`, every `the` falls apart into those
    two. So each token's count is added to its halves, the latest merge first, and the count that a
    token has by its turn is the number of tokens that its merge saves.
    """
    tree = _merge_tree(vocabulary)
    counts = uses.tolist()
    for left, right, made in reversed(tree):
        counts[left] += counts[made]
        counts[right] += counts[made]
    added = offsets_of([counts[merge.made] for merge in reversed(tree)])
    return len(uses) - np.arange(len(added))[::-1], (uses.sum() + added)[::-1]


def _merge_tree(vocabulary: Vocabulary) -> list[MergeRule]:
    """List the one merge that makes each token, in the order in which the tokens become possible.

    For a trained model that is its list of merges. One converted from a list of tokens has several
    merges for a token, some ranked before those of their halves.
    """
    ranks = {(merge.left, merge.right): rank for rank, merge in enumerate(vocabulary.merges)}
    results = {pair: vocabulary.merges[rank].made for pair, rank in ranks.items()}
    makers: dict[int, list[MergeRule]] = {}
    for merge in vocabulary.merges:
        if merge.made != merge.left:  # as it is when the right half is a bare mark
            makers.setdefault(merge.made, []).append(merge)
    tree: dict[int, MergeRule] = {}
    needed: dict[int, int] = {}  # the highest rank on the way to a token
    # A token is longer than its halves, but for marks; and an end-of-word mark may have no text.
    for made in sorted(makers, key=lambda id_: (len(vocabulary.texts[id_]), id_)):
        merge = makers[made][0]
        if len(makers[made]) > 1:
            symbols = _leaves(merge, tree)
            *_, (rank, _, _) = merge_steps(symbols, ranks, results)
            merge = vocabulary.merges[rank] if len(symbols) == 1 else merge
        tree[made] = merge._replace(made=made)
        halves = merge.left, merge.right
        needed[made] = max(ranks[halves], *(needed.get(half, -1) for half in halves))
    return sorted(tree.values(), key=lambda merge: needed[merge.made])


def _leaves(merge: MergeRule, tree: dict[int, MergeRule]) -> list[int]:
    """List the base symbols that a merge is made of, from left to right."""
    leaves, stack = [], [merge.right, merge.left]
    while stack:
        token = stack.pop()
        if token in tree:
            stack += tree[token].right, tree[token].left
        else:
            leaves.append(token)
    return leaves
