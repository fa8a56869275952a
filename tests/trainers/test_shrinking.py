"""Which tokens stay, on small vocabularies in which a token has several merges."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest

from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.editing import with_only
from bpe_spark.tokenizer.encoder.reference import merge_word
from bpe_spark.tokenizer.io.tiktoken import model_of_ranks
from bpe_spark.trainers.criteria import BYTES
from bpe_spark.trainers.shrink import Shrinking


def model_of(tokens, ignore_merges=False):
    ranks = {token: id_ for id_, token in enumerate([*BYTES, *tokens])}
    return replace(model_of_ranks(ranks, PreTokenizer("none")), ignore_merges=ignore_merges)


def cuts(model, words):
    return {word: [model.tokens[id_] for id_ in merge_word(model, word)] for word in words}


def made_in(model, word):
    """Each token that the word's merges make, as tiktoken would merge it."""
    parts = [bytes([byte]) for byte in word]
    while joined := [
        (model.ids[left + right], at)
        for at, (left, right) in enumerate(itertools.pairwise(parts))
        if left + right in model.ids
    ]:
        id_, at = min(joined)
        parts[at : at + 2] = [model.tokens[id_]]
        yield model.tokens[id_]


def shrunk(model, words, size=None, pinned=()):
    counts = Counter()
    for word, count in words.items():
        for id_ in merge_word(model, word):
            counts[id_] += count
    kept = Shrinking(model, {*pinned}).kept([counts[n] for n in range(model.vocab_size)], size)
    return with_only(model, kept, None)


def random_case(seed):
    generator = random.Random(seed)
    spellings = [
        bytes(letters) for n in (2, 3, 4) for letters in itertools.product(b"abc", repeat=n)
    ]
    model = model_of(generator.sample(spellings, 60), ignore_merges=seed % 2 == 1)
    words = (bytes(generator.choices(b"abc", k=generator.randint(1, 9))) for _ in range(12))
    return model, {word: generator.randint(1, 50) for word in words}


@pytest.mark.parametrize("seed", range(60))
def test_the_words_are_cut_as_before_by_the_tokens_that_their_merges_make(seed):
    model, words = random_case(seed)
    small = shrunk(model, words)
    assert cuts(small, words) == cuts(model, words)
    assert small.tokens[:256] == BYTES and small.vocab_size < model.vocab_size
    if not model.ignore_merges:
        assert {*small.tokens[256:]} == {token for word in words for token in made_in(model, word)}


@pytest.mark.parametrize("seed", range(6))
def test_every_size_can_be_had_and_holds_the_smaller_ones(seed):
    model, words = random_case(seed)
    sizes = Shrinking(model, set()).sizes
    models = [shrunk(model, words, size) for size in sizes]
    assert [small.vocab_size for small in models] == list(range(256, 317))
    assert all({*small.tokens} < {*large.tokens} for small, large in itertools.pairwise(models))
    for small in models:
        assert all(b"".join(parts) == word for word, parts in cuts(small, words).items())


def test_a_token_is_worth_what_it_saves_inside_others_too():
    model, words = model_of([b"ab", b"xy", b"abc", b"zz"]), {b"abc": 5, b"ab": 2, b"xy": 6}
    by_size = [shrunk(model, words, size).tokens[256:] for size in (259, 258, 257)]
    assert by_size == [(b"ab", b"xy", b"abc"), (b"ab", b"xy"), (b"ab",)]


def test_a_pinned_token_stays_with_its_parts():
    model = model_of([b"ab", b"bc", b"abc"])
    assert shrunk(model, {b"x": 1}, pinned=[258]).tokens[256:] == (b"ab", b"abc")
    assert Shrinking(model, {258}).sizes == range(258, 260)
