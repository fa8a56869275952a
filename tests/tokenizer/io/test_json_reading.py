"""Other libraries' tokenizers give the same IDs here, on the kernel wherever it can run them."""

import base64
import functools
import json
import random
import sys

import pytest
import tiktoken
import tokenizers
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st

from bpe_spark.arrays import Texts
from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.tokenizer import Tokenizer
from tests.pretokenize.patterns import NAMED_PATTERNS
from tests.tokenizer.support import EOS, library_ids, sample_documents, small_model, texts

GPT2, ROBERTA = "openai-community/gpt2", "FacebookAI/roberta-base"
PYTHIA, SMOL = "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct"
XLM, BERT = "FacebookAI/xlm-roberta-base", "google-bert/bert-base-uncased"
DOCUMENTS = sample_documents(seed=2)
published = functools.cache(Tokenizer.load)


def small_document():
    return json.loads(Tokenizer.from_model(small_model()).tokenizer_json())


def added(content, id_, **flags):
    names = ["special", "single_word", "lstrip", "rstrip", "normalized"]
    return {"id": id_, "content": content, **dict.fromkeys(names, False), **flags}


def assert_same_ids(tokenizer, content, documents=DOCUMENTS):
    library = tokenizers.Tokenizer.from_str(content)
    for allow_special in (False, True):
        expected = library_ids(library, documents, allow_special)
        assert tokenizer.encode_batch(documents, allow_special=allow_special) == expected


@pytest.mark.parametrize("name", [GPT2, ROBERTA, PYTHIA, SMOL, XLM, BERT])
def test_published_tokenizers(name):
    tokenizer = published(name)
    assert tokenizer.engine == ("tokenizers" if name in (XLM, BERT) else "kernel")
    library = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    assert (tokenizer.eos, tokenizer.vocab_size) == (None, library.get_vocab_size())
    copy = Tokenizer.deserialize(tokenizer.serialize())
    assert_same_ids(copy, library.to_str())
    assert_same_ids(tokenizer, copy.tokenizer_json().decode())
    for text in DOCUMENTS[:20]:
        pieces = tokenizer.pieces(text, allow_special=True)
        assert [id_ for _, ids in pieces for id_ in ids] == tokenizer.encode(
            text, allow_special=True
        )


@pytest.mark.parametrize(
    ("name", "documents", "losses"),
    [
        (GPT2, ["a\x04 e\u0301"], {}),
        (SMOL, ["a\x04b", "a\x04b\x04"], {"dropped_bytes": 3}),
        (PYTHIA, [f"e\u0301{EOS}e\u0301", "é", "\u212b"], {"normalized_documents": 2}),
        (ROBERTA, ["a  <mask>"], {"dropped_bytes": 2}),
        (BERT, ["a 🚀 b 🚀"], {"unknown_tokens": 2}),
        (XLM, ["a \U00013000"], {"unknown_tokens": 1}),
    ],
)
def test_losses_are_counted(name, documents, losses):
    batch = Texts.of(map(str.encode, documents))
    assert published(name).encode_texts(batch, allow_special=True).losses == losses


def test_gpt2_from_its_vocabulary_and_merges():
    hf_hub_download(GPT2, "merges.txt")
    tokenizer = Tokenizer.load(hf_hub_download(GPT2, "vocab.json"))
    assert tokenizer.encode(f"Hello world{EOS}", allow_special=True) == [15496, 995, 50256]
    assert tokenizer.encode_batch(DOCUMENTS) == published(GPT2).encode_batch(DOCUMENTS)


FLAGS = st.fixed_dictionaries(
    dict.fromkeys(["special", "lstrip", "rstrip", "normalized"], st.booleans())
)
CONTENTS = st.sampled_from(["<mask>", "<s>", "<|endof", "  ", "he", "e\u0301", "é1", "23", "a"])


@given(
    st.dictionaries(CONTENTS, FLAGS, max_size=4),
    st.sampled_from([None, True, False]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    st.lists(texts, max_size=5),
)
def test_any_mix_of_options_gives_the_librarys_ids(tokens, digits, switches, documents):
    document = small_document()
    nfc, document["pre_tokenizer"]["add_prefix_space"], document["model"]["ignore_merges"] = (
        switches
    )
    document["normalizer"] = {"type": "NFC"} if nfc else None
    if digits is not None:
        steps = [{"type": "Digits", "individual_digits": digits}, document["pre_tokenizer"]]
        document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    library = tokenizers.Tokenizer.from_str(json.dumps(document))
    library.add_tokens([tokenizers.AddedToken(text, **flags) for text, flags in tokens.items()])
    tokenizer = Tokenizer.deserialize(library.to_str().encode())
    assert tokenizer.engine == "kernel" or "  " in tokens
    assert_same_ids(tokenizer, library.to_str(), documents + DOCUMENTS[:10])
    assert_same_ids(tokenizer, tokenizer.tokenizer_json().decode(), documents + DOCUMENTS[:10])


def split(pattern, behavior="Isolated", invert=False):
    steps = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False},
    ]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


@pytest.mark.parametrize(
    ("change", "engine"),
    [
        (split(NAMED_PATTERNS["cl100k"].replace("{1,3}", "")), "kernel"),
        (split(NAMED_PATTERNS["o200k"], "Removed", invert=True), "kernel"),
        (split(r"\p{L}+"), "kernel"),
        (split(r"\p{L}+", "Removed", invert=True), "tokenizers"),
        (split(r"\p{N}{1,3}+|\p{L}+$"), "kernel"),
        (split("gpt2"), "kernel"),
        (split(r"\h+"), "tokenizers"),
        ({"normalizer": {"type": "NFD"}}, "tokenizers"),
        ({"added_tokens": [added("the", 5000, single_word=True)]}, "tokenizers"),
        ({"added_tokens": [added("<mask>", 5000)]}, "tokenizers"),
    ],
)
def test_the_kernel_takes_only_what_it_matches(change, engine):
    content = json.dumps(small_document() | change)
    tokenizer = Tokenizer.deserialize(content.encode())
    assert tokenizer.engine == engine
    assert_same_ids(tokenizer, content)


@pytest.mark.parametrize("normalizer", [None, {"type": "NFD"}])
def test_padding_truncation_and_dropout_are_ignored(normalizer):
    plain = json.dumps(small_document() | {"normalizer": normalizer})
    library = tokenizers.Tokenizer.from_str(plain)
    library.enable_padding(length=500)
    library.enable_truncation(4)
    library.model.dropout = 0.5
    assert_same_ids(Tokenizer.deserialize(library.to_str().encode()), plain)


def test_the_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    content = json.dumps(small_document() | {"normalizer": {"type": "NFD"}})
    with pytest.raises(BpeSparkError, match=r"normalizer.*bpe-spark\[tokenizers\]"):
        Tokenizer.deserialize(content.encode())


@pytest.mark.parametrize("seed", range(10))
def test_any_rank_file_gives_tiktokens_ids(seed, tmp_path):
    rng = random.Random(seed)
    words = ["".join(rng.choices("ab", k=rng.randint(2, 6))).encode() for _ in range(30)]
    tokens = sorted({*words, *(bytes([byte]) for byte in range(256))})
    ranks = dict(zip(tokens, rng.sample(range(400), len(tokens)), strict=True))
    file = tmp_path / "ranks"
    file.write_bytes(b"".join(b"%s %d\r\n" % (base64.b64encode(t), r) for t, r in ranks.items()))
    tokenizer = Tokenizer.load(file, pattern="cl100k")
    encoding = tiktoken.Encoding(
        "any", pat_str=NAMED_PATTERNS["cl100k"], mergeable_ranks=ranks, special_tokens={}
    )
    documents = [*map(bytes.decode, words), *("".join(rng.choices("ab", k=n)) for n in range(200))]
    assert tokenizer.encode_batch(documents) == [
        encoding.encode_ordinary(text) for text in documents
    ]
    assert_same_ids(tokenizer, tokenizer.tokenizer_json().decode(), documents)
    with pytest.raises(BpeSparkError, match=r"(with|out) pattern\."):
        Tokenizer.load(file)


def test_special_ids_that_a_model_makes_of_ordinary_text_are_counted():
    encoded = published(XLM).encode_texts(Texts.of([b"a </s> b"]))
    assert encoded.losses == {"special_tokens_in_text": 1}
