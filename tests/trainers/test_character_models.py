"""The models that merge characters: their alphabets, merges and worked examples."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_spark.errors import BpeSparkError
from bpe_spark.trainers.bpe.reference import train_reference
from bpe_spark.trainers.criteria import UNLIMITED, Criteria
from tests.trainers.support import alphabet_of, learn, train

pytestmark = pytest.mark.kernel

SENNRICH = {b"low": 5, b"lower": 2, b"newest": 6, b"widest": 3}
units = ["a", "b", "c", "ab", "aab", "é", "河", "😀", " ", "\n", "▁", "#", "</w>", "<unk>", "[UNK]"]
runs = st.builds(lambda unit, times: unit * times, st.sampled_from(units), st.integers(1, 5))
words = st.lists(runs, min_size=1, max_size=5).map(lambda parts: "".join(parts).encode())
tables = st.dictionaries(words, st.integers(1, 4), min_size=1, max_size=20)
MODELS = [
    *(("char-bpe", end, o) for end in ("separate", "attached", "none") for o in ("ids", "lexical")),
    ("sentencepiece-bpe", "none", "ids"),
    ("sentencepiece-bpe", "none", "lexical"),
    ("wordpiece", "none", "likelihood"),
    ("wordpiece", "none", "ratio"),
]


def merge_names(model):
    return [f"{model.names[left]} {model.names[right]}" for left, right in model.merges]


@pytest.mark.parametrize(("kind", "end_of_word", "order"), MODELS)
@settings(max_examples=80)
@given(
    counts=tables,
    min_frequency=st.integers(1, 3),
    longest=st.sampled_from([3, 7, UNLIMITED, UNLIMITED]),
    coverage=st.sampled_from([0.9, 1.0]),
    slices=st.integers(1, 3),
    max_pairs=st.sampled_from([2, 7, 1000]),
    done=st.integers(0, 30),
)
def test_merges_equal_the_reference_also_when_resumed(
    kind, end_of_word, order, counts, min_frequency, longest, coverage, slices, max_pairs, done
):
    alphabet = alphabet_of(counts, kind, end_of_word, coverage=coverage)
    reserved = frozenset([b"<unk>", b"[UNK]", b"ab"])
    criteria = Criteria(60, min_frequency, longest, reserved, (), alphabet.tokens, kind, order)
    expected = train_reference(counts, criteria, end_of_word)
    assert train(counts, criteria, slices, max_pairs, (), alphabet).merges == expected
    assert train(counts, criteria, slices, max_pairs, expected[:done], alphabet).merges == expected


@pytest.mark.parametrize("kind", ["char-bpe", "sentencepiece-bpe", "wordpiece"])
@given(counts=tables.filter(lambda counts: b"".join(counts).strip()))
def test_no_two_tokens_share_a_name(kind, counts):
    names = learn(counts, model=kind, vocab_size=400, min_frequency=1).names
    assert len(set(names)) == len(names)


def test_the_worked_example_of_classic_bpe():
    model = learn(SENNRICH, model="char-bpe", ties="lexical", vocab_size=11 + 5 + 2)
    assert model.alphabet_size == 11
    assert merge_names(model) == ["e s", "es t", "est </w>", "l o", "lo w"]


def test_the_worked_example_with_no_marker():
    model = learn({b"low": 5, b"lower": 2}, model="char-bpe", ties="lexical", end_of_word="none")
    assert merge_names(model) == ["l o", "lo w", "e r", "low er"]


def test_the_bare_ratio_prefers_rare_pairs():
    counts = {b"ab": 50, b"ac": 5, b"db": 5, b"xy": 2}
    assert merge_names(learn(counts, model="wordpiece"))[0] == "a ##b"
    assert merge_names(learn(counts, model="wordpiece", score="ratio"))[0] == "x ##y"


def test_coverage_and_the_initial_alphabet_decide_the_characters():
    counts = {b"a": 90, b"b": 5, b"c": 5, "▁".encode(): 100}
    alphabet = alphabet_of(counts, "unigram", coverage=0.975, initial="é")
    assert alphabet.tokens == (b" ", b"a", b"b", "é".encode())


def test_an_alphabet_larger_than_the_vocabulary_is_refused():
    with pytest.raises(BpeSparkError, match=r"at least 13.*character_coverage"):
        learn(SENNRICH, model="char-bpe", vocab_size=12)


def test_words_that_are_not_utf8_are_refused():
    with pytest.raises(BpeSparkError, match=r"b'a\\xff' in the word table is not UTF-8"):
        learn({b"ok": 1, b"a\xff": 2}, model="wordpiece")


def test_a_million_of_one_letter_in_wordpiece():
    model = learn({b"a" * 10**6: 1}, model="wordpiece", vocab_size=20)
    assert model.vocab_size == 20
