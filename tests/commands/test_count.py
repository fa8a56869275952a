import gzip
import json
from collections import Counter

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import regex

import bpe_spark
from bpe_spark import BpeSparkError
from tests.pretokenize.patterns import NAMED_PATTERNS
from tests.support import contents, make_texts, write_jsonl

TEXTS = make_texts(900)


def expected_counts(texts, pattern="o200k"):
    compiled = regex.compile(NAMED_PATTERNS[pattern])
    return Counter(word.encode() for text in texts for word in compiled.findall(text))


def stored_counts(folder):
    rows = duckdb.sql(f"select word, count from '{folder}/*.parquet'").fetchall()
    assert len(rows) == len(dict(rows))
    return dict(rows)


@pytest.fixture(scope="module")
def large_corpus(tmp_path_factory):
    """Several splits: a file that is cut, and one that is not."""
    folder = tmp_path_factory.mktemp("large")
    write_jsonl(folder / "a.jsonl", TEXTS * 16)
    write_jsonl(folder / "b.jsonl", make_texts(300, seed=1))
    return folder


def test_mixed_files_give_a_table_that_spark_and_duckdb_open(spark, tmp_path):
    lines = write_jsonl(tmp_path / "in/a.jsonl", TEXTS[:600]).read_bytes().splitlines(True)
    (tmp_path / "in/a.jsonl").write_bytes(b"".join(lines[:200]))
    (tmp_path / "in/b.jsonl.gz").write_bytes(gzip.compress(b"".join(lines[200:400])))
    (tmp_path / "in/c.jsonl.zst").write_bytes(pa.compress(b"".join(lines[400:]), "zstd", True))
    pq.write_table(pa.table({"text": TEXTS[600:-1]}), tmp_path / "in/d.parquet", row_group_size=50)
    (tmp_path / "in/e.txt").write_bytes(TEXTS[-1].encode())

    inputs = [tmp_path / "in", tmp_path / "in/e.txt"]
    manifest = bpe_spark.count(spark, inputs, tmp_path / "words", partitions=3)

    expected = expected_counts(TEXTS)
    assert stored_counts(tmp_path / "words") == expected
    frame = spark.read.parquet(str(tmp_path / "words"))
    assert frame.dtypes == [("word", "binary"), ("count", "bigint")]
    assert {bytes(word): count for word, count in frame.collect()} == expected
    assert (manifest["version"], manifest["pattern"]) == (1, "o200k")
    assert manifest["unicode_version"] == "16.0.0"
    assert manifest["input"]["documents"] == len(TEXTS)
    assert manifest["totals"] == {
        "normalized_texts": 0,
        "distinct_words": len(expected),
        "word_bytes": sum(map(len, expected)),
        "words": expected.total(),
        "text_bytes": len("".join(TEXTS).encode()),
    }


def test_flushes_and_steps_change_no_byte(spark, large_corpus, tmp_path):
    bpe_spark.count(spark, large_corpus, tmp_path / "plain", partitions=2)
    bpe_spark.count(
        spark, large_corpus, tmp_path / "tight", partitions=2, table_bytes=1 << 20, step_bytes=1
    )
    assert contents(tmp_path / "tight") == contents(tmp_path / "plain")
    once = expected_counts(TEXTS)
    expected = Counter({word: 16 * count for word, count in once.items()})
    assert stored_counts(tmp_path / "plain") == expected + expected_counts(make_texts(300, seed=1))


def test_one_large_text_is_counted_as_one_document(spark, tmp_path):
    text = "".join(TEXTS) * 22
    (tmp_path / "book.txt").write_bytes(text.encode())
    manifest = bpe_spark.count(
        spark, tmp_path / "book.txt", tmp_path / "words", pattern="gpt2", max_document_bytes=10**5
    )
    assert manifest["input"]["documents"] == 1
    assert stored_counts(tmp_path / "words") == expected_counts([text], "gpt2")


def test_a_custom_regex_keeps_what_it_does_not_match(spark, tmp_path):
    corpus = write_jsonl(tmp_path / "a.jsonl", ["one, two; one"])
    bpe_spark.count(spark, corpus, tmp_path / "words", pattern=r"\p{L}+")
    assert stored_counts(tmp_path / "words") == {b"one": 2, b"two": 1, b", ": 1, b"; ": 1}


def test_a_dataframe_counts_like_files(spark, tmp_path):
    rows = [((text,),) for text in [*TEXTS[:200], None, ""]]
    frame = spark.createDataFrame(rows, "page struct<body: string>").repartition(3)
    manifest = bpe_spark.count(spark, frame, tmp_path / "words", text_field="page.body")
    assert stored_counts(tmp_path / "words") == expected_counts(TEXTS[:200])
    assert manifest["input"]["empty"] == 2
    with pytest.raises(BpeSparkError, match="no column 'text'; it has page"):
        bpe_spark.count(spark, frame, tmp_path / "other")


def test_a_bad_record_stops_the_job_or_is_listed(spark, tmp_path):
    corpus = tmp_path / "a.jsonl"
    corpus.write_text('{"text": "good"}\n{"text": \n{"text": "a\\ud9ffb"}\n')
    with pytest.raises(BpeSparkError, match=r"a\.jsonl, line 2") as stopped:
        bpe_spark.count(spark, corpus, tmp_path / "words")
    assert "\n" not in str(stopped.value)

    manifest = bpe_spark.count(spark, corpus, tmp_path / "words", on_error="skip")
    assert stored_counts(tmp_path / "words") == expected_counts(["good", "a\ufffdb"])
    assert (manifest["input"]["rejected"], manifest["input"]["replaced_surrogates"]) == (1, 1)
    assert json.loads((tmp_path / "words/_rejects.jsonl").read_text())["line"] == 2
