"""Input that Spark wrote, or that changes between runs."""

import os
import random

import pyarrow as pa
import pytest
from deltalake import write_deltalake

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.commands.arguments import RunArguments
from bpe_spark.commands.run import run_command
from tests.readers.reading import read, refusal
from tests.support import ROOT, contents, make_texts, write_jsonl

TOKENIZER = ROOT / "tests/stored/v1/tokenizers/byte-bpe"
BALANCE = "bpe_spark.shards.writing.sharder.Sharder.balance"


@pytest.mark.parametrize("codec", ["snappy", "lz4", "deflate"])
def test_what_spark_compresses(spark, tmp_path, codec):
    texts = [*make_texts(2000), "long " * 200_000]
    frame = spark.createDataFrame([(text,) for text in texts], "text string").coalesce(1)
    frame.write.json(str(tmp_path / "full"), compression=codec)
    frame.limit(0).write.json(str(tmp_path / "empty"), compression=codec)
    assert list(tmp_path.glob(f"full/*.json.{codec}"))
    assert read(tmp_path).texts == texts


@pytest.mark.parametrize("delimiter", ",\t")
def test_the_csv_that_spark_writes(spark, tmp_path, delimiter):
    rng = random.Random(3)
    texts = ["".join(rng.choices('a\\\\",\t\né', k=rng.randrange(1, 9))) for _ in range(2000)]
    frame = spark.createDataFrame(list(enumerate(texts)), "id int, text string").coalesce(1)
    whole = {"ignoreLeadingWhiteSpace": False, "ignoreTrailingWhiteSpace": False}
    frame.write.csv(str(tmp_path / "out"), header=True, sep=delimiter, **whole)
    assert "--input-format spark-csv" in refusal(tmp_path, on_error="skip")
    assert read(tmp_path, input_format="spark-csv").texts == texts


def test_a_streaming_query_s_folder_is_read_by_its_log(spark, tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl", ["a", "b"])
    stream = spark.readStream.schema("text string").json(str(tmp_path / "in")).writeStream
    stream = stream.option("checkpointLocation", str(tmp_path / "state")).trigger(availableNow=True)
    stream.format("json").start(str(tmp_path / "out")).awaitTermination()
    write_jsonl(tmp_path / "out/part-of-a-failed-batch.json", ["a"])
    assert read(tmp_path / "out").texts == ["a", "b"]


def test_a_name_that_is_not_utf8_works_or_is_named(spark, tmp_path):
    path = write_jsonl(tmp_path / os.fsdecode(b"in/caf\xe9.jsonl"), ["a", 5])
    with pytest.raises(BpeSparkError, match=r"caf\\udce9.jsonl, line 2"):
        bpe_spark.encode(spark, path.parent, TOKENIZER, tmp_path / "stopped")
    for name, extra in [("encode", [TOKENIZER]), ("evaluate", [TOKENIZER]), ("count", [])]:
        manifest = getattr(bpe_spark, name)(spark, path, *extra, tmp_path / name, on_error="skip")
        assert (manifest["input"]["documents"], manifest["input"]["rejected"]) == (1, 1)


def stop(monkeypatch, name):
    def stopped(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(name, stopped)
    return pytest.raises(KeyboardInterrupt)


def test_a_resume_keeps_the_table_s_version(spark, tmp_path, monkeypatch):
    table, output = tmp_path / "table", tmp_path / "out"
    write_deltalake(table, pa.table({"text": ["a", "b"]}))
    with monkeypatch.context() as patch, stop(patch, BALANCE):
        bpe_spark.encode(spark, table, TOKENIZER, output)
    write_deltalake(table, pa.table({"text": ["c"]}), mode="overwrite")
    reading = bpe_spark.encode(spark, table, TOKENIZER, output)["input"]
    assert (reading["tables"], reading["documents"]) == ({str(table): 0}, 2)
    reading = bpe_spark.encode(spark, table, TOKENIZER, output, overwrite=True)["input"]
    assert (reading["tables"], reading["documents"]) == ({str(table): 1}, 1)


def with_a_hole(data):
    return data[: len(data) // 3] + bytes(len(data) // 3) + data[len(data) // 3 * 2 :]


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*/groups/**/train-1.*", with_a_hole),
        ("*/parts/*/*", with_a_hole),
        ("*/_provenance/parts/*/*", with_a_hole),
        ("*/rejects/*", with_a_hole),
        # A crash of the machine leaves a file empty if it was not synced.
        ("*/parts/*/*", lambda data: b""),
    ],
)
def test_a_resume_redoes_what_is_damaged(spark, tmp_path, monkeypatch, caplog, pattern, damage):
    path = write_jsonl(tmp_path / "in.jsonl", [*make_texts(300), 5])
    options = {"shard_tokens": 8000, "shuffle": "parts" in pattern, "on_error": "skip"}
    step = "bpe_spark.mixing.writing._write_shuffled" if "parts" in pattern else BALANCE
    with monkeypatch.context() as patch, stop(patch, step):
        bpe_spark.encode(spark, path, TOKENIZER, tmp_path / "out", **options)
    for file in (tmp_path / "out").glob(pattern):
        file.write_bytes(damage(file.read_bytes()))
    for name in ("out", "whole"):
        bpe_spark.encode(spark, path, TOKENIZER, tmp_path / name, **options)
    assert "are damaged, and will be redone" in caplog.text
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_a_changed_input_is_named(spark, tmp_path):
    paths = [write_jsonl(tmp_path / f"in/{name}.jsonl", [name]) for name in "abc"]
    bpe_spark.count(spark, tmp_path / "in", tmp_path / "out")
    paths[0].rename(tmp_path / "in/d.jsonl")
    write_jsonl(paths[1], ["longer"])
    os.utime(paths[2], (5, 5))
    with pytest.raises(BpeSparkError) as caught:
        bpe_spark.count(spark, tmp_path / "in", tmp_path / "out")
    for phrase in (
        *("a.jsonl is gone", "d.jsonl is new", "b.jsonl had 14 bytes and has 19"),
        "c.jsonl has the same size, but another modification time",
    ):
        assert phrase in str(caught.value)


def test_run_replaces_nothing_until_all_is_complete(runner, tmp_path, monkeypatch):
    paths = [write_jsonl(tmp_path / f"{seed}.jsonl", make_texts(50, seed)) for seed in (1, 2)]
    output = tmp_path / "out"

    def run(**options):
        run_command(runner, RunArguments(input=paths, output=output, overwrite=True, **options))

    run(vocab_size=[300, 320], weights=[1, 2])
    old = contents(output)
    with monkeypatch.context() as patch, stop(patch, BALANCE):
        run(vocab_size=310)
    assert old.items() <= contents(output).items()
    run(vocab_size=310)
    assert sorted(path.name for path in output.iterdir()) == ["shards", "tokenizer", "words"]
    assert not [*output.glob("*/_bpe-spark-work"), *output.glob("tokenizer/vocab-300")]
    replaced = contents(output)
    output.rename(tmp_path / "replaced")
    run(vocab_size=310)
    assert replaced == contents(output)
