"""The definition of BPE training: recount everything for every merge. Tests hold the rest to it."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

from bpe_spark.tokenizer.alphabet import BYTE_ORDER
from bpe_spark.training.goal import Goal, Merge

Pair = tuple[int, int]


def train_reference(counts: Mapping[bytes, int], goal: Goal) -> list[Merge]:
    tokens = [bytes([byte]) for byte in BYTE_ORDER]
    words = [([BYTE_ORDER.index(byte) for byte in word], count) for word, count in counts.items()]
    merges: list[Merge] = []
    while len(merges) < goal.merges:
        candidates = [
            (-count, left, right)
            for (left, right), count in count_pairs(words).items()
            if count >= goal.min_frequency
            and len(tokens[left] + tokens[right]) <= goal.max_token_length
            and tokens[left] + tokens[right] not in goal.reserved
        ]
        if not candidates:
            break
        negated_count, left, right = min(candidates)
        words = [(merge_pair(word, (left, right), len(tokens)), count) for word, count in words]
        tokens.append(tokens[left] + tokens[right])
        merges.append(Merge(left, right, -negated_count))
    return merges


def count_pairs(words: list[tuple[list[int], int]]) -> Counter[Pair]:
    pairs: Counter[Pair] = Counter()
    for word, count in words:
        for pair in pairwise(word):
            pairs[pair] += count
    return pairs


def merge_pair(word: list[int], pair: Pair, token: int) -> list[int]:
    """From left to right: merging (1, 1) into 7 turns [1, 1, 1] into [7, 1]."""
    merged: list[int] = []
    for symbol in word:
        if merged and (merged[-1], symbol) == pair:
            merged[-1] = token
        else:
            merged.append(symbol)
    return merged
