"""The kernels of byte-level BPE agree with the plain reference and with `tokenizers`."""

import random
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import regex
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from bpe_spark.arrays import Texts
from bpe_spark.pretokenize.digits import split_digits
from bpe_spark.pretokenize.normalizers import normalize_string
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.encoder import reference
from bpe_spark.tokenizer.encoder.added_tokens import NO_TOKEN, AddedTokenFinder
from bpe_spark.tokenizer.encoder.lockstep import LONGEST_IN_STEP
from bpe_spark.tokenizer.encoder.piece_encoder import PieceEncoder
from bpe_spark.tokenizer.encoder.whole_tokens import build_whole_characters
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel
from bpe_spark.tokenizer.models.kinds import MAX_VOCAB_SIZE as NO_ID
from bpe_spark.tokenizer.tokenizer import Tokenizer
from tests.tokenizer.support import library_ids, small_model, texts, train

pytestmark = pytest.mark.kernel


def rows(encoded):
    return [encoded.ids[start:end].tolist() for start, end in pairwise(encoded.offsets)]


def tangled_model(rng, alphabet=b"abc", likely=()):
    """Make a model with ranks and IDs in any order, several merges to a token, and no `d`."""
    tokens, merges = [bytes([byte]) for byte in alphabet], set()
    for turn in range(len(likely) + rng.randrange(40)):
        left, right = likely[turn] if turn < len(likely) else rng.choices(tokens, k=2)
        merges.add((left, right))
        if left + right not in tokens:
            tokens.append(left + right)
    rng.shuffle(tokens)
    pairs = [tuple(map(tokens.index, pair)) for pair in rng.sample(sorted(merges), len(merges))]
    model = BpeModel(tuple(tokens), tuple(pairs), PreTokenizer("gpt2"))
    return replace(model, ignore_merges=rng.random() < 0.5)


@pytest.mark.parametrize("seed", range(40))
def test_merging_equals_the_reference_and_the_library(seed):
    rng = random.Random(seed)
    model = tangled_model(rng)
    words = [token.decode() for token in model.tokens]
    words += ["".join(rng.choices("aaabbcd"[: rng.randint(1, 7)], k=n)) for n in range(100)]
    tokenizer = Tokenizer.from_model(model)
    encoded = tokenizer.encode_texts(Texts.of(word.encode() for word in words * 2))
    assert rows(encoded) == [reference.merge_word(model, word.encode()) for word in words] * 2
    assert encoded.losses == {"dropped_bytes": 2 * "".join(words).count("d")}
    library = tokenizers.Tokenizer.from_str(tokenizer.tokenizer_json().decode())
    assert rows(encoded) == library_ids(library, words * 2, False)


def test_starting_from_whole_characters_changes_no_word():
    characters = [text.encode() for text in ("é", "ð", "あ", "め", "ぁ", "🙂", "a")]
    alphabet = sorted({*b"".join(characters), 0xE0})
    likely = [(text[:1], text[1:2]) for text in characters[:5]]
    likely += [(text[1:2], text[2:]) for text in characters[2:5]]
    likely += [(text[:cut], text[cut:]) for text in characters[2:5] for cut in (1, 2)]
    parts = [*characters * 4, *(bytes([byte]) for byte in alphabet), b"\xe0\x83\xa9"]
    usable = 0
    for seed in range(300):
        rng = random.Random(seed)
        model = tangled_model(rng, alphabet, likely)
        words = [b"".join(rng.choices(parts, k=rng.randint(1, 6))) for _ in range(80)]
        encoded = rows(PieceEncoder(model, whole=True).encode(Texts.of(words)))
        assert encoded == [reference.merge_word(model, word) for word in words], seed
        usable += np.count_nonzero(build_whole_characters(model).made & NO_ID != NO_ID)
    assert usable > 500


@pytest.mark.parametrize("seed", range(5))
def test_a_full_batch_of_new_words_of_any_length_merges_as_each_alone(seed):
    rng = random.Random(seed)
    model = tangled_model(rng)
    lengths = [LONGEST_IN_STEP] * 2100 + [*range(1, LONGEST_IN_STEP + 3)]
    words = [bytes(rng.choices(b"aaabbc", k=length)) for length in lengths]
    encoded = rows(PieceEncoder(model).encode(Texts.of(words)))
    assert encoded[2040:] == [reference.merge_word(model, word) for word in words[2040:]]
    assert [b"".join(model.tokens[id_] for id_ in row) for row in encoded] == words


@pytest.mark.parametrize("limits", [{}, {"max_lines": 1, "arena_bytes": 1 << 14}])
def test_a_cache_that_grows_or_overflows_changes_nothing(limits):
    rng, model = random.Random(0), small_model()
    lengths = [*range(1, 20), 31, 32, 33] * 400 + [1022, 1023, 1024, 1025, 5000]
    words = [" " + "".join(rng.choices("abthe", k=length)) for length in lengths]
    documents = ["".join(rng.choices(words, k=rng.randrange(200))) for _ in range(500)] + words
    library = tokenizers.Tokenizer.from_str(Tokenizer.from_model(model).tokenizer_json().decode())
    expected, encoder = library_ids(library, documents, False), PieceEncoder(model, **limits)
    for _ in range(2):
        assert rows(encoder.encode(Texts.of(map(str.encode, documents)))) == expected


def test_words_that_differ_only_in_trailing_zero_bytes_are_told_apart():
    tokenizer = Tokenizer.from_model(small_model())
    documents = [start + "\0" * length for start in ("", "!") for length in range(40)]
    assert list(map(tokenizer.decode, tokenizer.encode_batch(documents))) == documents


@pytest.mark.parametrize("character", "a ~")
def test_a_million_of_one_character(character):
    tokenizer = Tokenizer.from_model(train("o200k", [character * 1024], 266))
    ids = tokenizer.encode(character * 1_000_000)
    assert [len(tokenizer.token_bytes(id_)) for id_ in ids] == [1024] * 976 + [512, 64]


@given(
    st.lists(st.text("ab<é", min_size=1, max_size=3), min_size=1, max_size=5, unique=True),
    st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), min_size=5, max_size=5),
    st.lists(st.text("ab<é \n\u3000", max_size=90), max_size=4),
    st.booleans(),
)
def test_added_tokens_are_cut_as_by_the_reference(contents, flags, documents, allow_special):
    tokens = [AddedToken(id_, content, *flags[id_]) for id_, content in enumerate(contents)]
    cut = AddedTokenFinder(tokens).cut(Texts.of(map(str.encode, documents)), allow_special)
    actual = documents
    if cut:
        pairs = zip(map(bytes.decode, cut.parts.to_list()), cut.token_ids.tolist(), strict=True)
        actual = [item for pair in pairs for item in pair if item != NO_TOKEN]
    expected = (reference.cut_added_tokens(tokens, text, allow_special) for text in documents)
    assert actual == [item for items in expected for item in items]


@given(st.lists(texts, max_size=4), st.booleans())
def test_digits_are_split_as_by_the_regex(documents, is_single):
    parts, first_parts = split_digits(
        Texts.of(map(str.encode, documents)), "single" if is_single else "runs"
    )
    strings = [part.decode() for part in parts.to_list()]
    pattern = r"\p{N}|\P{N}+" if is_single else r"\p{N}+|\P{N}+"
    assert [strings[start:end] for start, end in pairwise(first_parts)] == [
        regex.findall(pattern, text) for text in documents
    ]


def test_nfc_equals_the_librarys_on_every_mark_and_composite():
    everything = "".join(map(chr, [*range(0xD800), *range(0xE000, sys.maxunicode + 1)]))
    library = tokenizers.normalizers.NFC()
    for character in regex.findall(r"[\p{M}\p{dt=canonical}\p{NFC_QC=M}]", everything):
        text = f"a\u0345{character}\u0334\u0301 {character} \U00011935{character}"
        assert normalize_string(text, ("nfc",)) == library.normalize_str(text), ascii(character)


def test_the_digits_are_the_librarys():
    text = "a".join(map(chr, [*range(0xD800), *range(0xE000, 0x20000)]))
    parts, _ = split_digits(Texts.of([text.encode()]), "single")
    expected = tokenizers.pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str(text)
    assert parts.to_list() == [part.encode() for part, _ in expected]
