"""Define training by merges in plain Python, recounting all pairs for each merge.

Tests compare the real trainer with this.
"""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import regex

from bpe_spark.tokenizer.models.kinds import KINDS
from bpe_spark.tokenizer.models.subword import WORD_END, WORD_START
from bpe_spark.trainers.criteria import Criteria, Merge

Pair = tuple[int, int]
Words = list[tuple[list[int], int]]
_UNKNOWN = -1


def train_reference(
    counts: Mapping[bytes, int], criteria: Criteria, end_of_word: str = "none"
) -> list[Merge]:
    tokens = list(criteria.base)
    ids = {token: id_ for id_, token in enumerate(tokens)}
    words = [
        ([ids.get(symbol, _UNKNOWN) for symbol in word], count)
        for piece, count in counts.items()
        for word in base_symbols(piece, criteria.kind, end_of_word)
    ]
    merges: list[Merge] = []
    while len(merges) < criteria.merges and (merge := best_merge(words, tokens, criteria)):
        words = [(merge_pair(word, merge[:2], len(tokens)), count) for word, count in words]
        tokens.append(tokens[merge.left] + tokens[merge.right])
        merges.append(merge)
    return merges


def base_symbols(piece: bytes, kind: str, end_of_word: str) -> list[list[bytes]]:
    """Split a piece into words, and spell each in base symbols."""
    if KINDS[kind].of_bytes:
        return [[bytes([byte]) for byte in piece]]
    text = piece.decode()
    parts = [text] if KINDS[kind].keeps_spaces else regex.findall(r"\S+", text)
    words = [[character.encode() for character in part] for part in parts]
    if KINDS[kind].marks_start:
        return [[WORD_START + word[0], *word[1:]] for word in words]
    if end_of_word == "attached":
        return [[*word[:-1], word[-1] + WORD_END] for word in words]
    return [[*word, WORD_END] for word in words] if end_of_word == "separate" else words


def best_merge(words: Words, tokens: list[bytes], criteria: Criteria) -> Merge | None:
    """Return the allowed pair that ranks first, or None if there is none."""
    singles = count_tokens(words)

    def rank(merge: Merge) -> tuple[Any, ...]:
        left, right, count = merge
        if criteria.order == "lexical":
            return -count, criteria.name(tokens[left]), criteria.name(tokens[right])
        if criteria.order == "ids":
            return -count, left, right
        return -score(criteria.order, count, singles[left], singles[right], total), left, right

    total = singles.total()
    candidates = [
        Merge(left, right, count)
        for (left, right), count in count_pairs(words).items()
        if count >= criteria.min_frequency
        and criteria.length(tokens[left] + tokens[right]) <= criteria.max_token_length
        and not criteria.forbids(tokens[left] + tokens[right])
    ]
    return min(candidates, key=rank, default=None)


def score(order: str, count: int, left_count: int, right_count: int, total: int) -> float:
    """Return WordPiece's score for a pair. p(ab) / (p(a) p(b)) equals `ratio * total`."""
    ratio = count / (float(left_count) * float(right_count))
    return ratio if order == "ratio" else count * math.log(ratio * total)


def count_tokens(words: Words) -> Counter[int]:
    tokens: Counter[int] = Counter()
    for word, count in words:
        for token in word:
            tokens[token] += count
    del tokens[_UNKNOWN]
    return tokens


def count_pairs(words: Words) -> Counter[Pair]:
    pairs: Counter[Pair] = Counter()
    for word, count in words:
        for pair in pairwise(word):
            if _UNKNOWN not in pair:
                pairs[pair] += count
    return pairs


def merge_pair(word: list[int], pair: Pair, token: int) -> list[int]:
    """Merge a pair from left to right: merging (1, 1) into 7 turns [1, 1, 1] into [7, 1]."""
    merged: list[int] = []
    for symbol in word:
        if merged and (merged[-1], symbol) == pair:
            merged[-1] = token
        else:
            merged.append(symbol)
    return merged
