"""Extending a BPE keeps its IDs, and adds tokens that its encoder can reach."""

from collections import Counter
from dataclasses import replace

import pytest
from tokenizers import Tokenizer as PeerTokenizer

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.arrays import Texts
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.encoder.piece_encoder import PieceEncoder
from bpe_spark.trainers.parent import parent_model
from tests.support import make_texts
from tests.trainers.support import learn

pytestmark = pytest.mark.kernel
TEXTS = make_texts(600)


def parent_named(name):
    return parent_model(Tokenizer.load(name), name)


def words_of(pre_tokenizer):
    return Counter(word.encode() for text in TEXTS for word in pre_tokenizer.split(text))


def spelled_merges(model):
    return [(model.tokens[left], model.tokens[right]) for left, right in model.merges]


def test_extending_our_own_gives_the_merges_of_training_the_larger_size():
    words = words_of(PreTokenizer())
    small, large = (learn(words, vocab_size=size) for size in (800, 1600))
    extended = learn(words, parent=small, vocab_size=1600, slices=2)
    assert spelled_merges(extended) == spelled_merges(large)
    assert extended.counts == large.counts
    assert (extended.vocab_size, extended.eos) == (1600, "<|endoftext|>")
    assert extended.special_tokens == {"<|endoftext|>": 799}


@pytest.mark.parametrize(
    "name",
    ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m"],
)
def test_a_foreign_tokenizer_keeps_its_ids_and_gains_reachable_tokens(name):
    parent = parent_named(name)
    size, rules = parent.vocab_size + 500, parent.pre_tokenizer
    model = learn(words_of(rules), rules, parent, vocab_size=size, special_tokens=["<|new|>"])
    assert model.vocab_size == size
    assert model.decoded_tokens[: parent.vocab_size] == parent.decoded_tokens
    assert model.merges[: len(parent.merges)] == parent.merges
    assert model.special_tokens == parent.special_tokens | {"<|new|>": size - 1}
    assert all(bytes([byte]) in model.ids for byte in range(256))

    whole_words = replace(model, pre_tokenizer=PreTokenizer("none"))
    new_ids = range(parent.vocab_size, size - 1)
    encoded = PieceEncoder(whole_words).encode(Texts.of(model.tokens[id_] for id_ in new_ids))
    assert encoded.ids.tolist() == list(new_ids)

    extended = Tokenizer.from_model(model)
    peer = PeerTokenizer.from_str(extended.tokenizer_json().decode())
    ids = extended.encode_batch(TEXTS)
    assert ids == [row.ids for row in peer.encode_batch(TEXTS, add_special_tokens=False)]
    assert sum(map(len, ids)) < sum(map(len, Tokenizer.from_model(parent).encode_batch(TEXTS)))


def test_what_cannot_be_extended_is_refused(tmp_path):
    with pytest.raises(BpeSparkError, match="cannot be extended or shrunk: it is a wordpiece"):
        parent_named("google-bert/bert-base-uncased")
    parent = parent_named("openai-community/gpt2")
    with pytest.raises(BpeSparkError, match="at least 50,257"):
        learn({b"ab": 2}, parent=parent, vocab_size=1000)
    with pytest.raises(BpeSparkError, match="has the ordinary token 'hello'"):
        learn({b"ab": 2}, parent=parent, vocab_size=60_000, special_tokens=["hello"])
