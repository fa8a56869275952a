"""Offsets, skipped special tokens and streams, held to the `tokenizers` library."""

import functools
import json
import unicodedata
from dataclasses import replace

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.decoders import DecodeStream

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.models.byte_bpe import AddedToken
from tests.support import ROOT
from tests.tokenizer.shipped import shipped
from tests.tokenizer.support import small_model, texts

STORED = ["byte-bpe", "sentencepiece-bpe", "wordpiece", "unigram"]
NAMES = [*STORED, "normalized", "prefix space", "stripping", "library"]


@functools.cache
def pair(name):
    """Return our tokenizer, and the library's for the same file."""
    model = small_model("cl100k")
    if name in STORED:
        ours = Tokenizer.load(ROOT / "tests/stored/v1/tokenizers" / name)
    elif name == "library":
        ours = Tokenizer.deserialize(pair("unigram")[0].tokenizer_json())
        assert ours.engine == "tokenizers"
    else:
        mask = AddedToken(model.vocab_size, "<mask>", lstrip=True)
        changes = {
            "normalized": {"pre_tokenizer": PreTokenizer("cl100k", ("nfkc", "lowercase"))},
            "prefix space": {"pre_tokenizer": PreTokenizer("gpt2"), "add_prefix_space": True},
            "stripping": {"added_tokens": (*model.added_tokens, mask)},
        }
        ours = Tokenizer.from_model(replace(model, **changes[name]))
    document = json.loads(ours.tokenizer_json()) | {"post_processor": None}  # which trims offsets
    return ours, tokenizers.Tokenizer.from_str(json.dumps(document))


# For Unigram, the library gives each byte token the whole run of unknown characters that it is in.
@pytest.mark.parametrize("name", [name for name in NAMES if name != "unigram"])
@given(text=texts)
def test_offsets_are_the_librarys(name, text):
    ours, theirs = pair(name)
    if name == "normalized":  # see the next test
        text = unicodedata.normalize("NFC", text)
    expected = theirs.encode(text)
    offsets = [  # ours leave out the whitespace that an added token strips
        (end - len("<mask>") if token.endswith("<mask>") else start, end)
        for token, (start, end) in zip(expected.tokens, expected.offsets, strict=True)
    ]
    assert ours.encode_with_offsets(text, allow_special=True) == (expected.ids, offsets)


@pytest.mark.parametrize("name", ["char-bpe", "unigram"])
@given(text=texts)
def test_the_tokens_cover_the_text_in_order(name, text):
    ours = Tokenizer.load(ROOT / "tests/stored/v1/tokenizers" / name)
    ids, offsets = ours.encode_with_offsets(text)
    covered = "".join(text[start:end] for start, end in dict.fromkeys(offsets))
    assert covered == (text if name == "unigram" else "".join(text.split()))
    for id_, (start, end) in zip(ids, offsets, strict=True):
        assert id_ == ours.unknown_id or ours.token_bytes(id_) in text[start:end].encode()


def test_a_composed_character_spans_all_that_it_was_made_of():
    """The library gives it the first character alone, so that no token has the accent."""
    assert pair("normalized")[0].encode_with_offsets("Ae\u0301")[1][-1] == (1, 3)


def test_offsets_of_a_sentencepiece_model():
    text = "Hello  wörld 🦜"
    _, offsets = Tokenizer.load(shipped("mistral")).encode_with_offsets(text)
    assert [text[start:end] for start, end in offsets] == [
        "Hello",
        " ",
        " w",
        "ör",
        "ld",
        " ",
        *"🦜" * 4,
    ]


@pytest.mark.parametrize("name", NAMES)
@given(text=texts, skip=st.booleans())
def test_a_stream_and_skipping_give_the_librarys_text(name, text, skip):
    ours, theirs = pair(name)
    ids = ours.encode(text, allow_special=True)
    stream = ours.decode_stream(skip_special_tokens=skip)
    whole = ours.decode(ids, skip_special_tokens=skip)
    assert "".join(map(stream.step, ids)) + stream.finish() == whole
    if name != "wordpiece":  # where it spaces special tokens otherwise
        assert whole == theirs.decode(ids, skip_special_tokens=skip)


def test_a_stream_holds_back_a_partial_character():
    ours, theirs = pair("byte-bpe")
    ids, stream, reference = ours.encode("a🦜b"), ours.decode_stream(), DecodeStream()
    steps = list(map(stream.step, ids))
    assert (
        steps == [reference.step(theirs, id_) or "" for id_ in ids] == ["a", "", "", "", "🦜", "b"]
    )
    with pytest.raises(BpeSparkError, match="no token with the ID"):
        stream.step(10**7)
    assert (stream.step(ids[1]), stream.finish(), stream.finish()) == ("", "\ufffd", "")
