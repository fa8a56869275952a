"""One string gets the IDs that it would get in a batch."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpe_spark import Tokenizer
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.encoder import short_text
from bpe_spark.tokenizer.models.byte_bpe import AddedToken
from tests.support import ROOT
from tests.tokenizer.support import small_model, texts

pytestmark = pytest.mark.kernel


def variant(rules, **changes):
    model = small_model()
    added = (*model.added_tokens, AddedToken(model.vocab_size, "<mask>", False, lstrip=True))
    return Tokenizer.from_model(replace(model, pre_tokenizer=rules, added_tokens=added, **changes))


TOKENIZERS = {
    "cl100k": lambda: variant(PreTokenizer("cl100k")),
    "deepseek": lambda: variant(PreTokenizer("deepseek")),
    "digits": lambda: variant(PreTokenizer("gpt2", digits="single")),
    "normalized": lambda: variant(PreTokenizer("kimi", ("nfc", "lowercase"))),
    "prefix space": lambda: variant(PreTokenizer("gpt2"), add_prefix_space=True),
    "superwords": lambda: variant(PreTokenizer("superword")),
    "char-bpe": lambda: Tokenizer.load(ROOT / "tests/stored/v1/tokenizers/char-bpe"),
}


@pytest.fixture(scope="module", params=TOKENIZERS)
def tokenizer(request):
    return TOKENIZERS[request.param]()


@given(texts, st.booleans())
def test_one_text_gets_its_batchs_ids(tokenizer, text, allow_special):
    options = {"allow_special": allow_special}
    assert [tokenizer.encode(text, **options)] == tokenizer.encode_batch([text], **options)


@pytest.mark.parametrize("unit", ["😀", "a1", "😀 ", "\x01\n"])
@pytest.mark.parametrize("beyond", [0, 1])
def test_the_longest_text_fits_the_buffers(tokenizer, unit, beyond):
    text = (unit * short_text.LONGEST_TEXT)[: short_text.LONGEST_TEXT + beyond]
    assert [tokenizer.encode(text)] == tokenizer.encode_batch([text])


def test_a_plain_text_makes_no_batch_while_the_cache_grows(monkeypatch):
    tokenizer, lines = TOKENIZERS["cl100k"](), []
    for first in range(0, 300_000, 100):
        lines.append(" ".join(f"{n:o}".translate(OCTAL_LETTERS) for n in range(first, first + 100)))
    expected = TOKENIZERS["cl100k"]().encode_batch(lines)
    monkeypatch.delattr(Tokenizer, "_encode")
    assert list(map(tokenizer.encode, lines)) == expected


OCTAL_LETTERS = str.maketrans("01234567", "etaoinsh")
