"""The models of characters encode as the plain reference does, and decode as documented."""

import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_spark.arrays import Texts
from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.encoder.reference import encode_piece
from bpe_spark.tokenizer.models.subword import WORD_START, SubwordModel
from bpe_spark.tokenizer.tokenizer import Tokenizer
from tests.tokenizer.subwords import NAMES, random_model, random_words, subword_model
from tests.tokenizer.support import EOS, sample_documents, texts

pytestmark = pytest.mark.kernel

AWKWARD = ["", " ", " the", "the ", "▁", "▁the ▁", "\0", "a\x1c\x85b", "<unk>", "\U0010ffff"]


def tokenizer_of(name, **changes):
    return Tokenizer.from_model(replace(subword_model(name), **changes))


def losses_of(tokenizer, documents, **options):
    return tokenizer.encode_texts(Texts.of(map(str.encode, documents)), **options).losses


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("pattern", [None, "o200k", "none", "."])
def test_texts_and_pieces_equal_the_reference(name, pattern):
    model = subword_model(name)
    model = replace(model, pre_tokenizer=PreTokenizer(pattern)) if pattern else model
    tokenizer = pickle.loads(pickle.dumps(Tokenizer.from_model(model)))
    documents = sample_documents(12, seed=1) + AWKWARD
    expected = [
        [(piece.encode(), encode_piece(model, piece)) for piece in model.pre_tokenizer.split(text)]
        for text in documents
    ]
    assert list(map(tokenizer.pieces, documents)) == expected
    assert tokenizer.encode_batch(documents) == [
        [id_ for _, ids in pieces for id_ in ids] for pieces in expected
    ]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("seed", range(8))
def test_random_vocabularies_equal_the_reference(name, seed):
    rng = random.Random(seed)
    model, words = random_model(rng, name), random_words(rng, [*range(70), *range(12)])
    expected = [encode_piece(model, word) for word in words]
    tokenizer = Tokenizer.from_model(model)
    assert tokenizer.encode_batch(words * 2) == expected * 2
    unknown = sum(ids.count(model.unknown_id) for ids in expected)
    assert losses_of(tokenizer, words).get("unknown_tokens", 0) == unknown


@pytest.mark.parametrize("pattern", ["none", "."])
def test_a_word_may_give_more_ids_than_it_has_bytes(pattern):
    model = replace(subword_model("separate"), pre_tokenizer=PreTokenizer(pattern))
    tokenizer, word = Tokenizer.from_model(model), encode_piece(model, "☃")
    assert len(word) == 2
    for count in (1, 511, 512, 513, 5000) * 2:
        assert tokenizer.encode(" ".join("$" * count)) == word * count
    assert len(tokenizer.encode("$" * 1024)) == (1025 if pattern == "none" else 2048)


@pytest.mark.parametrize("kind", ["char-bpe", "sentencepiece-bpe", "wordpiece", "unigram"])
@pytest.mark.parametrize("segmentation", ["default", "shortest"])
def test_a_million_of_one_letter_with_very_long_tokens(kind, segmentation):
    tokens = (*[WORD_START + b"a"] * (kind == "wordpiece"), *(b"a" * 2**n for n in range(17)))
    learned = {"scores": (-1,) * len(tokens)} if kind == "unigram" else {}
    if kind.endswith("bpe"):
        learned = {"merges": tuple((n, n) for n in range(16)), "counts": (1,) * 16}
    model = SubwordModel(kind, tokens, PreTokenizer("none"), **learned)
    tokenizer = Tokenizer.from_model(model)
    ids = tokenizer.encode("a" * 1_000_000, segmentation=segmentation)
    assert len(ids) == (24 if kind == "wordpiece" else 18)
    assert tokenizer.decode(ids) == "a" * 1_000_000


@pytest.mark.parametrize("name", ["sentencepiece", "unigram"])
def test_byte_fallback_loses_nothing(name):
    tokenizer = tokenizer_of(name)

    @given(texts | st.text() | st.sampled_from(AWKWARD), st.booleans())
    def check(text, allow_special):
        assert tokenizer.decode(tokenizer.encode(text, allow_special=allow_special)) == text
        assert losses_of(tokenizer, [text], allow_special=allow_special) == {}

    check()


@pytest.mark.parametrize("name", ["separate", "attached", "unmarked", "wordpiece"])
def test_exactly_the_documents_that_do_not_come_back_are_counted(name):
    tokenizer = tokenizer_of(name)
    fragments = st.sampled_from(["the", "fox", "!?", " ", " ", " ", "\n", "\u3000", EOS])

    @settings(max_examples=200)
    @given(st.lists(st.lists(fragments, max_size=5).map("".join), max_size=3))
    def check(documents):
        rows = tokenizer.encode_batch(documents, allow_special=True)
        changed = sum(tokenizer.decode(ids) != d for ids, d in zip(rows, documents, strict=True))
        losses = losses_of(tokenizer, documents, allow_special=True)
        assert losses.get("respaced_documents", 0) == changed

    check()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("separate", f"the fox<unk> a {EOS} the"),
        ("attached", f"the fox<unk>a {EOS} the"),
        ("unmarked", f"thefox<unk>a {EOS} the"),
        ("wordpiece", f"the [UNK] a {EOS} the"),
        ("no-fallback", f"  the\nfox<unk> a{EOS}the "),
    ],
)
def test_decoding_of_words_and_of_unknown_and_special_tokens(name, expected):
    tokenizer = tokenizer_of(name)
    ids = tokenizer.encode(f"  the\nfox☃ a{EOS}the ", allow_special=True)
    assert tokenizer.decode(ids) == expected
    offsets = np.repeat(np.arange(1001) * len(ids), 2)
    decoded = tokenizer.decode_texts(np.array(ids * 1000, np.uint16), offsets).to_list()
    assert decoded == [*[b"", expected.encode()] * 1000, b""]


@pytest.mark.parametrize("name", NAMES)
def test_every_id_has_a_name_and_a_text_without_marks(name):
    tokenizer, model = tokenizer_of(name), subword_model(name)
    assert (tokenizer.kind, tokenizer.unknown_id) == (model.kind, model.unknown_id)
    for id_ in range(tokenizer.vocab_size):
        spelling = tokenizer.token_name(id_)
        assert tokenizer.token_id(spelling) == id_
        if id_ < len(model.tokens):
            text = regex.sub("^##|</w>$", "", spelling).replace("▁", " ")
            assert tokenizer.token_bytes(id_) == text.encode()


def test_a_token_is_found_by_its_text_too():
    tokenizer = tokenizer_of("sentencepiece")
    names = [tokenizer.token_name(tokenizer.token_id(text)) for text in (" the", "$")]
    assert names == ["▁the", "<0x24>"]
    assert tokenizer.token_id("") is tokenizer.token_id("no such token") is None


def test_normalizing_and_digits_come_before_the_pieces():
    tokenizer = tokenizer_of(
        "sentencepiece", pre_tokenizer=PreTokenizer("none", ("nfkc", "lowercase"), "triples")
    )
    assert [piece for piece, _ in tokenizer.pieces("THE ﬁ 1234")] == [b"the fi ", b"123", b"4"]
    assert losses_of(tokenizer, ["THE", "the", "²"]) == {"normalized_documents": 2}


@pytest.mark.parametrize(
    ("tokens", "scores", "message"),
    [
        ((b"\xc3",), (0,), "not UTF-8"),
        ((b"\xfea",), (0,), "mark of another kind"),
        ((b"a",), (-(2**31),), "out of range"),
    ],
)
def test_a_damaged_vocabulary_is_refused(tokens, scores, message):
    with pytest.raises(BpeSparkError, match=message):
        tokenizer_of("unigram", tokens=tokens, scores=scores)
