"""Rank files, Tekken, vocab.json folders, and the patterns of model families."""

import base64
import json
import unicodedata
from dataclasses import replace

import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from tiktoken_ext import openai_public
from transformers import AutoTokenizer

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.arrays import Texts
from bpe_spark.pretokenize.patterns import PATTERNS
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.io.registry import left_out, tokenizer_files
from tests.tokenizer.shipped import DOCUMENTS, SMOL3, ranks_in, shipped, tiktoken_ids, write_json
from tests.tokenizer.support import EOS, library_ids, small_model, write_folder


@pytest.mark.parametrize(
    ("file", "family"),
    [("llama3", "llama3"), ("llama4", "llama4"), ("qwen", "qwen3"), ("qwen", "kimi-k2")],
)
def test_a_rank_file_gives_tiktokens_ids(file, family):
    tokenizer = Tokenizer.load(shipped(file).parent, pattern=family, normalize="nfc")
    documents = [unicodedata.normalize("NFC", text) for text in DOCUMENTS]
    expected = tiktoken_ids(ranks_in(shipped(file)), PreTokenizer(family).regex, documents)
    assert tokenizer.encode_batch(DOCUMENTS) == expected


def test_tekken_gives_the_ids_of_its_ranks_after_its_special_tokens():
    tokenizer = Tokenizer.load(shipped("tekken").parent)
    document = json.loads(shipped("tekken").read_text())
    ranks = {
        base64.b64decode(e["token_bytes"]): e["rank"] + 1000 for e in document["vocab"][:130072]
    }
    assert tokenizer.encode_batch(DOCUMENTS) == tiktoken_ids(ranks, document["config"]["pattern"])
    assert (tokenizer.vocab_size, tokenizer.eos, tokenizer.model.pre_tokenizer.pattern) == (
        131072,
        "</s>",
        "tekken",
    )
    assert tokenizer.encode("<s>[INST]<SPECIAL_999></s>", allow_special=True) == [1, 3, 999, 2]


def test_tekken_may_list_its_special_tokens(tmp_path):
    config = {"pattern": r"\S+|\s+", "default_vocab_size": 259, "default_num_special_tokens": 3}
    vocab = [{"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode()} for n in range(256)]
    special = [{"rank": 0, "token_str": "[THINK]"}, {"rank": 1, "token_str": "</s>"}]
    file = write_json(tmp_path / "x", {"config": config, "vocab": vocab, "special_tokens": special})
    assert Tokenizer.load(file).special_tokens == {"[THINK]": 0, "</s>": 1, "<SPECIAL_2>": 2}


@pytest.mark.parametrize("family", ["cl100k", "qwen", "qwen3.5", "tekken", "kimi", "deepseek"])
def test_a_familys_splits_in_front_of_smollm3s_vocabulary(family):
    with open(hf_hub_download(SMOL3, "tokenizer.json"), "rb") as file:  # noqa: PTH123
        document = json.load(file)
    split, last = document["pre_tokenizer"]["pretokenizers"]
    splits = [split | {"pattern": {"Regex": regex}} for regex in PreTokenizer(family).regexes]
    document["pre_tokenizer"]["pretokenizers"] = [*splits, last]
    tokenizer = Tokenizer.deserialize(json.dumps(document).encode())
    assert tokenizer.model.pre_tokenizer == PreTokenizer(family)
    documents = [*DOCUMENTS, "a<think>b</think><|im_end|>"]
    library = tokenizers.Tokenizer.from_str(json.dumps(document))
    assert tokenizer.encode_batch(documents) == library_ids(library, documents, False)


@pytest.fixture
def ranks(tmp_path):
    (tmp_path / "any.model").write_bytes(tokenizer_files(small_model())["tokenizer.tiktoken"])
    return tmp_path


def test_special_tokens_come_from_the_config_and_from_the_caller(ranks):
    listed = {"2000": {"content": "[EOS]", "special": True}}
    write_json(ranks / "tokenizer_config.json", {"added_tokens_decoder": listed})
    assert Tokenizer.load(ranks, pattern="gpt2").special_tokens == {"[EOS]": 2000}
    tokenizer = Tokenizer.load(ranks, pattern="gpt2", special_tokens=["<a>", "<b=1>=1500", "[EOS]"])
    assert tokenizer.special_tokens == {"<b=1>": 1500, "[EOS]": 2000, "<a>": 2001}
    tokenizer = Tokenizer.load(ranks, pattern="gpt2", special_tokens={"<a>": 1000})
    assert Tokenizer.deserialize(tokenizer.serialize()).encode("<a>", allow_special=True) == [1000]
    with pytest.raises(BpeSparkError, match="The ID 0 is given to both '!' and '<a>'"):
        Tokenizer.load(ranks, pattern="gpt2", special_tokens={"<a>": 0})


def test_a_rank_files_pattern_is_tiktokens_or_is_refused(ranks, caplog):
    for pattern in [r"[\p{L}&&[^h]]+|[\s\S]", r"\w+$|[\s\S]"]:
        tokenizer = Tokenizer.load(ranks, pattern=pattern)
        assert tokenizer.encode_batch(DOCUMENTS) == tiktoken_ids(
            ranks_in(ranks / "any.model"), pattern
        )
    assert not caplog.text
    with pytest.raises(BpeSparkError, match="unmatched, which tiktoken would drop"):
        Tokenizer.load(ranks, pattern=r"\p{L}+")
    with pytest.raises(BpeSparkError, match="cannot read as tiktoken would"):
        Tokenizer.load(ranks, pattern=r"\h+|[\s\S]")


@pytest.mark.parametrize("name", ["r50k_pat_str", "cl100k_base", "o200k_base"])
def test_tiktokens_own_spellings_leave_no_gaps(ranks, name, monkeypatch):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: {})
    definition = getattr(openai_public, name)
    pattern = definition()["pat_str"] if callable(definition) else definition
    tokenizer = Tokenizer.load(ranks, pattern=pattern)
    assert tokenizer.encode_batch(DOCUMENTS) == tiktoken_ids(ranks_in(ranks / "any.model"), pattern)


@pytest.mark.parametrize(
    "name", ["Qwen2.5", "Llama-3.1", "GPT-4.1", "Llama 3", "Qwen/Qwen3-8B", "Command-R+", "o3.5"]
)
def test_a_models_name_is_never_taken_for_a_regex(ranks, name):
    with pytest.raises(BpeSparkError, match="no pattern named"):
        Tokenizer.load(ranks, pattern=name)
    with pytest.raises(BpeSparkError, match="no pattern named"):
        PreTokenizer(name)
    stored = {"pattern": name, "normalize": [], "digits": None, "dialect": "tiktoken"}
    assert PreTokenizer.from_json(stored).regex == name


def test_an_empty_token_keeps_its_id(ranks):
    file = ranks / "any.model"
    known = ranks_in(file)
    file.write_bytes(file.read_bytes() + b"= %d\n" % len(known))
    tokenizer = Tokenizer.load(file, pattern="gpt2", special_tokens=["<a>"])
    assert tokenizer.encode_batch(DOCUMENTS) == tiktoken_ids(ranks_in(file), PATTERNS["gpt2"].regex)
    for data in (tokenizer.serialize(), tokenizer.tokenizer_json()):
        assert Tokenizer.deserialize(data).encode("<a>", allow_special=True) == [len(known) + 1]


@pytest.mark.parametrize("pattern", ["qwen2.5", PATTERNS["qwen"].regex])
def test_qwens_rank_file_normalizes_as_qwen_does(pattern):
    tokenizer = Tokenizer.load(shipped("qwen"), pattern=pattern)
    composed = tiktoken_ids(ranks_in(shipped("qwen")), PATTERNS["qwen"].regex, ["caf\u00e9"])
    assert tokenizer.encode_batch(["cafe\u0301"]) == composed


def test_our_own_rank_file_with_qwens_split_does_not_normalize(tmp_path):
    write_folder(replace(small_model(), pre_tokenizer=PreTokenizer("qwen")), tmp_path)
    tokenizer = Tokenizer.load(tmp_path / "tokenizer.tiktoken", pattern="qwen")
    assert tokenizer.decode(tokenizer.encode("cafe\u0301")) == "cafe\u0301"


@pytest.mark.parametrize("overrides", [{"normalize": "nfc"}, {"special_tokens": ["<new>"]}])
def test_a_rule_that_the_file_would_override_is_refused(tmp_path, overrides):
    assert Tokenizer.load(write_folder(small_model(), tmp_path), special_tokens=[EOS]).eos == EOS
    with pytest.raises(BpeSparkError, match=f"Leave.* out .*{next(iter(overrides))}"):
        Tokenizer.load(tmp_path, **overrides)


@pytest.fixture
def pair(tmp_path):
    for name in ("vocab.json", "merges.txt"):
        (tmp_path / name).write_bytes(tokenizer_files(small_model("none"))[name])
    return tmp_path


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("kind", ["Qwen2Tokenizer", "GPT2Tokenizer"])
def test_a_vocab_json_folder_gives_the_ids_of_transformers(pair, kind, is_old):
    size = small_model("none").vocab_size
    config = {"tokenizer_class": kind, "eos_token": EOS}
    if is_old:
        write_json(pair / "added_tokens.json", {"<think>": size})
    else:
        config["added_tokens_decoder"] = {str(size): {"content": "<think>", "special": False}}
    write_json(pair / "tokenizer_config.json", config)
    documents = [*DOCUMENTS, "(river).\n<think>"]
    expected = AutoTokenizer.from_pretrained(pair)(documents, add_special_tokens=False)["input_ids"]
    assert Tokenizer.load(pair).encode_batch(documents, allow_special=True) == expected


def test_gpt2s_pattern_is_not_assumed_for_tokens_that_it_cannot_make(pair):
    with pytest.raises(BpeSparkError, match=r"GPT-2's could not make.*Give pattern"):
        Tokenizer.load(pair)


def test_a_vocab_json_may_have_an_empty_token(pair):
    before = Tokenizer.load(pair, pattern="gpt2")
    ids = json.loads((pair / "vocab.json").read_bytes())
    write_json(pair / "vocab.json", ids | {"": len(ids)})
    tokenizer = Tokenizer.load(pair, pattern="gpt2")
    assert tokenizer.encode_batch(DOCUMENTS) == before.encode_batch(DOCUMENTS)
    assert tokenizer.vocab_size == len(ids) + 1


def test_no_pattern_is_assumed_for_a_class_that_we_do_not_know(pair):
    write_json(pair / "tokenizer_config.json", {"tokenizer_class": "OtherTokenizer"})
    with pytest.raises(BpeSparkError, match=r"OtherTokenizer.*Give pattern"):
        Tokenizer.load(pair)
    assert Tokenizer.load(pair, pattern="llama3").model.pre_tokenizer.pattern == "cl100k"


def test_an_added_token_with_a_bytes_id_is_a_counted_loss():
    library = tokenizers.Tokenizer.from_str(
        Tokenizer.from_model(small_model()).tokenizer_json().decode()
    )
    library.add_tokens(["ü"])
    tokenizer = Tokenizer.deserialize(library.to_str().encode())
    encoded = tokenizer.encode_texts(Texts.of(["für".encode()]))
    assert encoded.ids.tolist() == library.encode("für").ids
    assert encoded.losses == {"tokens_that_decode_otherwise": 1}


def test_an_edited_tokenizer_json_is_not_passed_over(tmp_path):
    file = write_folder(small_model(), tmp_path) / "tokenizer.json"
    AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    assert Tokenizer.load(tmp_path).model == small_model()
    library = tokenizers.Tokenizer.from_file(str(file))
    library.add_tokens(["<tool>"])
    library.save(str(file))
    with pytest.raises(BpeSparkError, match=r"tokenizer.json has been edited.*Which do you mean"):
        Tokenizer.load(tmp_path)
    assert (
        Tokenizer.load(file).vocab_size
        == Tokenizer.load(tmp_path / "bpe-spark.json").vocab_size + 1
    )


@pytest.mark.parametrize(
    "pattern",
    [
        r"\U0001F600|\S+|\s+",
        r"(?P<n>\w+)|\W",
        r"(?s).{1,3}+",
        r"\p{Script=Latin}+",
        r"^\s+|\S+$|\h",
    ],
)
def test_an_export_splits_as_we_do(pattern):
    tokenizer = Tokenizer.from_model(
        replace(small_model("none"), pre_tokenizer=PreTokenizer(pattern))
    )
    documents = [*DOCUMENTS, "a😀b U0001F600"]
    if r"\h" in pattern:
        assert "regex engine may read otherwise" in str(left_out(tokenizer.model)["tokenizer.json"])
        return
    library = tokenizers.Tokenizer.from_str(tokenizer.tokenizer_json().decode())
    assert tokenizer.encode_batch(documents) == library_ids(library, documents, False)
    assert ("tokenizer.tiktoken" in left_out(tokenizer.model)) == ("Latin" in pattern)


def test_a_chain_has_no_rank_file():
    model = replace(small_model(), pre_tokenizer=PreTokenizer("deepseek"))
    assert PATTERNS["deepseek"].before and list(left_out(model)) == ["tokenizer.tiktoken"]


def test_texts_that_spell_a_special_token_are_counted():
    texts = [f"{'a' * n}{EOS}".encode() for n in range(130)] + [b"<|endof", b"text|>", b""]
    assert Tokenizer.from_model(small_model()).count_spelling_special(Texts.of(texts)) == 130
