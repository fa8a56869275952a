"""Small models of characters, trained and random."""

import functools
import random
from collections import Counter
from dataclasses import replace

from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.models.kinds import KINDS
from bpe_spark.tokenizer.models.subword import WORD_END, WORD_START
from tests.tokenizer.support import sample_documents
from tests.trainers.support import learn

VARIANTS = {
    "separate": {"model": "char-bpe"},
    "attached": {"model": "char-bpe", "end_of_word": "attached"},
    "unmarked": {"model": "char-bpe", "end_of_word": "none"},
    "sentencepiece": {"model": "sentencepiece-bpe"},
    "no-fallback": {"model": "sentencepiece-bpe", "byte_fallback": False},
    "wordpiece": {"model": "wordpiece"},
}
NAMES = [*VARIANTS, "unigram", "unigram-no-fallback"]


@functools.cache
def subword_model(name):
    """Train a model that lacks the samples' rarest characters. Unigram's scores often tie."""
    if name.startswith("unigram"):
        model = subword_model("sentencepiece" if name == "unigram" else "no-fallback")
        rng = random.Random(0)
        scores = tuple(-rng.randint(1, 4) for _ in model.tokens)
        return replace(model, kind="unigram", merges=(), counts=(), scores=scores)
    options = VARIANTS[name]
    pre_tokenizer = PreTokenizer(KINDS[options["model"]].pattern)
    pieces = (piece for text in sample_documents() for piece in pre_tokenizer.split(text))
    counts = Counter(map(str.encode, pieces))
    return learn(counts, pre_tokenizer, vocab_size=700, character_coverage=0.97, **options)


def random_model(rng, name):
    """Make a model whose tokens of `a`, `b` and `é` overlap in every way. It may lack some."""
    shape = subword_model(name)
    alphabet = [b"a", b"b", "é".encode(), *[b" "] * shape.traits.keeps_spaces]
    if shape.kind == "wordpiece":
        alphabet += [WORD_START + symbol for symbol in alphabet]
    if shape.end_of_word == "attached":
        alphabet += [symbol + WORD_END for symbol in alphabet]
    tokens = [symbol for symbol in alphabet if rng.random() < 0.9] or alphabet
    tokens += [WORD_END] * (shape.end_of_word == "separate")
    merges = []
    for _ in range(rng.randrange(60)):
        left, right = (rng.randrange(1 + rng.randrange(len(tokens))) for _ in range(2))
        joined = tokens[left] + tokens[right]
        if joined not in tokens and WORD_START not in joined[1:] and WORD_END not in joined[:-1]:
            tokens.append(joined)
            merges.append((left, right))
    learned = {"merges": tuple(merges), "counts": (1,) * len(merges)}
    if shape.kind == "unigram":
        learned = {"scores": tuple(-rng.randint(1, 5) for _ in tokens)}
    return replace(shape, tokens=tuple(tokens), pre_tokenizer=PreTokenizer("none"), **learned)


def random_words(rng, lengths):
    return ["".join(rng.choices("aabbé ☃"[: rng.randint(1, 7)], k=length)) for length in lengths]
