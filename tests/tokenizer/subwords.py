"""Small models of characters, and whole texts encoded by the plain references."""

import functools
import random
from collections import Counter
from dataclasses import replace

from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.kinds import DEFAULT_PATTERNS
from tests.tokenizer.support import sample_documents
from tests.training.support import learn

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
    """It lacks the rarest characters of the samples. Unigram's few scores make many ties."""
    if name.startswith("unigram"):
        model, rng = (
            subword_model("sentencepiece" if name == "unigram" else "no-fallback"),
            random.Random(0),
        )
        scores = tuple(-rng.randint(1, 4) for _ in model.tokens)
        return replace(model, kind="unigram", merges=(), counts=(), scores=scores)
    options = VARIANTS[name]
    pre_tokenizer = PreTokenizer(DEFAULT_PATTERNS[options["model"]])
    pieces = (piece for text in sample_documents() for piece in pre_tokenizer.split(text))
    counts = Counter(map(str.encode, pieces))
    return learn(counts, pre_tokenizer, vocab_size=700, character_coverage=0.97, **options)
