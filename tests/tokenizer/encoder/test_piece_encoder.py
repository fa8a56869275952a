"""Texts that end where a stride, a batch or a chunk of pieces does, and odd vocabularies."""

import random
from functools import cache
from itertools import pairwise

import pytest

from bpe_spark.arrays import Texts
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.scanners.blockwise import CHUNK_PIECES
from bpe_spark.tokenizer.encoder import reference
from bpe_spark.tokenizer.encoder.cached_pieces import _BATCH, _STRIDE
from bpe_spark.tokenizer.encoder.piece_encoder import PieceEncoder
from bpe_spark.tokenizer.models.byte_bpe import BpeModel

pytestmark = pytest.mark.kernel
# Hits, a word of too many tokens for an entry, a long one, and one that loses a byte.
WORDS = [b" a", b" ab", b" bbb", b" bbbbbbb", b" " + b"ab" * 20, b" adb"]


def model_of(longest=2):
    """Make a model in which runs of `a` double up to `longest`, and `d` has no token."""
    tokens, merges = [b" ", b"b", b"ab", b"a"], [(3, 1)]
    while len(tokens[-1]) < longest:
        merges.append((len(tokens) - 1,) * 2)
        tokens.append(tokens[-1] * 2)
    return BpeModel(tuple(tokens), tuple(merges), PreTokenizer("gpt2"))


def assert_encodes(model, documents, whole=False):
    """Check documents, each a list of pieces, against the reference: uncached, then cached."""
    merged = cache(lambda word: reference.merge_word(model, word))
    expected = [[id_ for word in words for id_ in merged(word)] for words in documents]
    texts, encoder = Texts.of(map(b"".join, documents)), PieceEncoder(model, whole=whole)
    dropped = sum(word.count(b"d") for words in documents for word in words)
    for _ in range(2):
        encoded = encoder.encode(texts)
        ids = encoded.ids.tolist()
        assert [ids[start:end] for start, end in pairwise(encoded.offsets.tolist())] == expected
        assert encoded.losses.get("dropped_bytes", 0) == dropped


@pytest.mark.parametrize("edge", [64, _STRIDE, _BATCH, CHUNK_PIECES])
@pytest.mark.parametrize("beyond", [-1, 0, 1])
def test_texts_and_empty_ones_at_an_edge(edge, beyond):
    words = random.Random(edge).choices(WORDS, [9, 9, 9, 1, 1, 1], k=edge + beyond)
    assert_encodes(model_of(), [[], words, [], []])
    assert_encodes(model_of(), [words[:-1], [], words[-1:], [], WORDS[:1], WORDS[-1:], []])


@pytest.mark.parametrize("word", [b" bbb", b" bbbbbbb", b"d"])
def test_whole_batches_of_one_kind_of_word(word):
    """The fullest hits, only misses, and no tokens at all."""
    assert_encodes(model_of(), [[word]] * (2 * _BATCH), whole=True)


@pytest.mark.parametrize("documents", [[], [[]], [[], []], [[b"d"], []]])
def test_no_tokens(documents):
    assert_encodes(model_of(), documents)


def test_a_word_longer_than_the_workspace_in_a_late_batch():
    words = random.Random(0).choices(WORDS, k=2 * _BATCH + 5)
    assert_encodes(model_of(), [words, [b" " + b"b" * 3000], words[:9]])


def test_a_vocabulary_with_tokens_longer_than_the_workspace():
    encoded = PieceEncoder(model_of(4096)).encode(Texts.of([b"a" * 4096, b"a" * 1025]))
    assert encoded.ids.tolist() == [15, 13, 3]
