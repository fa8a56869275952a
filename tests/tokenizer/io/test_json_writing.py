"""tokenizer.json, for every kind of model and every rule."""

from dataclasses import replace

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.io.registry import left_out, tokenizer_files
from bpe_spark.tokenizer.models.kinds import KINDS
from bpe_spark.tokenizer.tokenizer import Tokenizer
from tests.pretokenize.patterns import ALL_PATTERNS
from tests.tokenizer.export_support import DOCUMENTS, PAD, awkward_texts, model_of
from tests.tokenizer.support import EOS, library_ids, write_folder

CUSTOM = r" ?[^\s\d]+|\d{1,2}+"
VARIANTS = [
    ("byte-bpe", {}),
    ("char-bpe", {"end_of_word": "attached"}),
    ("char-bpe", {"end_of_word": "none"}),
    ("wordpiece", {}),
    ("sentencepiece-bpe", {}),
    ("sentencepiece-bpe", {"byte_fallback": False}),
    ("unigram", {}),
    ("unigram", {"byte_fallback": False}),
]
rules = st.builds(
    PreTokenizer,
    st.sampled_from([*ALL_PATTERNS, CUSTOM]),
    st.lists(st.sampled_from(["nfc", "nfkc", "lowercase"]), unique=True),
    st.sampled_from([None, "single", "triples"]),
)


def library_of(model):
    return tokenizers.Tokenizer.from_str(Tokenizer.from_model(model).tokenizer_json().decode())


def assert_same(model, documents):
    tokenizer, library = Tokenizer.from_model(model), library_of(model)
    assert library.get_vocab_size() == tokenizer.vocab_size
    for allow_special in (True, False):
        rows = tokenizer.encode_batch(documents, allow_special=allow_special)
        assert library_ids(library, documents, allow_special) == rows
    assert library.decode_batch(rows, skip_special_tokens=False) == list(
        map(tokenizer.decode, rows)
    )


@pytest.mark.parametrize("pattern", [*ALL_PATTERNS, CUSTOM])
@pytest.mark.parametrize(("kind", "options"), VARIANTS)
def test_every_kind_and_pattern(kind, options, pattern):
    model = model_of(kind, pattern, **options)
    if kind == "wordpiece" and pattern in ("whitespace", "none", CUSTOM):
        assert Tokenizer.from_model(model).tokenizer_json() is None
        assert "[UNK] in ordinary text" in str(left_out(model)["tokenizer.json"])
    else:
        assert_same(model, DOCUMENTS)


@settings(max_examples=60)
@given(st.sampled_from(VARIANTS), rules, st.lists(awkward_texts, min_size=10, max_size=20))
def test_any_rules_on_any_text(variant, pre_tokenizer, documents):
    """The tokens were learned across every cut, so a cut that the export misses shows."""
    kind, options = variant
    model = replace(model_of(kind, "none", **options), pre_tokenizer=pre_tokenizer)
    if "tokenizer.json" in left_out(model):
        assert kind == "wordpiece"
    else:
        assert_same(model, documents + DOCUMENTS[-10:])


@settings(max_examples=40)
@given(rules.filter(lambda rules: rules.is_named))
def test_byte_level_exports_come_back_to_the_kernel(pre_tokenizer):
    model = replace(model_of("byte-bpe", "none"), pre_tokenizer=pre_tokenizer)
    loaded = Tokenizer.deserialize(Tokenizer.from_model(model).tokenizer_json()).model
    assert loaded == replace(model, counts=(), eos=None)


@pytest.mark.parametrize("byte_fallback", [True, False])
@pytest.mark.parametrize("without", ["", "x", "<", "n", "<u", "<0x41>", "<unk>"])
def test_unigram_finds_no_marker_in_text(without, byte_fallback):
    model = model_of("unigram", "none", without=without, byte_fallback=byte_fallback)
    assert_same(model, ["<0x41>", "<unk>", "a<unk>☃<0xE2><0x41>b", "☃<unk><unk>☃", EOS])


@pytest.mark.parametrize(("kind", "options"), VARIANTS[1:])
def test_a_special_token_of_one_character_is_not_found_in_text(kind, options):
    model = model_of(kind, KINDS[kind].pattern, special_tokens=("☃", "the"), **options)
    assert_same(model, ["the ☃ other☃"])


@pytest.mark.parametrize("kind", ["sentencepiece-bpe", "unigram"])
def test_only_we_tell_the_space_sign_from_a_space(kind):
    model = model_of(kind, "sentencepiece")
    tokenizer, library = Tokenizer.from_model(model), library_of(model)
    assert library.encode("a▁b").ids == tokenizer.encode("a b") != tokenizer.encode("a▁b")
    assert library.decode(tokenizer.encode("a▁b")) == "a▁b"


@pytest.mark.parametrize("kind", list(KINDS)[1:])
def test_transformers_gives_our_ids(kind, tmp_path):
    from transformers import AutoTokenizer

    options = {"end_of_word": "attached"} if kind == "char-bpe" else {}
    folder = write_folder(model_of(kind, KINDS[kind].pattern, **options), tmp_path)
    auto, tokenizer = AutoTokenizer.from_pretrained(folder), Tokenizer.load(folder)
    assert auto(DOCUMENTS)["input_ids"] == tokenizer.encode_batch(DOCUMENTS, allow_special=True)
    assert auto(DOCUMENTS, split_special_tokens=True)["input_ids"] == tokenizer.encode_batch(
        DOCUMENTS
    )
    assert (auto.eos_token, auto.unk_token_id) == (EOS, tokenizer.unknown_id)
    assert (len(auto), auto.convert_tokens_to_ids(PAD)) == (
        tokenizer.vocab_size,
        tokenizer.token_id(PAD),
    )


def test_a_separate_end_of_word_is_left_out():
    model = model_of("char-bpe", "whitespace")
    assert Tokenizer.from_model(model).tokenizer_json() is None
    assert list(left_out(model)) == ["tokenizer.json", "tokenizer_config.json"]
    assert list(tokenizer_files(model)) == ["bpe-spark.json", "codes.txt", "merge_counts.tsv"]


def test_a_special_token_with_another_tokens_name_is_left_out():
    model = replace(model_of("unigram", "sentencepiece"), specials=(EOS, "<0x41>"))
    assert list(tokenizer_files(model)) == ["bpe-spark.json"]
    assert all("'<0x41>'" in str(reason) for reason in left_out(model).values())
