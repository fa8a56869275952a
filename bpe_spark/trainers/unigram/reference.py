"""Unigram's seed and expected counts in plain Python. Tests hold the kernels to them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from itertools import groupby

from bpe_spark.trainers.unigram.seed import Seeder


def seed(words: Mapping[str, int], seeder: Seeder) -> dict[str, int]:
    """Return the tokens that training starts from, beside the alphabet, with their counts."""
    criteria = seeder.criteria
    counts: Counter[str] = Counter()
    for run, count in _runs(words, {character.decode() for character in criteria.base}):
        for length in range(2, seeder.most_characters + 1):
            for start in range(len(run) - length + 1):
                counts[run[start : start + length]] += count
    ranked = [
        string
        for string in sorted(counts, key=lambda string: (-counts[string], len(string), string))
        if counts[string] >= criteria.min_frequency
        and len(string.encode()) <= criteria.max_token_length
    ]
    allowed = [string for string in ranked[: seeder.room] if not criteria.forbids(string.encode())]
    inner = {part for s in allowed for part in (s[1:], s[:-1]) if counts[part] == counts[s]}
    chosen = [string for string in allowed if string not in inner][: seeder.size]
    chosen += [string for string in allowed if string in inner][
        : max(criteria.merges - len(chosen), 0)
    ]
    return {string: counts[string] for string in chosen}


def expected_counts(words: Mapping[str, int], chances: Mapping[str, float]) -> dict[str, float]:
    """Return each token's expected count, summed in decimals so that no word underflows."""
    longest = max(map(len, chances), default=0)
    counts: dict[str, Decimal] = defaultdict(Decimal)
    for run, count in _runs(words, chances):
        spans = [
            (start, end, Decimal(chances[run[start:end]]))
            for start in range(len(run))
            for end in range(start + 1, min(start + longest, len(run)) + 1)
            if run[start:end] in chances
        ]
        before, after = [Decimal(0)] * (len(run) + 1), [Decimal(0)] * (len(run) + 1)
        before[0] = after[-1] = Decimal(1)
        for start, end, chance in spans:
            before[end] += before[start] * chance
        for start, end, chance in reversed(spans):
            after[start] += chance * after[end]
            counts[run[start:end]] += count * before[start] * chance * after[end] / before[-1]
    return {token: float(counts[token]) for token in chances}


def _runs(words: Mapping[str, int], alphabet: Collection[str]) -> Iterator[tuple[str, int]]:
    """Yield each stretch of a word that is all in the alphabet, with the word's count."""
    for word, count in words.items():
        for known, run in groupby(word, alphabet.__contains__):
            if known:
                yield "".join(run), count
