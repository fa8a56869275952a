"""What a release wrote opens in every later one. Add samples; never change those that are here."""

import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest
from pyspark.ml import Pipeline, PipelineModel

import bpe_spark
from bpe_spark import ShardReader, Tokenizer
from bpe_spark.storage import Location
from bpe_spark.storage.inputs import read_inputs
from tests.shards.building import encode, traced, write_records
from tests.support import bpe_spark as command

V1, V2, V3, V4 = map(Path(__file__).with_name, ["v1", "v2", "v3", "v4"])
TEXTS = [json.loads(line)["text"] for line in (V1 / "corpus.jsonl").read_bytes().splitlines()]
IDS = json.loads((V1 / "ids.json").read_text())
FORMATS = ["megatron", "parquet", "nanotron", "llmc", "olmo", "npy"]


@pytest.mark.parametrize("folder", ["words", "tokenizers/unigram", "shards/olmo", "evaluation"])
def test_verify_and_inspect_read_the_manifests(folder):
    assert "intact" in command("verify", V1 / folder).stdout
    assert json.loads(command("inspect", "--json", V1 / folder).stdout)["state"] == "finished"


@pytest.mark.parametrize("model", IDS)
def test_a_tokenizer_gives_the_ids_that_it_gave(model):
    assert Tokenizer.load(V1 / "tokenizers" / model).encode_batch(TEXTS) == IDS[model]


@pytest.mark.parametrize("name", ["family", "chain", "sentencepiece"])
def test_a_version_2_tokenizer_gives_the_ids_that_it_gave(name):
    expected = json.loads((V2 / "ids.json").read_text())[name]
    assert Tokenizer.load(V2 / f"tokenizers/{name}.json").encode_batch(TEXTS) == expected


def test_a_version_3_tokenizer_finds_its_added_token():
    tokenizer = Tokenizer.load(V4 / "tokenizers/added-token.json")
    assert tokenizer.encode("low<think>low") == [21, 34, 21]
    assert "<think>" not in tokenizer.special_tokens


@pytest.mark.parametrize("format", FORMATS)
def test_shards_give_their_documents(format):
    reader, separator = ShardReader(V1 / "shards" / format), [267]
    expected = [separator + ids if format == "llmc" else ids + separator for ids in IDS["byte-bpe"]]
    assert [reader[row]["input_ids"].tolist() for row in range(len(reader))] == expected
    assert (reader.provenance(2).line, reader.provenance(2).id) == (3, "d2")
    lines = command("decode", V1 / "shards" / format).stdout.splitlines()
    assert [json.loads(line)["text"] for line in lines] == TEXTS


@pytest.mark.parametrize(("name", "copies"), [("mix", 1), ("appended", 2)])
def test_version_2_shards_give_their_documents(name, copies):
    folder = V2 / "shards" / name
    assert "intact" in command("verify", folder).stdout
    lines = command("decode", folder).stdout.splitlines()
    assert [json.loads(line)["text"] for line in lines] == TEXTS * copies


@pytest.mark.parametrize("format", ["parquet", "olmo"])
def test_version_3_shards_give_their_masks_and_sources(format):
    folder = V3 / "shards" / format
    assert "intact" in command("verify", folder).stdout
    lines = command("decode", folder, "--mask", "--provenance").stdout.splitlines()
    assert [(own["source"], own["text"]) for own in map(json.loads, lines)] == [
        ("en", "low low:⟦ lower<|endoftext|>⟧"),
        ("es", "río: ⟦newest 2024<|endoftext|>⟧"),
    ]


def test_version_3_shards_know_their_texts(spark, tmp_path):
    mixed = bpe_spark.mix(spark, [*(V3 / "shards").iterdir()], tmp_path, deduplicate=True)
    assert (mixed["documents"], mixed["records"]["duplicate"]) == (2, 2)


def test_version_4_shards_remember_their_list_and_what_they_left_out(tmp_path):
    folder = shutil.copytree(V4 / "shards", tmp_path / "out")
    old = Location.of("memory://data/records.jsonl")
    old.write_bytes((V3 / "records.jsonl").read_bytes())
    (listed,) = read_inputs(Location.of(folder / "_inputs.jsonl.gz"))
    old.fs.store[old.path].created = datetime.fromisoformat(listed.version)
    pairs = {"r9": "listed", "twin": "río", "copy": "low low", "new": "new"}
    answers = {"río": "newest 2024"}
    records = [
        {"id": i, "question": q, "answer": answers.get(q, "lower")} for i, q in pairs.items()
    ]
    options = {"text_template": "{question}: {answer}", "loss_on": "answer", "pack": 16}
    new = write_records(tmp_path / "new.jsonl", records)
    encode(new, folder, V1 / "tokenizers/byte-bpe", append=True, deduplicate=True, **options)
    assert [document["id"] for document in traced(folder)] == ["r0", "new"]


def test_a_built_recipe_gives_its_stages_and_resumes_its_sampler():
    assert command("verify", V4 / "built").stdout.count("intact") == 3
    assert [document["text"] for document in traced(V4 / "built")] == TEXTS
    windows = ShardReader(V4 / "built", sequence_length=4)
    sampler = bpe_spark.ShardSampler(windows, global_batch_size=2)
    sampler.load_state_dict(json.loads((V4 / "sampler.json").read_text()))
    assert (windows.stage_ends, next(iter(sampler))) == ([2, 11], [2, 3])


def test_an_imported_folder_gives_its_documents():
    assert "intact" in command("verify", V4 / "imported").stdout
    assert [document["text"] for document in traced(V4 / "imported")] == TEXTS


def test_a_mix_of_an_older_release_is_shuffled_as_it_was():
    reader = ShardReader(V2 / "shards/mix", sequence_length=8)
    state = {"version": 1, "items": len(reader), "seed": 5, "epoch": 0, "position": 2}
    samplers = [bpe_spark.ShardSampler(items, 2) for items in (reader, range(len(reader)))]
    for sampler in samplers:
        sampler.load_state_dict(state)
    assert list(samplers[0]) == list(samplers[1]) != []


def test_a_version_2_tokenizer_folder_gives_its_counts():
    facts = json.loads(command("inspect", "--json", V4 / "trained").stdout)
    assert (facts["vocab_size"], facts["input"]["documents"]) == (260, 3)


def test_a_version_2_word_table_keeps_its_sources_apart(spark, tmp_path):
    weights = {"en": 0, "es": 2}
    bpe_spark.train(spark, words=V3 / "words", output=tmp_path, weights=weights, min_frequency=1)
    assert [len(Tokenizer.load(tmp_path).encode(word)) for word in ("río", "low")] == [1, 3]


def test_a_word_table_from_the_hub_names_its_commit_and_trains(spark, tmp_path):
    facts = json.loads(command("inspect", "--json", V4 / "hub-words").stdout)
    assert list(facts["commits"]) == ["hf://datasets/maker/corpus@main"]
    bpe_spark.train(spark, words=V4 / "hub-words", output=tmp_path)
    assert len(Tokenizer.load(tmp_path).encode("low")) == 1


def test_a_shrunk_tokenizer_names_its_parent():
    facts = json.loads(command("inspect", "--json", V3 / "shrunk").stdout)
    assert facts["parent"] == "byte-bpe" and facts["vocab_size"] + facts["removed_tokens"] == 268
    assert len(Tokenizer.load(V3 / "shrunk").encode("low low")) == 2


@pytest.mark.parametrize(("model", "size"), [("byte-bpe", 268), ("unigram", 285)])
def test_a_checkpoint_resumes_on_its_word_table(spark, tmp_path, caplog, model, size):
    options = {"words": V1 / "words", "model": model, "vocab_size": size}
    bpe_spark.train(spark, output=tmp_path / "afresh", **options)
    resumed = shutil.copytree(V1 / "unfinished" / model, tmp_path / "resumed")
    with caplog.at_level("INFO", "bpe_spark"):
        bpe_spark.train(spark, output=resumed, **options)
    assert "Going on from the checkpoint" in caplog.text
    assert Tokenizer.load(resumed).sha256 == Tokenizer.load(tmp_path / "afresh").sha256


def test_saved_pipelines_load(spark):
    frame = spark.createDataFrame([(text,) for text in TEXTS], "text string")
    fitted = PipelineModel.load(str(V1 / "ml/fitted"))
    assert [row.input_ids for row in fitted.transform(frame).collect()] == IDS["byte-bpe"]
    assert Pipeline.load(str(V1 / "ml/pipeline")).getStages()[0].getVocabSize() == 268
