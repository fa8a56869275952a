"""Small models of every kind, trained on text that is awkward for other libraries' formats."""

import functools
import math
import random
from collections import Counter
from dataclasses import replace

from hypothesis import strategies as st

from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.models.subword import SCORE_UNIT
from tests.tokenizer.support import EOS, FRAGMENTS
from tests.trainers.support import learn

PAD = "<|päd 1|>"
LEARNED = [
    *FRAGMENTS,
    *["##ing", "#", "##", "ing", "</w>", "</w", "<unk>", "[UNK]", "@@", "<0xE2>", "1234567", PAD],
    *[
        "ΟΔΟΣ",
        "İ",
        "ﬁ",
        "［UNK］",
        "＜unk＞",
        "\x1c",
        "\x85",
        "\u2028",
        "\ufffd",
        "\ufeff",
        "$",
        "¿",
    ],
]
UNSEEN = ["☃", "𝔘", "\U000e0001", "ʘʘ", "Z", "\u0489"]
_FRAGMENTS = st.sampled_from(LEARNED) | st.sampled_from(UNSEEN) | st.text("abc #<>\né1", max_size=6)
awkward_texts = st.lists(_FRAGMENTS, max_size=20).map("".join)


def documents_of(fragments, count, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(fragments, k=rng.randrange(30))) for _ in range(count)]


DOCUMENTS = [*LEARNED, *UNSEEN, *documents_of(LEARNED + UNSEEN, 100, seed=1)]


def words_of(documents, rules):
    pieces = (rules.split(rules.normalize_string(text)) for text in documents)
    return Counter(piece.encode() for text_pieces in pieces for piece in text_pieces)


@functools.cache
def model_of(kind, pattern, normalize=(), digits=None, without="", **options):
    """Train a model that never sees the characters in `without`.

    Unigram's scores are whole numbers, so many tie.
    """
    rules = PreTokenizer(pattern, normalize, digits)
    unseen = dict.fromkeys(map(ord, without))
    words = words_of((text.translate(unseen) for text in documents_of(LEARNED, 150)), rules)
    options = {"vocab_size": 800, "special_tokens": (EOS, PAD)} | options
    if kind != "unigram":
        return learn(words, rules, model=kind, **options)
    model = learn(words, rules, model="sentencepiece-bpe", **options)
    rng = random.Random(0)
    scores = [-rng.randint(2, 4) * math.isqrt(len(token)) * SCORE_UNIT for token in model.tokens]
    return replace(model, kind=kind, merges=(), counts=(), scores=tuple(scores))
