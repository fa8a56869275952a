import json
import shutil
from collections import Counter

import pytest
from click.testing import CliRunner

from bpe_spark import BpeSparkError, Tokenizer, encode, evaluate, train
from bpe_spark.cli.main import cli
from bpe_spark.commands.arguments import RunArguments
from bpe_spark.commands.run import run_command
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.storage.output import OutputFolder
from tests.support import SAMPLE, sample_texts, write_jsonl

NASTY = "\x1b[2J\x9b\u202e"


def invoke(*arguments):
    return (
        CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False, color=True).stdout
    )


def facts_of(folder):
    return json.loads(invoke("inspect", folder, "--json"))


@pytest.fixture(scope="module")
def run(runner, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    nasty = write_jsonl(folder / f"{NASTY}.jsonl", [f"a{NASTY}"] * 20)
    arguments = RunArguments(
        input=[SAMPLE, nasty],
        output=folder / "run",
        vocab_size=[300, 400],
        weights=[1, 3],
        partitions=3,
        digits="single",
        special_tokens=[f"<{NASTY}>"],
    )
    run_command(runner, arguments)
    return folder / "run"


def test_a_run_lists_and_verifies_each_weighted_table(run):
    facts = facts_of(run)
    assert (facts["format"], facts["state"]) == ("run", "finished")
    formats = [stage["format"] for stage in facts["stages"]]
    assert formats == ["word table", "word table", "tokenizer", "shard folder"]
    assert invoke("verify", run).count("intact") == 4


def test_users_text_is_harmless(run):
    shown = invoke("inspect", run)
    assert shown.replace("\n", "").isprintable()
    assert '"<\\x1b[2J\\x9b\\u202e>"' in shown
    assert invoke("inspect", run, "--json").isascii()


def test_a_word_table_has_its_top_words(run):
    rules = PreTokenizer(digits="single")
    words = Counter(word for text in sample_texts() for word in rules.split(text))
    facts = facts_of(run / "words-1")
    assert (facts["pattern"], facts["digits"]) == ("o200k", "single")
    assert (facts["words"], facts["distinct_words"]) == (words.total(), len(words))
    assert [row["count"] for row in facts["top_words"]] == [n for _, n in words.most_common(10)]
    assert all(words[row["word"]] == row["count"] for row in facts["top_words"])


def test_a_tokenizer_has_its_files_merges_and_weights(run):
    facts, model = facts_of(run / "tokenizer"), Tokenizer.load(run / "tokenizer").model
    assert (facts["model"], facts["vocab_size"]) == ("byte-bpe", 400)
    assert facts["special_tokens"] == [{"id": 399, "token": f"<{NASTY}>"}]
    assert [merge["count"] for merge in facts["first_merges"]] == list(model.counts[:10])
    assert "tokenizer.json" in facts["files"]
    assert "vocab.json" in [entry["file"] for entry in facts["left_out"]]
    assert sum(source["share"] for source in facts["weights"]) == pytest.approx(1)
    (smaller,) = facts["smaller_sizes"]
    assert facts_of(run / "tokenizer" / smaller)["vocab_size"] == 300


def test_shards_have_their_totals(run):
    facts, texts = facts_of(run / "shards"), [*sample_texts(), *[f"a{NASTY}"] * 20]
    tokens = sum(len(row) + 1 for row in Tokenizer.load(run / "tokenizer").encode_batch(texts))
    assert (facts["documents"], facts["tokens"], facts["eos_id"]) == (len(texts), tokens, 399)
    assert [split["tokens"] for split in facts["splits"]] == [tokens]


def test_an_evaluation_has_its_headline_figures(spark, run, tmp_path):
    evaluate(spark, SAMPLE, [run / "tokenizer"], tmp_path)
    tokens = sum(map(len, Tokenizer.load(run / "tokenizer").encode_batch(sample_texts())))
    assert [row["tokens"] for row in facts_of(tmp_path)["tokenizers"]] == [tokens]
    assert f"{tokens:,}" in invoke("inspect", tmp_path)


@pytest.fixture
def stop_before_the_manifest(monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(OutputFolder, "finish", stop)


@pytest.mark.usefixtures("stop_before_the_manifest")
def test_unfinished_folders_say_how_far_they_are(spark, run, tmp_path):
    shutil.copytree(run / "words-1", tmp_path / "words")
    with pytest.raises(KeyboardInterrupt):
        train(
            spark,
            words=tmp_path / "words",
            output=tmp_path / "tokenizer",
            vocab_size=300,
            checkpoint_seconds=0,
        )
    facts = facts_of(tmp_path)
    assert facts["state"] == "unfinished"
    assert [stage["state"] for stage in facts["stages"]] == [
        "finished",
        "unfinished",
        "not started",
    ]
    assert facts["stages"][1]["saved"] == {"merges": 43}
    assert "tokenizer, unfinished" in invoke("inspect", tmp_path)

    with pytest.raises(KeyboardInterrupt):
        encode(spark, SAMPLE, run / "tokenizer", tmp_path / "shards")
    assert facts_of(tmp_path / "shards")["saved"] == {"groups_of_shards_written": 1}


def test_other_folders_are_refused(run, tmp_path):
    for folder, phrase in (tmp_path, "no _manifest"), (tmp_path / "x", "exist"), (SAMPLE, "Name a"):
        with pytest.raises(BpeSparkError, match=phrase):
            invoke("inspect", folder)
    damaged = shutil.copytree(run / "words-1", tmp_path / "words")
    (damaged / "words-00001.parquet").unlink()
    with pytest.raises(BpeSparkError, match=r"words-00001\.parquet is missing"):
        invoke("inspect", damaged)
