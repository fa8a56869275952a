"""Reruns on a DataFrame, and the shuffle in two stages."""

import pyarrow as pa
import pytest

import bpe_spark
from bpe_spark import BpeSparkError, ShardReader
from bpe_spark.readers import dataframe
from bpe_spark.shards.writing import plan
from bpe_spark.shards.writing.sharder import Sharder
from tests.shards.building import make_texts, make_tokenizer, write_jsonl

TOKENIZER = make_tokenizer()


def test_a_key_lets_a_rerun_resume_and_skip(spark, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    def encode(frame, **options):
        return bpe_spark.encode(spark, frame, TOKENIZER, tmp_path, **options)

    frame = spark.range(0, 50, 1, 3).selectExpr("repeat('ab ', int(id) + 1) text")
    failing = spark.range(1).selectExpr("string(raise_error('read again')) text")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Sharder, "balance", stop)
        encode(frame, input_key="week 1")
    manifest = encode(failing, input_key="week 1")
    assert manifest["documents"] == 50 and encode(failing, input_key="week 1") == manifest
    with pytest.raises(
        BpeSparkError, match=r"cannot be compared .* unless both have one input_key"
    ):
        encode(frame)
    with pytest.raises(BpeSparkError, match="the input changed"):
        encode(frame, input_key="week 2")


def test_a_middle_stage_changes_no_order(spark, tmp_path, monkeypatch):
    def shuffled(name):
        bpe_spark.encode(
            spark,
            corpus,
            TOKENIZER,
            tmp_path / name,
            shuffle=True,
            shard_tokens=4000,
            validation_fraction=0.1,
        )
        readers = (ShardReader(tmp_path / name, split=split) for split in ("train", "validation"))
        return [[item["input_ids"].tolist() for item in reader] for reader in readers]

    corpus = write_jsonl(tmp_path / "a.jsonl", make_texts(500))
    direct = shuffled("direct")
    monkeypatch.setattr(plan, "_LEAST_GROUP_TOKENS", 1)
    monkeypatch.setattr("bpe_spark.mixing.writing._MOST_DIRECT_BUCKETS", 2)
    assert shuffled("two stages") == direct


def test_only_the_attempt_that_spark_took_is_read(spark, tmp_path, monkeypatch):
    write_attempt = dataframe._write_attempt

    def with_a_straggler(folder, columns, partition, batches):
        taken = write_attempt(folder, columns, partition, batches)
        write_attempt(
            folder, columns, partition, [pa.record_batch({"text": [b"other"], "id": ["0"]})]
        )
        return taken

    monkeypatch.setattr(dataframe, "_write_attempt", with_a_straggler)
    frame = spark.range(0, 6, 1, 2).selectExpr("concat('row ', id) text")
    bpe_spark.encode(spark, frame, TOKENIZER, tmp_path)
    texts = [TOKENIZER.decode(item["input_ids"][:-1]) for item in ShardReader(tmp_path)]
    assert texts == [f"row {number}" for number in range(6)]
    assert not (tmp_path / "_bpe-spark-work").exists()
