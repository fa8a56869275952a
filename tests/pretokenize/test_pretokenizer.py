from importlib import resources
from itertools import accumulate

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import pre_tokenizers

from bpe_spark.arrays import Texts
from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.patterns import DIGIT_SPLITS, UNICODE_VERSION
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.scanners import adjacent, blockwise, compiled
from tests.pretokenize.patterns import ALL_PATTERNS, NAMED_PATTERNS, SIMPLE_PATTERNS
from tests.pretokenize.support import (
    ASCII,
    WIDE,
    characters_of_used_planes,
    every_character,
    library_pieces,
    oniguruma_pieces,
    random_texts,
    split_step,
)

pytestmark = pytest.mark.kernel
each_pattern = pytest.mark.parametrize("pattern", ALL_PATTERNS)


@each_pattern
@pytest.mark.parametrize("alphabet", [ASCII, ASCII * 8 + WIDE, ASCII + WIDE], ids=len)
def test_scanner_equals_the_regex(pattern, alphabet):
    scanner, reference = PreTokenizer(pattern), regex.compile(ALL_PATTERNS[pattern])
    for text in random_texts(alphabet, 4000 if pattern in NAMED_PATTERNS else 1000, seed=1):
        assert scanner.split(text) == reference.findall(text)


@each_pattern
@settings(max_examples=300)
@given(st.lists(st.text() | st.sampled_from(ASCII + WIDE)).map("".join))
def test_scanner_equals_oniguruma(pattern, text):
    assert PreTokenizer(pattern).split(text) == oniguruma_pieces(pattern, text)


def test_every_code_point_has_the_class_that_oniguruma_gives_it():
    text = "".join(f"a{char}Aa.{char}{char}1 " for char in characters_of_used_planes())
    assert PreTokenizer("o200k").split(text) == oniguruma_pieces("o200k", text)
    text = "".join(every_character())
    assert PreTokenizer("gpt2").split(text) == oniguruma_pieces("gpt2", text)


@pytest.mark.parametrize(
    "rare", [[], WIDE, [*"\0\x1c\x7f\xad\u200b\u3040あ\u30fb\u9fa5\u9fa6€"]], ids=len
)
def test_deepseeks_scanner_equals_its_three_splits_in_the_library(rare):
    scanner = PreTokenizer("deepseek")
    library = pre_tokenizers.Sequence(list(map(split_step, scanner.regexes)))
    texts = [*random_texts([*ASCII * 4, *rare], 2000, seed=3)]
    texts += random_texts([*"aZ1. \n", *rare], 2000, seed=4)
    for text in texts:
        assert scanner.split(text) == library_pieces(library, text)


def test_the_table_is_of_the_version_that_we_record():
    table = resources.files("bpe_spark.pretokenize").joinpath("unicode.txt").read_text()
    assert table.startswith(f"# Unicode {UNICODE_VERSION}:")


@pytest.mark.parametrize("pattern", [*ALL_PATTERNS, r"\p{L}+|\d"])
def test_pieces_stay_inside_their_text_across_chunks(pattern, monkeypatch):
    for module in (adjacent, blockwise, compiled):
        monkeypatch.setattr(module, "CHUNK_PIECES", 1000)
    scanner = PreTokenizer(pattern)
    documents = list(random_texts(ASCII * 4 + WIDE, 3000, seed=2))
    texts = Texts.of(document.encode() for document in documents)
    chunks = [bounds.tolist() for bounds in scanner.chunks(texts)]
    pieces = [
        texts.data[bounds[i] : bounds[i + 1]].tobytes().decode()
        for bounds in chunks
        for i in range(len(bounds) - 1)
    ]
    assert len(chunks) > 1
    assert pieces == [piece for document in documents for piece in scanner.split(document)]


def test_sentencepiece_bounds_depend_on_two_characters_alone():
    split = PreTokenizer("sentencepiece").split
    for text in random_texts(ASCII + WIDE, 200, seed=5):
        bounds = [end for end in range(1, len(text)) if len(split(text[end - 1 : end + 1])) == 2]
        assert list(accumulate(map(len, split(text))))[:-1] == bounds


def test_bert_equals_the_librarys_step_on_every_code_point():
    for text in ["a".join(every_character()), *random_texts(ASCII + WIDE, 500, seed=6)]:
        words = [
            piece for piece in PreTokenizer("bert").split(text) if not regex.match(r"\s", piece)
        ]
        assert words == library_pieces(pre_tokenizers.BertPreTokenizer(), text)


@pytest.mark.parametrize("pattern", SIMPLE_PATTERNS)
def test_a_simple_pattern_equals_oniguruma_on_every_character(pattern):
    text = "a".join(characters_of_used_planes()) + "1".join(every_character()[:0x20000])
    assert PreTokenizer(pattern).split(text) == oniguruma_pieces(pattern, text)


def test_the_bert_regex_means_the_same_to_both_engines():
    splitter, text = PreTokenizer("bert"), "a".join(characters_of_used_planes())
    assert splitter.split(text) == regex.findall(splitter.regex, text)


@pytest.mark.parametrize("pattern", [*ALL_PATTERNS, r"\p{L}+|\d\d"])
@pytest.mark.parametrize("digits", DIGIT_SPLITS)
def test_digits_are_set_apart_as_the_library_does(pattern, digits):
    first = pre_tokenizers.Digits(individual_digits=digits == "single")
    if digits == "triples":
        first = split_step(r"\p{N}{1,3}")
    steps = pre_tokenizers.Sequence([first, split_step(pattern)])
    newest_digit = "\U00011de0" if pattern in ALL_PATTERNS else "7"
    for text in random_texts([*ASCII, *WIDE, newest_digit], 200, seed=7):
        assert PreTokenizer(pattern, digits=digits).split(text) == library_pieces(steps, text)


def test_text_that_a_regex_does_not_match_is_kept():
    assert PreTokenizer(r"\p{L}+").split("12 naïve, café!") == ["12 ", "naïve", ", ", "café", "!"]


def test_a_named_regex_spelt_out_runs_compiled():
    assert PreTokenizer(NAMED_PATTERNS["cl100k"]).pattern == "cl100k"


@pytest.mark.parametrize(
    ("pattern", "cause"), [("gpt-4", "no pattern named"), ("(a", "not a valid")]
)
def test_a_bad_pattern_is_refused(pattern, cause):
    with pytest.raises(BpeSparkError, match=cause):
        PreTokenizer(pattern)
