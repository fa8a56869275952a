"""BPE-dropout and shortest segmentation."""

import json
import random
from dataclasses import replace
from itertools import combinations, pairwise

import pytest
import regex
import tokenizers

from bpe_spark.arrays import Texts
from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.encoder.reference import encode_piece, merge_word, random_drops
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel
from bpe_spark.tokenizer.models.subword import WORD_END, WORD_START
from bpe_spark.tokenizer.tokenizer import Tokenizer
from tests.tokenizer.encoder.test_kernels import tangled_model
from tests.tokenizer.subwords import NAMES, random_model, random_words, subword_model
from tests.tokenizer.support import EOS, library_ids, sample_documents, small_model

pytestmark = pytest.mark.kernel

BPE_NAMES = ["bytes", "separate", "attached", "sentencepiece", "no-fallback"]
DOCUMENTS = [*sample_documents(15, seed=2), "", "ab" * 60]


def model_named(name):
    return small_model() if name == "bytes" else subword_model(name)


def reference_with_dropout(model, text, dropout, seed):
    ids, place = [], 0
    for piece in model.pre_tokenizer.split(text):
        drops = random_drops(text, place, dropout, seed)
        if isinstance(model, BpeModel):
            ids += merge_word(model, piece.encode(), drops)
        else:
            ids += encode_piece(model, piece, drops)
        place += len(piece.encode())
    return ids


@pytest.mark.parametrize("name", BPE_NAMES)
@pytest.mark.parametrize(("dropout", "seed"), [(0.1, 0), (0.7, 2**64 - 1)])
def test_dropout_equals_the_reference_and_keeps_the_text(name, dropout, seed):
    model = model_named(name)
    tokenizer = Tokenizer.from_model(model)
    plain = tokenizer.encode_batch(DOCUMENTS)
    rows = tokenizer.encode_batch(DOCUMENTS, dropout=dropout, seed=seed)
    assert rows == [reference_with_dropout(model, text, dropout, seed) for text in DOCUMENTS]
    assert rows != plain == tokenizer.encode_batch(DOCUMENTS, dropout=0, seed=seed)
    assert list(map(tokenizer.decode, rows)) == list(map(tokenizer.decode, plain))


@pytest.mark.parametrize("seed", range(10))
def test_dropout_passes_ignore_merges_by_and_counts_dropped_bytes(seed):
    rng = random.Random(seed)
    model = replace(tangled_model(rng), ignore_merges=True)
    words = [token.decode() for token in model.tokens]
    words += ["".join(rng.choices("aabcd", k=length)) for length in range(60)]
    tokenizer = Tokenizer.from_model(model)
    rows = tokenizer.encode_batch(words, dropout=0.4)
    assert rows == [reference_with_dropout(model, word, 0.4, 0) for word in words]
    losses = tokenizer.encode_texts(Texts.of(map(str.encode, words)), dropout=0.4).losses
    assert losses == {"dropped_bytes": "".join(words).count("d")}


@pytest.mark.parametrize("name", BPE_NAMES)
def test_full_dropout_gives_base_symbols(name):
    model = model_named(name)
    tokenizer = Tokenizer.from_model(model)
    rows = tokenizer.encode_batch([*DOCUMENTS, "a" * 100_000], dropout=1)
    assert not {id_ for ids in rows for id_ in ids} & set(model.merged_ids)


def test_dropout_depends_on_the_document_and_seed_alone():
    pre_tokenizer = PreTokenizer("gpt2", ("nfc",), "single")
    model = replace(small_model(), pre_tokenizer=pre_tokenizer, add_prefix_space=True)
    tokenizer, options = Tokenizer.from_model(model), {"dropout": 0.3, "allow_special": True}
    documents = [EOS, *DOCUMENTS, "", " quick" * 40_000, *DOCUMENTS]
    rows = tokenizer.encode_batch(documents, **options)
    assert rows == [tokenizer.encode(text, **options) for text in documents]
    assert rows != tokenizer.encode_batch(documents, **options, seed=1)
    pieces = tokenizer.pieces(DOCUMENTS[0], **options)
    assert [id_ for _, ids in pieces for id_ in ids] == rows[1]
    assert len({tuple(ids) for _, ids in tokenizer.pieces(" quick" * 50, **options)}) > 3


@pytest.mark.parametrize("dropout", [0.1, 0.5])
def test_dropout_lengthens_text_about_as_much_as_in_the_library(dropout):
    """The library also draws for merges that no longer apply, and so drops less."""
    tokenizer, documents = Tokenizer.from_model(small_model()), sample_documents(1000)
    document = json.loads(tokenizer.tokenizer_json())
    document["model"]["dropout"] = dropout
    library = tokenizers.Tokenizer.from_str(json.dumps(document))
    our_count = sum(map(len, tokenizer.encode_batch(documents, dropout=dropout)))
    library_count = sum(map(len, library_ids(library, documents, False)))
    plain = sum(map(len, tokenizer.encode_batch(documents)))
    assert 1.1 * plain < our_count == pytest.approx(library_count, rel=0.03)


def fewest_tokens(model, symbols):
    """Try every set of cuts. Ties go to the longest last token, and so on back."""
    for cuts in range(len(symbols)):
        places = combinations(range(1, len(symbols)), cuts)
        for chosen in sorted(places, key=lambda chosen: chosen[::-1]):
            parts = [b"".join(symbols[a:b]) for a, b in pairwise((0, *chosen, len(symbols)))]
            if all(part in model.ids for part in parts):
                return [model.ids[part] for part in parts]
    return None


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("seed", range(5))
def test_shortest_equals_brute_force(name, seed):
    rng = random.Random(seed)
    model = random_model(rng, name)
    tokenizer = Tokenizer.from_model(model)
    for word in random_words(rng, [*range(1, 10)] * 6):
        ids, plain = tokenizer.encode(word, segmentation="shortest"), tokenizer.encode(word)
        assert len(ids) <= len(plain) and tokenizer.decode(ids) == tokenizer.decode(plain)
        symbols = [character.encode() for character in word]
        if model.kind == "wordpiece":
            symbols[0] = WORD_START + symbols[0]
        if model.end_of_word != "none":
            symbols.append(WORD_END)
        if regex.fullmatch("[abé]+", word) and max(plain) < len(model.tokens):
            assert ids == fewest_tokens(model, symbols)


@pytest.mark.parametrize("seed", range(15))
def test_shortest_equals_brute_force_on_bytes(seed):
    rng = random.Random(seed)
    model = tangled_model(rng)
    words = ["a" + "".join(rng.choices("aabbcd", k=length)) for length in [*range(10)] * 5]
    assert Tokenizer.from_model(model).encode_batch(words, segmentation="shortest") == [
        fewest_tokens(model, [c.encode() for c in word if c != "d"]) for word in words
    ]


def test_shortest_makes_no_special_token_of_text():
    special = (AddedToken(0, "a"), AddedToken(2, "ab"))
    model = BpeModel((b"a", b"b", b"ab"), (), PreTokenizer("gpt2"), special)
    assert Tokenizer.from_model(model).encode("ab", segmentation="shortest") == [0, 1]


def library_tokenizer():
    model = tokenizers.models.WordPiece({"a": 0, "[UNK]": 1}, unk_token="[UNK]")
    return Tokenizer.deserialize(tokenizers.Tokenizer(model).to_str().encode())


def test_the_library_engine_names_its_kind_and_unknown_token():
    tokenizer = library_tokenizer()
    assert (tokenizer.kind, tokenizer.model, tokenizer.unknown_id) == ("wordpiece", None, 1)
    assert tokenizer.token_name(1) == "[UNK]"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("bytes", {"dropout": 1.5}, "at least 0, up to 1"),
        ("bytes", {"dropout": float("nan")}, "at least 0, up to 1"),
        ("bytes", {"dropout": 0.1, "seed": -1}, "seed cannot be -1"),
        ("bytes", {"segmentation": "longest"}, "one of default, shortest"),
        ("bytes", {"dropout": 0.1, "segmentation": "shortest"}, "Give one of them"),
        ("wordpiece", {"dropout": 0.1}, "a wordpiece model does not"),
        ("unigram", {"dropout": 0.1}, "a unigram model does not"),
        ("library", {"dropout": 0.1}, "dropout needs bpe-spark's kernel"),
        ("library", {"segmentation": "shortest"}, "segmentation needs"),
    ],
)
def test_a_mode_that_makes_no_sense_is_refused(name, options, message):
    tokenizer = (
        library_tokenizer() if name == "library" else Tokenizer.from_model(model_named(name))
    )
    for method in (tokenizer.encode, tokenizer.pieces):
        with pytest.raises(BpeSparkError, match=message):
            method("a", **options)
