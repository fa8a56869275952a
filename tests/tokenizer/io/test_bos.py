"""The token that a model's files put before each text."""

import json
import pickle
import shutil

import pytest
import sentencepiece
import tokenizers
from tokenizers import processors
from transformers import AutoTokenizer

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.commands.arguments import ConvertArguments
from bpe_spark.commands.convert import convert_command
from bpe_spark.storage import Location
from bpe_spark.tokenizer.exports import portable_files
from bpe_spark.tokenizer.io.hugging_face.settings import Settings
from bpe_spark.tokenizer.io.registry import tokenizer_files
from tests.tokenizer.shipped import shipped, write_json
from tests.tokenizer.support import EOS, small_model, write_folder

PAD = "<|päd 1|>"
EOS_ID, PAD_ID = small_model().special_tokens.values()


def added_by_transformers(folder):
    auto = AutoTokenizer.from_pretrained(folder)
    ids, plain = auto.encode("fox"), auto.encode("fox", add_special_tokens=False)
    return ids[: ids.index(plain[0])]


def write_files(files, folder):
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def assert_kept_everywhere(source, bos_id, folder):
    tokenizer = Tokenizer.load(source)
    assert tokenizer.bos_id == pickle.loads(pickle.dumps(tokenizer)).bos_id == bos_id
    assert bos_id not in tokenizer.encode("fox")
    convert_command(ConvertArguments(tokenizer=source, output=folder / "converted"))
    beside_shards = write_files(portable_files(tokenizer, bos_token=0), folder / "_tokenizer")
    for written in (folder / "converted", beside_shards):
        assert Tokenizer.load(written).bos_id == bos_id
        assert Tokenizer.from_stored(Location.of(written / "bpe-spark.json")).bos_id == bos_id
        if (written / "tokenizer.json").exists():
            assert added_by_transformers(written) == [bos_id] * (bos_id is not None)
    assert Tokenizer.load(beside_shards).sha256 == tokenizer.sha256


def folder_with(processor, config, folder):
    library = tokenizers.Tokenizer.from_buffer(tokenizer_files(small_model())["tokenizer.json"])
    library.post_processor = processor
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **config}
    files = {"tokenizer.json": library.to_str(), "tokenizer_config.json": json.dumps(config)}
    return write_files({name: text.encode() for name, text in files.items()}, folder / "model")


def template(single):
    return processors.TemplateProcessing(single=single, special_tokens=[(EOS, EOS_ID)])


@pytest.mark.parametrize(
    ("processor", "config", "bos_id"),
    [
        (processors.Sequence([processors.ByteLevel(), template(f"{EOS} $A")]), {}, EOS_ID),
        (processors.RobertaProcessing((EOS, EOS_ID), (PAD, PAD_ID)), {}, PAD_ID),
        (
            processors.ByteLevel(),
            {"add_bos_token": True, "bos_token": {"content": PAD, "__type": "AddedToken"}},
            PAD_ID,
        ),
        (template(f"$A {EOS}"), {"add_bos_token": True, "bos_token": PAD}, PAD_ID),
        (template(f"$A {EOS}"), {"bos_token": PAD}, None),
    ],
)
def test_a_tokenizer_json_and_its_config(processor, config, bos_id, tmp_path):
    assert_kept_everywhere(folder_with(processor, config, tmp_path), bos_id, tmp_path)


@pytest.mark.parametrize(
    ("config", "bos_id"),
    [
        (None, 1),
        ({"tokenizer_class": "LlamaTokenizer"}, 1),
        ({"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "bos_token": "<s>"}, 1),
        ({"tokenizer_class": "LlamaTokenizer", "add_bos_token": False}, None),
    ],
)
@pytest.mark.parametrize("is_unigram", [False, True])
def test_a_sentencepiece_model(config, bos_id, is_unigram, tmp_path):

    folder = write_files({}, tmp_path / "model")
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["the quick brown fox jumps over the lazy dog"] * 9),
            model_writer=file,
            model_type="unigram" if is_unigram else "bpe",
            vocab_size=300,
            hard_vocab_limit=False,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
        )
    if config:
        write_json(folder / "tokenizer_config.json", config)
    assert_kept_everywhere(folder, bos_id, tmp_path)


@pytest.mark.parametrize(
    ("config", "bos_id"),
    [
        ({"tokenizer_class": "GPT2Tokenizer", "bos_token": EOS}, None),
        ({"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True}, EOS_ID),
        ({"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True, "bos_token": EOS}, EOS_ID),
        ({"tokenizer_class": "RobertaTokenizer", "cls_token": PAD, "sep_token": EOS}, PAD_ID),
    ],
)
def test_a_vocab_json_starts_texts_as_transformers_does(config, bos_id, tmp_path):
    files = {name: tokenizer_files(small_model())[name] for name in ("vocab.json", "merges.txt")}
    folder = write_files(files, tmp_path / "model")
    write_json(folder / "tokenizer_config.json", config)
    assert added_by_transformers(folder) == [bos_id] * (bos_id is not None)
    assert_kept_everywhere(folder, bos_id, tmp_path)


@pytest.mark.parametrize("name", ["tekken", "mistral"])
def test_mistrals_own_files_start_with_1(name):
    assert Tokenizer.load(shipped(name)).bos_id == 1


def test_an_extended_tokenizer_starts_as_its_parent(tmp_path):
    config = {"add_bos_token": True, "bos_token": PAD}
    parent = Tokenizer.load(folder_with(None, config, tmp_path))
    settings = Settings.of(parent.origin, parent.leading_tokens)
    files = settings.applied_to(tokenizer_files(parent.model), parent.model, None)
    folder = write_files(files, tmp_path / "new")
    assert added_by_transformers(folder) == [Tokenizer.load(folder / "bpe-spark.json").bos_id]


def test_our_own_tokenizer_has_none(tmp_path):
    assert Tokenizer.load(write_folder(small_model(), tmp_path)).bos_id is None
    assert Tokenizer.from_model(small_model()).bos_id is None


def test_a_json_of_another_name_takes_nothing_from_the_config_beside_it(tmp_path):
    folder = folder_with(None, {"add_bos_token": True, "bos_token": PAD}, tmp_path)
    assert Tokenizer.load(shutil.copy(folder / "tokenizer.json", folder / "b.json")).bos_id is None


@pytest.mark.parametrize(
    ("processor", "config", "problem"),
    [
        (template(f"{EOS} {EOS} $A"), {}, "several tokens"),
        (processors.BertProcessing((EOS, EOS_ID), ("<no>", 5000)), {}, "which it does not have"),
    ],
)
def test_what_one_id_cannot_say_stops_only_those_who_ask(processor, config, problem, tmp_path):
    tokenizer = pickle.loads(pickle.dumps(Tokenizer.load(folder_with(processor, config, tmp_path))))
    assert tokenizer.decode(tokenizer.encode("fox")) == "fox"
    with pytest.raises(BpeSparkError, match=f"{problem}.*no_bos"):
        _ = tokenizer.bos_id
