import itertools
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_spark.arrays import PADDING, Texts
from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.patterns import NORMALIZERS
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.unicode import code_points
from tests.pretokenize.support import (
    ASCII,
    LIBRARY_NORMALIZERS,
    UNSTABLE,
    WIDE,
    characters_of_used_planes,
    every_character,
    random_texts,
)

pytestmark = pytest.mark.kernel
SEQUENCES = [steps for size in (1, 2) for steps in itertools.permutations(NORMALIZERS, size)]


def assert_equal_to_the_library(steps, documents):
    normalizer, expected = PreTokenizer(normalize=steps), documents
    for step in steps:
        expected = list(map(LIBRARY_NORMALIZERS[step].normalize_str, expected))
    texts, changed = normalizer.normalized(Texts.of(map(str.encode, documents)))
    for index, (document, data) in enumerate(zip(documents, texts.to_list(), strict=True)):
        assert data.decode() == normalizer.normalize_string(document) == expected[index]
    assert changed.tolist() == [i for i, old in enumerate(documents) if old != expected[i]]
    assert len(texts.data) >= texts.nbytes + PADDING


def documents_of(items):
    return ["".join(items[start : start + 50]) for start in range(0, len(items), 50)]


@pytest.mark.parametrize("step", NORMALIZERS)
def test_every_code_point(step):
    assert_equal_to_the_library([step], documents_of(every_character()))


@pytest.mark.parametrize("step", ["nfc", "nfkc"])
def test_every_character_among_marks_and_decomposed(step):
    chars = characters_of_used_planes()
    among_marks = [f"a\u0345{char}\u0334\u0301" for char in chars]
    decomposed = [unicodedata.normalize("NFD", char) for char in chars]
    assert_equal_to_the_library([step], documents_of(among_marks + decomposed))


@pytest.mark.parametrize("steps", SEQUENCES, ids="-".join)
def test_generated_text(steps):
    alphabets = [UNSTABLE, ASCII * 20 + UNSTABLE, ASCII + WIDE + UNSTABLE, ASCII]
    documents = [text for alphabet in alphabets for text in random_texts(alphabet, 400, seed=4)]
    assert_equal_to_the_library(steps, documents)


_normalizing = st.sampled_from([chr(code) for code in code_points("normalizing") if code < 0x3400])


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(NORMALIZERS), max_size=3),
    st.lists(st.text() | st.text(_normalizing | st.sampled_from(UNSTABLE))),
)
def test_any_text_under_any_steps(steps, documents):
    assert_equal_to_the_library(steps, documents)


def test_text_that_grows_elevenfold_and_a_long_run_of_marks():
    assert_equal_to_the_library(["nfkc"], ["ﷺ" * 1000, "a" + "\u0345\u0301\u0334" * 3000])
    assert_equal_to_the_library(["lowercase"], ["İȺ" * 1000])


def test_a_mark_never_joins_the_text_before():
    assert_equal_to_the_library(["nfc"], ["e", "\u0301", "", "\u1100", "\u1161"])


def test_there_is_no_final_sigma():
    assert PreTokenizer(normalize=["lowercase"]).normalize_string("ΟΔΟΣ") == "οδοσ"


def test_an_unknown_normalizer_is_refused():
    with pytest.raises(BpeSparkError, match="nfc, nfkc, lowercase"):
        PreTokenizer(normalize=["nfd"])
