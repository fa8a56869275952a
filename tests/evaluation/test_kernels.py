"""The kernels and the sums, against plain Python."""

import math
from fractions import Fraction

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from bpe_spark.arrays import Texts, offsets_of
from bpe_spark.evaluation.candidate import short_names
from bpe_spark.evaluation.kernels import RoundTrip, count_characters_and_words, count_tokens
from bpe_spark.evaluation.metrics import script_of
from bpe_spark.evaluation.sums import GroupSums, LargestGroups

pytestmark = pytest.mark.kernel

LETTERS_TO_A_WORD = {r"\p{Han}": 2, r"[\p{Hiragana}\p{Katakana}]": 3, r"[\p{Thai}\p{Khmer}]": 4}
UNSPACED = rf"(?=\p{{L}})(?:{'|'.join(LETTERS_TO_A_WORD)})"
texts = st.lists(st.text("aZ9é'-. \n\u00a0\u3000\u0301河𠀋のカｶก\u0e31ក한я😀。\x00"), max_size=5)


def batch(strings):
    return Texts.of(string.encode() for string in strings)


def words_in(text):
    spans = regex.split(rf"\s|{UNSPACED}", text)
    parts = sum(
        Fraction(len(regex.findall(rf"(?=\p{{L}}){script}", text)), letters)
        for script, letters in LETTERS_TO_A_WORD.items()
    )
    return sum(bool(regex.search(r"[\p{L}\p{N}]", span)) for span in spans) + math.ceil(parts)


@given(texts)
def test_characters_and_words(strings):
    characters, words = count_characters_and_words(batch(strings))
    assert characters.tolist() == list(map(len, strings))
    assert words.tolist() == list(map(words_in, strings))


@given(st.lists(st.lists(st.integers(0, 7)), max_size=5))
def test_tokens_by_id_and_by_trait(documents):
    ids = np.array([id_ for document in documents for id_ in document], np.uint32)
    uses, traits = np.ones(8, np.int64), np.arange(8, dtype=np.uint8)
    counts = count_tokens(ids, offsets_of(list(map(len, documents))), traits, uses)
    assert (uses - 1).tolist() == np.bincount(ids, minlength=8).tolist()
    assert counts.tolist() == [
        [sum(id_ >> bit & 1 for id_ in document) for document in documents] for bit in range(3)
    ]


@given(st.lists(st.tuples(*[st.text("aéè河 \n", max_size=4)] * 3), min_size=1, max_size=5))
def test_round_trips(triples):
    pairs = [(start + text, start + decoded) for start, text, decoded in triples]
    trip = RoundTrip(*map(batch, zip(*pairs, strict=True)))
    for row, (text, decoded) in enumerate(pairs):
        alike = "".join(text.split()) == "".join(decoded.split())
        assert trip.failed[row] == (text != decoded)
        assert trip.whitespace_only[row] == (alike and text != decoded)
        if text != decoded:
            before, after, changed = trip.excerpts(row)
            assert before + after == text
            assert (before + changed).replace(" ", "").replace("\n", "") == "".join(decoded.split())
            assert after[:1] != changed[:1]


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 2)), min_size=1), st.integers(1, 4))
def test_the_groups_kept_do_not_depend_on_the_reducers(groups, most):
    reducers = [LargestGroups(most, {"0"}) for _ in range(3)]
    for name, (size, reducer) in enumerate(groups):
        reducers[reducer].add(str(name), GroupSums(np.array([1, size])))
    for other in reducers[1:]:
        reducers[0].update(other)
    kept, rest = reducers[0].result()

    by_size = sorted(map(str, range(1, len(groups))), key=lambda n: (-groups[int(n)][0], n))
    assert kept.keys() == {"0", *by_size[: most - 1]}
    rows = [*kept.values(), *([rest] if rest else [])]
    assert sum(row.nbytes for row in rows) == sum(size for size, _ in groups)
    assert sum(row.groups for row in rows) == len(groups)


def test_scripts():
    expected = {
        " the": "Latin",
        "(Река": "Cyrillic",
        "河の": "Han",
        "ー": "Kana",
        "ा": "Devanagari",
    }
    expected |= {" 42": "digits", "\n ": "whitespace", "😀": "symbols", "ᚠ": "other scripts"}
    assert {text: script_of(text.encode()) for text in expected} == expected
    assert script_of("河".encode()[:2]) == "partial UTF-8"


def test_tokenizers_get_short_names_of_their_own():
    paths = ["org/gpt2", "a/x/32k/", "b/x/32k", "out/run/tokenizer/tokenizer.json", "org/gpt2"]
    names = ["gpt2", "a/x/32k", "b/x/32k", "run/tokenizer/tokenizer.json", "gpt2 (2)"]
    assert short_names(paths) == names
