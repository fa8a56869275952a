"""Shrinking and extending models' own tokenizers, held to the libraries that read them."""

import json
import shutil

import pytest
import sentencepiece
import tokenizers
from transformers import AutoTokenizer

import bpe_spark
from bpe_spark import BpeSparkError, Tokenizer
from tests.support import ABOUT_THE_RUN, contents, make_texts, write_jsonl
from tests.support import bpe_spark as command
from tests.tokenizer.auto import ids_in_version_4
from tests.tokenizer.shipped import DOCUMENTS, SMOL3, shipped, write_json

SMOL2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
AMHARIC = "ወንዙ በየፀደዩ ይሞላል፣ ገበሬዎቹም መንጋቸውን ወደ ላይ ይወስዳሉ።"
TEXTS = [*make_texts(150), *[AMHARIC] * 9, "x   1", "a<think>zebra</think>quartz  \n   jam", "zany"]
OTHERS = [text for text in DOCUMENTS if "<" not in text][::3]


def mistral_json(folder):
    """With the steps and the class that its Hub repository has, and a token past the pieces."""
    document = json.loads(Tokenizer.load(shipped("mistral")).tokenizer_json())
    document["normalizer"] = None
    document["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "split": False}
    document["pre_tokenizer"]["prepend_scheme"] = "first"
    library = tokenizers.Tokenizer.from_str(json.dumps(document))
    library.add_special_tokens(["<pad>"])
    library.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A <pad>", special_tokens=[("<s>", 1), ("<pad>", 32000)]
    )
    library.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "LlamaTokenizer"})
    return folder


def mistral_model(folder):
    shutil.copy(shipped("mistral"), folder / "tokenizer.model")
    config = {"tokenizer_class": "LlamaTokenizer", "pad_token": "<pad>", "pad_token_id": 32000}
    write_json(folder / "tokenizer_config.json", config)
    write_json(folder / "added_tokens.json", {"<pad>": 32000})
    return folder


PARENTS = {
    "smol2": lambda _: SMOL2,
    "smol3": lambda _: SMOL3,
    "pythia": lambda _: "EleutherAI/pythia-70m",
    "roberta": lambda _: "FacebookAI/roberta-base",
    "mistral-json": mistral_json,
    "mistral-model": mistral_model,
}
CHANGES = {
    "shrunk": lambda parent: {"shrink": parent},
    "small": lambda parent: {"shrink": parent, "vocab_size": 900},
    "swapped": lambda parent: {"shrink": parent, "vocab_size": 1500, "add_tokens": 60},
    "extended": lambda parent: {"extend": parent, "add_tokens": 60, "special_tokens": "<|new|>"},
}
CASES = [
    *((name, "shrunk") for name in PARENTS),
    *[("smol2", "extended"), ("smol2", "swapped"), ("smol3", "small")],
    *[("mistral-json", "extended"), ("mistral-json", "small")],
    *[("mistral-model", "extended"), ("mistral-model", "swapped")],
]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("corpus") / "corpus.jsonl", TEXTS)


@pytest.fixture(scope="module")
def fitted(spark, corpus, tmp_path_factory):
    """By case: the parent, the folder and its manifest."""
    sources = {name: make(tmp_path_factory.mktemp(name)) for name, make in PARENTS.items()}
    parents, results = {name: Tokenizer.load(source) for name, source in sources.items()}, {}
    for name, change in CASES:
        folder = tmp_path_factory.mktemp(change)
        manifest = bpe_spark.train(
            spark, input=corpus, output=folder, **CHANGES[change](sources[name])
        )
        results[name, change] = parents[name], folder, manifest
    return results


def names(tokenizer, texts):
    return [list(map(tokenizer.token_name, ids)) for ids in tokenizer.encode_batch(texts)]


@pytest.mark.parametrize("name", PARENTS)
def test_a_shrunk_tokenizer_cuts_its_corpus_as_before(spark, fitted, name):
    parent, folder, _ = fitted[name, "shrunk"]
    small = Tokenizer.load(folder)
    assert names(small, TEXTS) == names(parent, TEXTS)
    assert small.vocab_size < 5000 and small.special_tokens.keys() == parent.special_tokens.keys()


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_any_text_comes_back_and_every_id_leads_to_the_parents(spark, fitted, case):
    parent, folder, manifest = fitted[case]
    child, record = Tokenizer.load(folder), manifest["parent"]
    for text in OTHERS if case[1] in ("shrunk", "small") else TEXTS:
        assert child.decode(child.encode(text)) == parent.decode(parent.encode(text))
    listed = json.loads((folder / "parent_ids.json").read_text())
    for id_, token in enumerate(child.tokens):
        old = listed.get(str(id_), [id_])
        assert b"".join(parent.tokens[old_id] for old_id in old) == token or (len(token), old) == (
            1,
            [],
        )

    options = CHANGES[case[1]](None)
    assert record["added_tokens"] == options.get("add_tokens", 0)
    assert child.vocab_size == options.get("vocab_size", child.vocab_size)
    assert child.vocab_size == parent.vocab_size + record["added_tokens"] - record["removed_tokens"]
    before, after = (sum(map(len, tokenizer.encode_batch(TEXTS))) for tokenizer in (parent, child))
    assert record["tokens_after"] - record["tokens_before"] == after - before
    assert case[1] != "extended" or after < before


def test_other_libraries_give_our_ids(spark, fitted, corpus, tmp_path):
    folders = [folder for _, folder, _ in fitted.values()]
    for model in ("byte-bpe", "sentencepiece-bpe", "unigram", "wordpiece"):
        folders.append(tmp_path / model)
        bpe_spark.train(spark, input=corpus, output=folders[-1], model=model, vocab_size=900)
    for source in (
        SMOL2,
        "openai-community/gpt2",
        "google-bert/bert-base-uncased",
        "google-t5/t5-small",
    ):
        folders.append(tmp_path / source.partition("/")[2])
        assert command("convert", "--tokenizer", source, "--output", folders[-1]).returncode == 0
        old, new = map(AutoTokenizer.from_pretrained, (source, folders[-1]))
        assert old.special_tokens_map.items() <= new.special_tokens_map.items()
        assert old("a").keys() == new("a").keys()

    texts = [*TEXTS[-30:], *(text for text in OTHERS if "▁" not in text)]
    for folder, in_version_4 in zip(folders, ids_in_version_4(folders, texts), strict=True):
        child, auto = Tokenizer.load(folder), AutoTokenizer.from_pretrained(folder)
        ids = child.encode_batch(texts)
        assert auto(texts, add_special_tokens=False)["input_ids"] == ids, folder
        assert auto(texts)["input_ids"] == in_version_4, folder
        assert len(auto) == child.vocab_size, folder
        if (file := folder / "tokenizer.model").exists() and child.kind != "unigram":
            assert sentencepiece.SentencePieceProcessor(str(file)).encode(texts) == ids, folder


@pytest.mark.parametrize(
    ("case", "around"),
    [
        (("roberta", "shrunk"), ["<s>", "</s>"]),
        (("mistral-json", "small"), ["<s>", "<pad>"]),
        (("mistral-model", "swapped"), ["<s>"]),
    ],
)
def test_the_post_processor_has_the_new_ids(spark, fitted, case, around):
    auto = AutoTokenizer.from_pretrained(fitted[case][1])
    assert auto.convert_ids_to_tokens(auto("")["input_ids"]) == around


def test_the_config_has_the_new_ids_and_no_old_size(spark, fitted):
    folders = [fitted[name, "swapped"][1] for name in ("smol2", "mistral-model")]
    configs = [json.loads((folder / "tokenizer_config.json").read_text()) for folder in folders]
    assert "vocab_size" not in configs[0] and "chat_template" in configs[0]
    assert configs[1]["pad_token_id"] == Tokenizer.load(folders[1]).token_id("<pad>") == 1439
    assert configs[1]["added_tokens_decoder"]["1439"]["content"] == "<pad>"


def test_a_model_with_no_tokenizer_json_keeps_its_config_and_template(spark, corpus, tmp_path):
    (parent := tmp_path / "parent").mkdir()
    shutil.copy(shipped("mistral-v7"), parent / "tokenizer.model")
    config = {"tokenizer_class": "LlamaTokenizer", "eos_token": "[/INST]", "model_max_length": 77}
    write_json(parent / "tokenizer_config.json", config)
    (parent / "chat_template.jinja").write_text("{{ messages }}")
    bpe_spark.train(spark, input=corpus, output=tmp_path / "out", shrink=parent)
    written = json.loads((tmp_path / "out/tokenizer_config.json").read_text())
    assert config.items() <= written.items()
    assert not (tmp_path / "out/tokenizer.json").exists()
    assert Tokenizer.load(tmp_path / "out").chat_files.templates == {"default": "{{ messages }}"}


def test_a_last_token_that_the_config_adds_stays_and_follows_eos(spark, corpus, tmp_path):
    config = {"tokenizer_class": "LlamaTokenizer", "add_eos_token": True, "eos_token_id": 2}
    (parent := tmp_path / "parent").mkdir()
    write_json(mistral_model(parent) / "tokenizer_config.json", config)
    ending = {"special_tokens": "<|end|>", "eos": "<|end|>"}
    bpe_spark.train(
        spark, input=corpus, output=tmp_path / "out", extend=parent, add_tokens=9, **ending
    )
    auto = AutoTokenizer.from_pretrained(tmp_path / "out")
    assert auto.convert_ids_to_tokens(auto("a")["input_ids"]) == ["<s>", "▁a", "<|end|>"]
    assert "eos_token_id" not in (tmp_path / "out/tokenizer_config.json").read_text()


def test_the_tokens_before_superwords_and_at_each_size_are_the_true_ones(spark, corpus, tmp_path):
    def tokens(tokenizer):
        return len(Tokenizer.load(tokenizer).encode_flat(TEXTS)[0])

    options = {"extend": SMOL2, "vocab_size": [49_190, 49_200], "superwords_from": 49_152}
    record = bpe_spark.train(spark, input=corpus, output=tmp_path, **options)["parent"]
    assert (record["tokens_before"], record["tokens_after"]) == (tokens(SMOL2), tokens(tmp_path))
    assert record["tokens_at_smaller_sizes"] == {"49190": tokens(tmp_path / "vocab-49190")}


@pytest.mark.parametrize(("token", "message"), [("<0x41>", "ordinary"), ("𓀀", "one character")])
def test_a_special_token_that_a_model_file_cannot_hold(spark, corpus, tmp_path, token, message):
    options = {"extend": shipped("mistral"), "add_tokens": 9, "special_tokens": token}
    with pytest.raises(BpeSparkError, match=message):
        bpe_spark.train(spark, input=corpus, output=tmp_path, **options)


def test_characters_that_were_bytes_become_tokens(spark, corpus, tmp_path):
    parent, options = Tokenizer.load(shipped("mistral")), {"scripts": "Ethiopic", "add_tokens": 200}
    bpe_spark.train(spark, input=corpus, output=tmp_path, extend=parent, **options)
    child = Tokenizer.load(tmp_path)
    assert "<0xE1>" in names(parent, [AMHARIC])[0]
    assert names(child, ["ወንዙ በየፀደዩ"]) == [["▁ወንዙ", "▁በየፀደዩ"]]
    assert child.encode_batch(TEXTS[:150]) == parent.encode_batch(TEXTS[:150])


def test_our_own_sentencepiece_bpe_is_shrunk_to_several_sizes(spark, corpus, tmp_path):
    training = {"model": "sentencepiece-bpe", "vocab_size": 1200}
    bpe_spark.train(spark, input=corpus, output=tmp_path / "parent", **training)
    options = {"input": corpus, "shrink": tmp_path / "parent"}
    bpe_spark.train(spark, output=tmp_path / "both", vocab_size=[700, 800], **options)
    bpe_spark.train(spark, output=tmp_path / "one", vocab_size=700, **options)
    assert contents(tmp_path / "both/vocab-700") == contents(
        tmp_path / "one", without=ABOUT_THE_RUN
    )
    assert Tokenizer.load(tmp_path / "both").eos == "<|endoftext|>"


def test_workers_change_no_byte_and_the_summary_compares(spark, fitted, corpus, tmp_path, caplog):
    with caplog.at_level("INFO", "bpe_spark"):
        options = CHANGES["swapped"](SMOL2) | {"workers": 2, "partitions": 3}
        bpe_spark.train(spark, input=corpus, output=tmp_path, **options)
    first = fitted["smol2", "swapped"][1]
    assert contents(tmp_path, without=ABOUT_THE_RUN) == contents(first, without=ABOUT_THE_RUN)
    for phrase in (
        f"{SMOL2} had 49,152 tokens: 60 added, 47,712 removed",
        "before",
        "parent_ids.json",
    ):
        assert phrase in caplog.text
    facts = json.loads(command("inspect", "--json", tmp_path).stdout)
    assert (facts["parent"], facts["llama_cpp_pre_tokenizer"]) == (SMOL2, "smollm")
    assert facts["first_added"][0]["id"] == 1440 and "first_merges" not in facts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shrink": "google-t5/t5-small"}, "cannot be extended or shrunk: it is a unigram model"),
        ({"shrink": SMOL2, "vocab_size": 100}, "need at least 252"),
        ({"shrink": SMOL2, "vocab_size": 50_000}, "has only 49,152 tokens"),
        ({"shrink": SMOL2, "special_tokens": "<|new|>"}, "Make room for it with add_tokens"),
        ({"shrink": SMOL2, "scripts": "Greek"}, "is for new tokens"),
        ({"shrink": SMOL2, "extend": SMOL2}, "does both"),
        ({"extend": SMOL2, "add_tokens": 5}, "at least 49,173"),
        ({"extend": SMOL2, "add_tokens": 50, "vocab_size": 60_000}, "sizes the extension"),
        ({"shrink": SMOL2, "add_tokens": 5}, "the bytes that the parent lacks are 21"),
        ({"extend": SMOL2, "add_tokens": 50, "initial_alphabet": "é"}, "do not go together"),
        ({"add_tokens": 50}, "no use without extend"),
    ],
)
def test_impossible_options_are_refused(spark, corpus, tmp_path, options, message):
    with pytest.raises(BpeSparkError, match=message):
        bpe_spark.train(spark, input=corpus, output=tmp_path / "out", **options)
