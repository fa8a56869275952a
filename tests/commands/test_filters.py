"""Fields, filters and duplicates on a real Spark, from files and from a DataFrame."""

import pytest

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.dedup import driver
from bpe_spark.readers.discovery import plan
from tests.shards.building import encode, make_texts, make_tokenizer, mix, traced, write_records

TOKENIZER = make_tokenizer(1000)
RECORDS = [
    {
        "id": n,
        "lang": "abc"[n % 3],
        "meta": {"score": n % 7 / 2, "tags": ["x"] * (n % 4)},
        "body": text,
    }
    for n, text in enumerate(make_texts(300) * 2)
]
SCHEMA = "id long, lang string, meta struct<score: double, tags: array<string>>, body string"
OPTIONS = {
    "text_template": "<s>{lang}\n{body}",
    "where": "meta.score >= 1 and len(meta.tags) > 0",
    "source_field": "lang",
    "deduplicate": True,
    "validation_fraction": 0.1,
}


def checksums(manifest):
    return [file["xxh3_128"] for file in manifest["files"] if file["name"].endswith(".bin")]


def test_spark_and_a_dataframe_give_what_one_process_does(spark, runner, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_MIN_SPLIT_BYTES", 4096)
    monkeypatch.setattr(driver, "HASHES_PER_PARTITION", 300)
    (tmp_path / "ids.txt").write_text("\n".join(map(str, range(0, 600, 5))))
    corpus = write_records(tmp_path / "a.jsonl", RECORDS)
    options = OPTIONS | {"exclude_ids": tmp_path / "ids.txt"}
    inline = encode(corpus, tmp_path / "inline", TOKENIZER, **options)
    assert min(inline["records"][fate] for fate in ("filtered", "excluded", "duplicate")) > 0
    frame = spark.createDataFrame(RECORDS, SCHEMA)
    for name, documents in ("files", corpus), ("frame", frame):
        manifest = bpe_spark.encode(spark, documents, TOKENIZER, tmp_path / name, **options)
        assert checksums(manifest) == checksums(inline)
        assert (manifest["records"], manifest["sources"]) == (inline["records"], inline["sources"])
    assert [own["id"] for own in traced(tmp_path / "frame")] == [
        own["id"] for own in traced(tmp_path / "inline")
    ]
    drawn = {"weights": {"a": 3, "b": 1, "c": 2}, "tokens": 4000, "deduplicate": True}
    on_spark = mix(tmp_path / "inline", tmp_path / "mixed", runner, **drawn)
    assert checksums(on_spark) == checksums(mix(tmp_path / "inline", tmp_path / "here", **drawn))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "year(id) > 3"}, "id is int64"),
        ({"where": "score > 3"}, "no column 'score'"),
        ({"text_template": "{meta.tags}"}, "holds list"),
    ],
)
def test_a_dataframes_schema_is_checked_before_any_job(spark, tmp_path, options, message):
    frame = spark.createDataFrame([], SCHEMA)
    with pytest.raises(BpeSparkError, match=message):
        bpe_spark.count(spark, frame, tmp_path / "out", **{"text_template": "{body}"} | options)
    assert not (tmp_path / "out").exists()
