"""Merging a superword tokenizer's early merges and then its late ones changes no token."""

import random
from collections import Counter
from dataclasses import replace

import pytest
import tokenizers

from bpe_spark import Tokenizer
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.encoder.phrases import stages_of
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from tests.support import make_texts
from tests.trainers.support import learn

pytestmark = pytest.mark.kernel
PHRASES = PreTokenizer("superword")


def counted(texts, rules):
    return Counter(piece.encode() for text in texts for piece in rules.split(text))


def assert_same_as_the_library(model, texts):
    tokenizer = Tokenizer.from_model(model)
    library = tokenizers.Tokenizer.from_str(tokenizer.tokenizer_json().decode())
    assert tokenizer.encode_batch(texts) == [
        encoding.ids for encoding in library.encode_batch(texts)
    ]


@pytest.mark.parametrize("pattern", ["o200k", "gpt2", "superword"])
@pytest.mark.parametrize("ignore_merges", [False, True])
def test_trained_superwords(pattern, ignore_merges):
    texts, rules = make_texts(600), PreTokenizer(pattern)
    plain = learn(counted(texts, rules), rules, vocab_size=700)
    parent = replace(plain, pre_tokenizer=PHRASES)
    model = learn(counted(texts, PHRASES), PHRASES, parent, vocab_size=1500)
    assert len(stages_of(model).late.merged_ids) > 500
    others = [*make_texts(400, 1), "", "the river " * 30_000, "7 " * 40_000]
    assert_same_as_the_library(replace(model, ignore_merges=ignore_merges), others)


def test_merges_in_any_order():
    generator, staged = random.Random(0), Counter()
    texts = ["".join(generator.choices("ab. ", k=generator.randint(1, 70))) for _ in range(100)]
    for _ in range(40):
        model = learn(counted(generator.sample(texts, 9), PHRASES), PHRASES, vocab_size=275)
        merges = generator.sample(model.merges, len(model.merges))
        model = BpeModel(
            model.tokens, tuple(merges), PHRASES, ignore_merges=generator.random() < 0.5
        )
        staged[stages_of(model) is not None] += 1
        assert_same_as_the_library(model, texts)
    assert min(staged[True], staged[False]) > 3


def test_dropout_draws_on_all_merges():
    texts = make_texts(200)
    tokenizer = Tokenizer.from_model(learn(counted(texts, PHRASES), PHRASES, vocab_size=900))
    assert tokenizer.encode_batch(texts, dropout=1e-12) == tokenizer.encode_batch(texts)


def test_a_merge_that_is_repeated_late_has_its_late_rank():
    tokens = (*(bytes([byte]) for byte in range(256)), b"ab", b"bc", b"c ")
    model = BpeModel(tokens, tuple(map(tuple, (b"ab", b"bc", b"c ", b"ab"))), PHRASES)
    assert_same_as_the_library(model, ["abc", "ab abc ab"])
