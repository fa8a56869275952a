"""Extending, converting and encoding with today's models' tokenizers, as a user does."""

import json
import shutil

import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

import bpe_spark
from bpe_spark import BpeSparkError, ShardReader, Tokenizer
from bpe_spark.pretokenize.patterns import PATTERNS
from tests.support import bpe_spark as command
from tests.support import make_texts
from tests.tokenizer.shipped import DOCUMENTS, SMOL3, ranks_in, shipped, tiktoken_ids, write_json

GREEK = "Ο ποταμός ανεβαίνει κάθε άνοιξη, και οι γεωργοί μετακινούν τα κοπάδια τους ψηλότερα."
UKRAINIAN = "Річка піднімається щовесни, і селяни переганяють свої отари вище в гори."
ENGLISH = "The zorblaxian quuxification floods ==>>> frobnicating pastures."
TEXTS = [f"{GREEK} {ENGLISH} {UKRAINIAN}"] * 5 + make_texts(200)
CHAT = [{"role": "user", "content": GREEK}]


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in TEXTS))
    return tmp_path / "corpus.jsonl"


def qwen_folder(folder):
    """Qwen's own ranks, in a folder laid out as its models' are."""
    flags = ["--pattern", "qwen", "--normalize", "nfc", "--eos", "<|im_end|>"]
    for token in ("<|endoftext|>", "<|im_start|>", "<|im_end|>"):
        flags += ["--special-token", token]
    command("convert", "--tokenizer", shipped("qwen"), *flags, "--output", folder / "converted")
    template = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
    config = {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>"}
    (folder / "qwen").mkdir()
    shutil.copy(folder / "converted/tokenizer.json", folder / "qwen")
    write_json(folder / "qwen/tokenizer_config.json", config | {"chat_template": template})
    return folder / "qwen"


def llama_folder(folder):
    """SmolLM3 has Llama 3's vocabulary. Llama's own also puts a token first."""
    bos = "<|begin_of_text|>"
    parent = AutoTokenizer.from_pretrained(SMOL3, bos_token=bos, padding_side="left")
    parent.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        f"{bos} $A", special_tokens=[(bos, 128000)]
    )
    parent.save_pretrained(folder / "llama")
    assert AutoTokenizer.from_pretrained(folder / "llama")("a")["input_ids"][0] == 128000
    return folder / "llama"


@pytest.mark.parametrize("parent_in", [lambda _: SMOL3, llama_folder, qwen_folder])
def test_an_extended_tokenizer_takes_its_parents_place(spark, corpus, tmp_path, parent_in):
    source, output = parent_in(tmp_path), tmp_path / "extended"
    old, old_size = AutoTokenizer.from_pretrained(source), Tokenizer.load(source).vocab_size
    options = {"extend": source, "vocab_size": old_size + 41, "special_tokens": "<|new|>"}
    bpe_spark.train(spark, input=corpus, output=output, scripts=["Greek", "Cyrillic"], **options)
    new, ours = AutoTokenizer.from_pretrained(output), Tokenizer.load(output)

    assert len(new) == old_size + 41
    assert old.get_vocab().items() <= new.get_vocab().items()
    for setting in ("chat_template", "special_tokens_map", "padding_side", "model_max_length"):
        assert getattr(new, setting) == getattr(old, setting)
    assert new(ENGLISH) == old(ENGLISH)
    chats = (each.apply_chat_template(CHAT)["input_ids"] for each in (new, old))
    new_chat, old_chat = chats
    assert len(new_chat) < len(old_chat) and new.decode(new_chat) == old.decode(old_chat)
    documents = [*DOCUMENTS, *TEXTS, "<|new|>"]
    ids = new(documents, add_special_tokens=False)["input_ids"]
    assert ours.encode_batch(documents, allow_special=True) == ids

    parts = json.loads((output / "parent_ids.json").read_text())
    assert list(map(int, parts)) == list(range(old_size, old_size + 41))
    for id_, own in parts.items():
        assert max(own) < old_size and ours.decode_bytes(own) == ours.token_bytes(int(id_))


def test_an_extended_rank_file_runs_in_tiktoken(spark, corpus, tmp_path):
    options = {"extend": shipped("llama3"), "pattern": "llama3", "vocab_size": 128_306}
    options["special_tokens"] = ["<|end_of_text|>=128001", "<|last|>=128255"]
    bpe_spark.train(spark, input=corpus, output=tmp_path / "out", workers=2, **options)
    ranks = ranks_in(tmp_path / "out/tokenizer.tiktoken")
    assert len(ranks) == 128_050 and ranks_in(shipped("llama3")).items() < ranks.items()
    assert not {*ranks.values()} & {*range(128_000, 128_256)}
    expected = tiktoken_ids(ranks, PATTERNS["cl100k"].regex, TEXTS)
    assert Tokenizer.load(tmp_path / "out").encode_batch(TEXTS) == expected


@pytest.mark.parametrize(
    ("name", "options", "eos", "eos_id"),
    [
        ("llama3", {"pattern": "llama3", "eos_id": 128_001}, "<|endoftext|>", 128_001),
        (
            "llama3",
            {"pattern": "llama3", "special_tokens": {"<e>": 128_001}, "eos": "<e>"},
            "<e>",
            128_001,
        ),
        ("tekken", {}, "</s>", 2),
        ("mistral", {}, "</s>", 2),
    ],
)
def test_shards_end_documents_with_a_token_that_their_tokenizer_names(
    spark, corpus, tmp_path, name, options, eos, eos_id
):
    output = tmp_path / "shards"
    bpe_spark.encode(spark, input=corpus, tokenizer=shipped(name), output=output, **options)
    theirs = AutoTokenizer.from_pretrained(output / "_tokenizer")
    assert (theirs.eos_token, theirs.eos_token_id) == (eos, eos_id)
    expected = [*theirs(TEXTS[0])["input_ids"], eos_id]
    assert (expected[0] == 1) == (name != "llama3")  # a bare rank file names no first token
    assert ShardReader(output)[0]["input_ids"].tolist() == expected
    assert json.loads(command("decode", output).stdout.splitlines()[0])["text"] == TEXTS[0]


def test_what_is_said_of_end_tokens_and_special_tokens(spark, tmp_path, caplog):
    corpus = write_json(tmp_path / "a.jsonl", {"text": "a <|im_end|> b"})
    given = {"input": corpus, "tokenizer": SMOL3, "output": tmp_path / "shards"}
    listed = r"Candidates: <\|end_of_text\|> \(128001\), <\|im_end\|> \(128012, its config's"
    with pytest.raises(BpeSparkError, match=listed):
        bpe_spark.encode(spark, **given)
    with pytest.raises(BpeSparkError, match="no token with the eos_id 200000"):
        bpe_spark.encode(spark, eos_id=200_000, **given)
    with pytest.raises(BpeSparkError, match=r"'0' is an ordinary token.*that token's is 15"):
        bpe_spark.encode(spark, eos="0", **given)
    manifest = bpe_spark.encode(spark, eos="<|end_of_text|>", allow_special=False, **given)
    assert "contain the text of a special token: 1." in caplog.text
    assert manifest["documents_spelling_special_tokens"] == 1
    assert bpe_spark.encode(spark, eos_id=128_001, **given) == manifest


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("tekken", "tokenizer.json tokenizer_config.json tokenizer.tiktoken vocab.json merges.txt"),
        ("mistral", "tokenizer.json tokenizer_config.json tokenizer.model"),
        ("t5", "tokenizer.model tokenizer_config.json"),
    ],
)
def test_convert_writes_each_file_that_gives_the_same_ids(tmp_path, name, files):
    source = (
        hf_hub_download("google-t5/t5-small", "spiece.model") if name == "t5" else shipped(name)
    )
    command("convert", "--tokenizer", source, "--output", tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {
        *files.split(),
        "bpe-spark.json",
        "_manifest.json",
    }
    expected = Tokenizer.load(source).encode_batch(DOCUMENTS)
    for file in {".", *files.split()} - {"tokenizer_config.json", "merges.txt"}:
        assert Tokenizer.load(tmp_path / file).encode_batch(DOCUMENTS) == expected
    assert "intact" in command("verify", tmp_path).stdout
    assert "bpe-spark.json" in command("inspect", tmp_path).stdout
