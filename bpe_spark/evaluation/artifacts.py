"""How a tokenizer cuts numbers, and what case and a leading space do to a word."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

import regex

from bpe_spark.errors import readable
from bpe_spark.evaluation.candidate import Candidate
from bpe_spark.evaluation.folder import Json

_NUMBERS = ("42", "380", "381", "2024", "1234567", "3.14159", "1,000,000", "2024-12-31")
_MOST_DIGITS, _NUMBERS_TRIED = 10, 200
_WORD = regex.compile(r"(?<![\p{L}\p{M}])\p{Ll}{5,12}(?![\p{L}\p{M}])")
_WORDS_TRIED, _WORDS_SHOWN = 200, 2
_STAND_IN_WORDS = ("hello", "world")
_FORMS = (" word", "word", " Word", " WORD")


def describe_numbers(candidate: Candidate) -> Json:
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
    """The most frequent words in lower case, or stand-ins if the texts have none."""
    counts = Counter(word for text in texts for word in _WORD.findall(text))
    return [word for word, _ in counts.most_common(_WORDS_TRIED)] or list(_STAND_IN_WORDS)


def describe_word_forms(candidate: Candidate, words: Sequence[str]) -> Json:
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
