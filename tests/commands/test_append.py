import gzip
import json
import shutil
from contextlib import suppress
from itertools import count

import pytest

import bpe_spark
from bpe_spark import BpeSparkError, ShardReader
from bpe_spark.shards.verify import verify_shards
from bpe_spark.storage import Location
from tests.shards.building import decode_documents, make_texts, make_tokenizer, write_jsonl
from tests.support import contents

TOKENIZER = make_tokenizer()
OLD, NEW, LATER = (make_texts(40, seed) for seed in range(3))


def append(spark, root, input="in", **options):
    options = {"shard_tokens": 500, "append": True} | options
    return bpe_spark.encode(spark, root / input, TOKENIZER, root / "out", **options)


def texts_in(root):
    return [text.decode() for text in decode_documents(Location.of(root / "out"))]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"format": "mds", "pack": 20, "packing": "best-fit"},
        {"validation_fraction": 0.3, "shuffle": True},
    ],
    ids=str,
)
def test_new_files_come_after_the_old(spark, tmp_path, options):
    write_jsonl(tmp_path / "in/b.jsonl", OLD)
    append(spark, tmp_path, **options)
    shards = {path: path.stat().st_ctime_ns for path in (tmp_path / "out").rglob("shard-*")}
    reader, old = ShardReader(tmp_path / "out"), list(ShardReader(tmp_path / "out"))
    with write_jsonl(tmp_path / "in/a.jsonl", NEW).open("a") as file:
        file.write("{cut\n")
    with pytest.raises(BpeSparkError, match=r"a\.jsonl"):
        append(spark, tmp_path, **options)
    write_jsonl(tmp_path / "in/a.jsonl", NEW)
    assert append(spark, tmp_path, **options) == append(spark, tmp_path, **options)
    write_jsonl(tmp_path / "next week/c.jsonl", LATER)
    manifest = append(spark, tmp_path, "next week", **options)

    assert verify_shards(Location.of(tmp_path / "out")) == manifest
    assert shards == {path: path.stat().st_ctime_ns for path in shards}
    assert [i["input_ids"].tolist() for i in reader] == [i["input_ids"].tolist() for i in old]
    assert not (tmp_path / "out/_bpe-spark-work").exists()
    order = sorted if "shuffle" in options else list
    assert order(texts_in(tmp_path)) == order(OLD + NEW + LATER)
    assert [own["documents"] for own in manifest["sources"].values()] == [80, 40]
    assert (manifest["input"]["files"], len(manifest["appends"])) == (3, 2)


def test_each_append_keeps_its_rejects(spark, tmp_path):
    for name in "ab":
        with write_jsonl(tmp_path / f"in/{name}.jsonl", OLD).open("a") as file:
            file.write("{cut\n")
        manifest = append(spark, tmp_path, on_error="skip")
    listed = json.loads((tmp_path / "out" / manifest["appends"][0]["rejects_file"]).read_text())
    assert (manifest["records"]["rejected"], listed["file"]) == (2, str(tmp_path / "in/b.jsonl"))


def test_what_is_not_as_it_was_is_refused_by_name(spark, tmp_path):
    old = write_jsonl(tmp_path / "in/a.jsonl", OLD)
    append(spark, tmp_path)
    before = contents(tmp_path / "out")
    write_jsonl(tmp_path / "more/b.jsonl", NEW)
    with pytest.raises(BpeSparkError, match="its format was 'megatron' and is now 'npy'"):
        append(spark, tmp_path, "more", format="npy")
    write_jsonl(old, OLD[1:])
    for input in ("in", "more"):
        with pytest.raises(BpeSparkError, match=r"a\.jsonl had .* bytes and has"):
            append(spark, tmp_path, input)
    old.unlink()
    with pytest.raises(BpeSparkError, match=r"a\.jsonl is gone"):
        append(spark, tmp_path, "more")
    assert contents(tmp_path / "out") == before


class Crash(BaseException):
    pass


def test_a_kill_at_any_point_leaves_the_old_dataset_or_the_new(spark, tmp_path, monkeypatch):
    """The new shards are written once, and joining them is then stopped after each change."""

    def dying(action, changes, last):
        def act(location, *arguments):
            if "leases" not in location.url and next(changes) >= last:
                raise Crash
            return action(location, *arguments)

        return act

    def crash(*_):
        raise Crash

    options, out = {"format": "mds", "shard_tokens": 900}, tmp_path / "out"
    write_jsonl(tmp_path / "in/a.jsonl", OLD)
    append(spark, tmp_path, **options)
    old_shards = set(out.rglob("*.mds"))
    write_jsonl(tmp_path / "in/b.jsonl", NEW)
    with monkeypatch.context() as patch, suppress(Crash):
        patch.setattr("bpe_spark.shards.append.add_to", crash)
        append(spark, tmp_path, **options)
    assert set(out.rglob("*.mds")) == old_shards
    shutil.move(out, tmp_path / "staged")
    results = []
    for last in count():
        shutil.copytree(tmp_path / "staged", out)
        changes, is_whole = count(), False
        with monkeypatch.context() as patch, suppress(Crash):
            for name in ("write_bytes", "remove", "move_to"):
                patch.setattr(Location, name, dying(getattr(Location, name), changes, last))
            is_whole = append(spark, tmp_path, **options)
        verify_shards(Location.of(out))
        assert texts_in(tmp_path) in (OLD, OLD + NEW) and len(ShardReader(out)) in (40, 80)
        indexed = json.loads((out / "index.json").read_text())["shards"]
        assert sum(shard["samples"] for shard in indexed) in (40, 80)
        assert all((out / shard["raw_data"]["basename"]).exists() for shard in indexed)
        append(spark, tmp_path, **options)
        results.append(contents(out))
        shutil.rmtree(out)
        if is_whole:
            break
    assert last > 10 and all(result == results[-1] for result in results)


def link_to_the_folder(root):
    (root / "latest").symlink_to("in")
    return "latest"


def next_snapshot(root):
    (root / "next").mkdir()
    (root / "next/part-0-of-2.jsonl").symlink_to(root / "in/a.jsonl")
    return "next"


def second_download(root):
    shutil.copytree(root / "in", root / "again")
    return "again"


def compressed_copy(root):
    (root / "packed").mkdir()
    (root / "packed/a.jsonl.gz").write_bytes(gzip.compress((root / "in/a.jsonl").read_bytes()))
    return "packed"


def archived_copy(root):
    shutil.make_archive(root / "packed/old", "gztar", root / "in")
    return "packed"


@pytest.mark.parametrize(
    "reach", [link_to_the_folder, next_snapshot, second_download, compressed_copy, archived_copy]
)
def test_an_old_file_is_not_added_by_another_path(spark, tmp_path, reach):
    write_jsonl(tmp_path / "in/a.jsonl", OLD)
    append(spark, tmp_path)
    folder = reach(tmp_path)
    assert append(spark, tmp_path, folder)["documents"] == len(OLD)
    new = write_jsonl(tmp_path / "new/b.jsonl", [text[::-1] for text in OLD])  # of the same size
    manifest = bpe_spark.encode(
        spark, [tmp_path / folder, new], TOKENIZER, tmp_path / "out", shard_tokens=500, append=True
    )
    assert texts_in(tmp_path) == OLD + [text[::-1] for text in OLD]
    assert "the output has it as" in manifest["input"]["unread"][0]["why"]


def test_an_archive_that_was_unpacked_in_place_is_not_added_again(spark, tmp_path):
    write_jsonl(tmp_path / "loose/data/a.jsonl", OLD)
    archive = shutil.make_archive(tmp_path / "in/data", "zip", tmp_path / "loose")
    append(spark, tmp_path)
    shutil.unpack_archive(archive, tmp_path / "in")
    write_jsonl(tmp_path / "in/data/b.jsonl", NEW)
    with pytest.raises(BpeSparkError, match="several kinds of files"):
        append(spark, tmp_path)
    append(spark, tmp_path, include="*.jsonl")
    assert texts_in(tmp_path) == OLD + NEW
