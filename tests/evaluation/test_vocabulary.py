"""Vocabularies and merge prefixes, against tokenizers that are really truncated."""

import json
from itertools import chain

import numpy as np
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import models, pre_tokenizers, trainers

from bpe_spark import Tokenizer
from bpe_spark.evaluation.candidate import Candidate
from bpe_spark.evaluation.metrics import tokens_by_size
from bpe_spark.evaluation.vocabulary import Vocabulary
from tests.support import make_texts

TEXTS = make_texts(100)


def load(library):
    return Tokenizer.deserialize(library.to_str().encode())


def predicted(tokenizer, texts):
    ids = np.fromiter(chain.from_iterable(tokenizer.encode_batch(texts)), np.int64)
    uses = np.bincount(ids, minlength=tokenizer.vocab_size)
    return tuple(column.tolist() for column in tokens_by_size(Vocabulary.of(tokenizer), uses))


def truncated_count(library, merges, texts):
    document = json.loads(library.to_str())
    document["model"]["merges"] = document["model"]["merges"][:merges]
    shorter = tokenizers.Tokenizer.from_str(json.dumps(document))
    return sum(
        len(encoding.ids) for encoding in shorter.encode_batch(texts, add_special_tokens=False)
    )


def test_gpt2s_prefixes():
    library = tokenizers.Tokenizer.from_pretrained("openai-community/gpt2")
    sizes, tokens = predicted(load(library), TEXTS)
    assert (sizes[0], sizes[-1]) == (257, 50257)
    for merges in (0, 1, 767, 20000, 50000):
        assert tokens[merges] == truncated_count(library, merges, TEXTS)


@pytest.mark.parametrize(
    "marks", [{}, {"end_of_word_suffix": "</w>"}, {"continuing_subword_prefix": "##"}]
)
def test_prefixes_on_the_library(marks):
    library = tokenizers.Tokenizer(models.BPE(**marks))
    library.pre_tokenizer = pre_tokenizers.Whitespace() if marks else pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=1200, show_progress=False, **marks)
    library.train_from_iterator(TEXTS, trainer)
    tokenizer = load(library)
    assert tokenizer.engine == "tokenizers"
    sizes, tokens = predicted(tokenizer, TEXTS)
    assert sizes[-1] == library.get_vocab_size()
    for merges in range(0, len(sizes), 97):
        assert tokens[merges] == truncated_count(library, merges, TEXTS)


@settings(max_examples=60)
@given(
    st.lists(st.text("ab", min_size=2, max_size=4), unique=True, min_size=1),
    st.lists(st.text("ab", min_size=1, max_size=12), min_size=1, max_size=8),
)
def test_prefixes_where_a_token_has_several_merges_in_any_order(learned, texts):
    vocab = {token: id_ for id_, token in enumerate(["a", "b", *learned])}
    halves = [(token[:cut], token[cut:]) for token in learned for cut in range(1, len(token))]
    merges = [pair for pair in halves if vocab.keys() >= {*pair}]
    library = tokenizers.Tokenizer(models.BPE(vocab, merges))
    _, tokens = predicted(load(library), texts)
    assert tokens == sorted(tokens, reverse=True)
    assert {truncated_count(library, n, texts) for n in range(len(merges) + 1)} <= {*tokens}


def test_the_librarys_spellings_become_text():
    vocab = {"<unk>": 0, "▁a": 1, "▁": 2, "a": 3, "<0xC3>": 4, "<0xA9>": 5}
    library = tokenizers.Tokenizer(
        models.BPE(vocab, [("▁", "a")], unk_token="<unk>", byte_fallback=True)
    )
    library.pre_tokenizer = pre_tokenizers.Metaspace()
    candidate = Candidate("small", load(library))
    assert candidate.vocabulary.texts[1:] == [b" a", b" ", b"a", b"\xc3", b"\xa9"]
    assert candidate.vocabulary.traits().tolist() == [1, 0, 2, 2, 6, 6]
    assert [(piece["text"], piece["ids"]) for piece in candidate.pieces("aéz")] == [
        (" a", [1]),
        ("é", [4, 5]),
        ("<unk>", [0]),
    ]
