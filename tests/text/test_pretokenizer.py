import random
import sys
from importlib import resources

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Regex, pre_tokenizers

from bpe_spark.arrays import Texts
from bpe_spark.errors import BpeSparkError
from bpe_spark.text.patterns import NAMED_PATTERNS, UNICODE_VERSION
from bpe_spark.text.pretokenizer import PreTokenizer

pytestmark = pytest.mark.kernel
each_pattern = pytest.mark.parametrize("pattern", NAMED_PATTERNS)

ASCII = [*"aabstdmSTDAZ019  \n\n\r\t\v\x1c\0//.,'-_", "re", "ve", "ll", "LL", "    ", "1234567"]
WIDE = [*"éÉǅʰ中字。，ſ\u0301\u093eक٣½²\x85\xa0\u2028\u3000😀\U0001d400\U00020000’한", "'ſ"]


def oniguruma_pieces(pattern, text):
    split = pre_tokenizers.Split(Regex(PreTokenizer(pattern).regex), "isolated")
    return [piece for piece, _ in split.pre_tokenize_str(text)]


def random_texts(alphabet, count, seed):
    generator = random.Random(seed)
    for _ in range(count):
        few = generator.sample(alphabet, generator.randint(2, len(alphabet)))
        yield "".join(generator.choices(few, k=generator.randint(0, 150)))


@each_pattern
@pytest.mark.parametrize("alphabet", [ASCII, ASCII * 8 + WIDE, ASCII + WIDE], ids=len)
def test_scanner_equals_the_regex(pattern, alphabet):
    scanner, reference = PreTokenizer(pattern), regex.compile(NAMED_PATTERNS[pattern])
    for text in random_texts(alphabet, 4000, seed=1):
        assert scanner.split(text) == reference.findall(text)


@each_pattern
@settings(max_examples=300)
@given(st.lists(st.text() | st.sampled_from(ASCII + WIDE)).map("".join))
def test_scanner_equals_oniguruma(pattern, text):
    assert PreTokenizer(pattern).split(text) == oniguruma_pieces(pattern, text)


def test_every_code_point_has_the_class_that_oniguruma_gives_it():
    chars = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    text = "".join(f"a{char}Aa.{char}{char}1 " for char in chars[:0x33500] + chars[0xDF800:0xDFA00])
    assert PreTokenizer("o200k").split(text) == oniguruma_pieces("o200k", text)
    text = "".join(chars)
    assert PreTokenizer("gpt2").split(text) == oniguruma_pieces("gpt2", text)


def test_the_table_is_of_the_version_that_we_record():
    table = resources.files("bpe_spark.text").joinpath("unicode_classes.txt").read_text()
    assert table.startswith(f"# Unicode {UNICODE_VERSION}:")


@pytest.mark.parametrize("pattern", [*NAMED_PATTERNS, r"\p{L}+|\d"])
def test_pieces_stay_inside_their_text_across_chunks(pattern):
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


@each_pattern
def test_cutting_at_a_seam_changes_no_piece(pattern):
    scanner, cuts = PreTokenizer(pattern), 0
    for text in random_texts(ASCII + WIDE, 1000, seed=3):
        data, seam = text.encode(), 0
        while (seam := scanner.find_seam(data, seam)) is not None:
            halves = scanner.split(data[:seam].decode()) + scanner.split(data[seam:].decode())
            assert halves == scanner.split(text)
            cuts += 1
    assert cuts > 1000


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
