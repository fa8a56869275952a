"""`--deduplicate` and `--exclude-ids`, and the count of all that an option leaves out."""

import json
import random
import shutil
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.commands import write_shards
from bpe_spark.dedup import driver, hash_join, jobs
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.readers.discovery import plan
from bpe_spark.shards.verify import verify_shards
from bpe_spark.storage import Location
from tests.shards.building import (
    encode,
    make_texts,
    make_tokenizer,
    mix,
    traced,
    write_jsonl,
    write_records,
)

TOKENIZER = make_tokenizer(1000)
CHANCE = random.Random(0)
RECORDS = [
    {"id": number, "text": CHANCE.choice(["", "hot", text]), "score": CHANCE.randrange(5)}
    for number, text in enumerate(make_texts(400) * 3)
]


@pytest.fixture(autouse=True)
def many_tasks(monkeypatch):
    monkeypatch.setattr(plan, "_MIN_SPLIT_BYTES", 4096)
    monkeypatch.setattr(jobs, "HASHES_PER_PARTITION", 100)
    monkeypatch.setattr(hash_join, "_SENT_AT_ONCE", 150)


def texts(folder, **options):
    return [document["text"] for document in traced(folder, **options)]


def test_each_record_has_one_fate_and_the_first_copy_that_is_left_stays(tmp_path):
    excluded = set(range(0, len(RECORDS), 3))
    (tmp_path / "ids.txt").write_text("".join(f"{id_}\n" for id_ in [*excluded, "other"]))
    fates, kept = Counter(read=len(RECORDS), rejected=0, overlong=0, without_tokens=0), {}
    listed = {r["text"] for r in RECORDS if r["id"] in excluded}
    for record in RECORDS:
        if record["score"] < 1:
            fates["filtered"] += 1
        elif not record["text"]:
            fates["empty"] += 1
        elif record["text"] in listed:
            fates["excluded"] += 1
        else:
            fates["duplicate" if record["text"] in kept else "written"] += 1
            kept.setdefault(record["text"], record["id"])
    manifest = encode(
        *(write_records(tmp_path / "a.jsonl", RECORDS), tmp_path / "out", TOKENIZER),
        **{"where": "score >= 1", "exclude_ids": tmp_path / "ids.txt", "deduplicate": True},
    )
    assert manifest["records"] == dict(fates)
    assert manifest["input"]["text_bytes"] == sum(len(text.encode()) for text in kept)
    assert [
        (document["text"], document["id"], document["line"])
        for document in traced(tmp_path / "out")
    ] == [(text, str(id_), id_ + 1) for text, id_ in kept.items()]
    verify_shards(Location.of(tmp_path / "out"))


ID_LISTS = {
    "ids.txt": lambda path: path.write_bytes(b"\xef\xbb\xbf1 \r\n\r\n3"),
    "ids": lambda path: path.write_text("3\n1\n1\n"),
    "ids.csv": lambda path: path.write_text("cluster,id\n7,1\n7,3\n"),
    "ids.json": lambda path: path.write_text(json.dumps(["1", "3"])),
    "ids.jsonl": lambda path: write_records(path, [{"id": 1}, {"id": "3"}]),
    "ids.parquet": lambda path: pq.write_table(pa.table({"id": [1, 3]}), path),
}


@pytest.mark.parametrize("name", ID_LISTS)
def test_a_list_of_ids_may_be_lines_or_records(tmp_path, name):
    ID_LISTS[name](tmp_path / name)
    records = [*({"id": id_, "text": f"t{id_}"} for id_ in range(5))]
    corpus = write_records(tmp_path / "a.jsonl", records)
    encode(corpus, tmp_path / "out", TOKENIZER, exclude_ids=tmp_path / name)
    assert texts(tmp_path / "out") == ["t0", "t2", "t4"]


def test_a_changed_list_is_another_run_and_a_useless_one_is_refused(tmp_path):
    corpus, ids = write_jsonl(tmp_path / "a.jsonl", ["x", "y"]), tmp_path / "ids.txt"
    ids.write_text("a-1\n")
    encode(corpus, tmp_path / "out", TOKENIZER, exclude_ids=ids)
    ids.write_text("a-1\na-2\n")
    with pytest.raises(BpeSparkError, match="the exclude ids changed"):
        encode(corpus, tmp_path / "out", TOKENIZER, exclude_ids=ids)
    with pytest.raises(BpeSparkError, match=r"No document is left.* lists 2"):
        encode(corpus, tmp_path / "none", TOKENIZER, exclude_ids=ids)
    bare = write_records(tmp_path / "b.jsonl", [{"text": "x", "url": "u"}])
    with pytest.raises(BpeSparkError, match=r"no ID to look up.*: 1, the first in .*b.jsonl"):
        encode(bare, tmp_path / "bare", TOKENIZER, exclude_ids=ids)
    with pytest.raises(
        BpeSparkError, match=r"b.jsonl, line 1: there is no field 'id'.* exclude_ids"
    ):
        encode(corpus, tmp_path / "wrong", TOKENIZER, exclude_ids=bare)


def test_a_run_that_filters_all_out_fails_unless_it_is_an_append(tmp_path):
    write_records(tmp_path / "in/a.jsonl", [{"text": "a", "n": 1}])
    for where, message in ("n > 5", "No document is left"), ("n = 1 or m = 1", "has the field 'm'"):
        with pytest.raises(BpeSparkError, match=message):
            encode(tmp_path / "in", tmp_path / "no", TOKENIZER, where=where, overwrite=True)
    encode(tmp_path / "in", tmp_path / "out", TOKENIZER, where="n = 1")
    write_records(tmp_path / "in/b.jsonl", [{"text": "b", "n": 2}])
    manifest = encode(tmp_path / "in", tmp_path / "out", TOKENIZER, where="n = 1", append=True)
    assert (manifest["documents"], manifest["records"]["filtered"]) == (1, 1)
    verify_shards(Location.of(tmp_path / "out"))


@pytest.mark.parametrize("first_deduplicates", [True, False])
def test_an_append_leaves_out_what_the_folder_has(tmp_path, first_deduplicates):
    """Even where the tokenizer changes a text, and dropout spells it anew."""
    lowering = PreTokenizer("gpt2", ("lowercase",))
    tokenizer = Tokenizer.from_model(replace(TOKENIZER.model, pre_tokenizer=lowering))
    options = {"dropout": 0.5, "append": True, "text_template": "<s>{text}", "bos": "<s>"}
    for name, added in {"a": ["The cat", "b"], "b": ["c", "The cat", "c"], "c": ["b", "c"]}.items():
        write_jsonl(tmp_path / f"in/{name}.jsonl", added)
        options["deduplicate"] = first_deduplicates or name != "a"
        manifest = encode(tmp_path / "in", tmp_path / "out", tokenizer, **options)
    assert texts(tmp_path / "out") == ["the cat", "b", "c"]
    assert manifest["records"]["duplicate"] == 4
    verify_shards(Location.of(tmp_path / "out"))


def test_a_rerun_does_not_look_for_duplicates_again_unless_a_list_is_damaged(tmp_path, monkeypatch):
    corpus = write_records(tmp_path / "a.jsonl", RECORDS)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(write_shards, "estimate_tokens", lambda *_: 1 / 0)
        encode(corpus, tmp_path / "out", TOKENIZER, deduplicate=True)
    shutil.copytree(tmp_path / "out", tmp_path / "damaged")
    next(tmp_path.glob("damaged/_bpe-spark-work/left-out/*/duplicate-*/*")).write_bytes(b"")
    encode(corpus, tmp_path / "damaged", TOKENIZER, deduplicate=True)
    monkeypatch.setattr(driver, "hash_split", None)
    monkeypatch.setattr(hash_join.HashJoin, "send", None)
    encode(corpus, tmp_path / "out", TOKENIZER, deduplicate=True)
    distinct = list(dict.fromkeys(record["text"] for record in RECORDS if record["text"]))
    assert texts(tmp_path / "out") == texts(tmp_path / "damaged") == distinct


def test_a_mix_deduplicates_before_its_draw_whose_repeats_stay(tmp_path):
    first, second = make_texts(300, 1), make_texts(300, 1)[:100] + make_texts(200, 2)
    encode(write_jsonl(tmp_path / "a.jsonl", first), tmp_path / "a", TOKENIZER, dropout=0.3)
    encode(write_jsonl(tmp_path / "b.jsonl", second), tmp_path / "b", TOKENIZER, deduplicate=True)
    folders, distinct = [tmp_path / "a", tmp_path / "b"], list(dict.fromkeys(first + second))
    once = mix(folders, tmp_path / "once", deduplicate=True, shuffle=False)
    assert texts(tmp_path / "once") == distinct
    assert once["records"]["duplicate"] == len(first) + len(set(second)) - len(distinct)
    verify_shards(Location.of(tmp_path / "once"))
    mix(folders, tmp_path / "twice", deduplicate=True, tokens=2 * once["tokens"])
    assert Counter(texts(tmp_path / "twice")) == Counter(distinct * 2)


def test_a_mix_keeps_a_held_out_text_once_and_in_validation(tmp_path):
    corpus = write_jsonl(tmp_path / "a.jsonl", make_texts(200) * 2)
    encode(corpus, tmp_path / "a", TOKENIZER)
    encode(corpus, tmp_path / "b", TOKENIZER, validation_fraction=0.3)
    mix([tmp_path / "a", tmp_path / "b"], tmp_path / "out", deduplicate=True)
    for split in "train", "validation":
        expected = set(texts(tmp_path / "b", split=split))
        assert sorted(texts(tmp_path / "out", split=split)) == sorted(expected)
