"""A folder that changes under its reader, and folders that cannot be read as one."""

import json
import multiprocessing
import os
import pickle
import shutil
from functools import partial
from pathlib import Path

import pytest
import xxhash

from bpe_spark import BpeSparkError, ShardReader
from bpe_spark.storage import Location
from tests.shards.building import EVERY_FORMAT, decode_documents, make_tokenizer

# These give files of the same names and sizes.
OLD, NEW = ([f"{letter}{number}" for number in range(100, 160)] for letter in "xy")
REPLACED = "was replaced after it was opened"
KINDS = [
    *EVERY_FORMAT,
    {"format": "npy", "pack": 16, "packing": "best-fit"},
]


@pytest.fixture(scope="module")
def build(build):
    return partial(build, tokenizer=make_tokenizer(300))


def ids_of(reader):
    return [item["input_ids"].tolist() for item in reader]


def old_or_refused(reader, old):
    """How many items were refused. The others must be the old ones."""
    refused = 0
    for index, expected in enumerate(old):
        try:
            assert reader[index]["input_ids"].tolist() == expected
        except BpeSparkError as error:
            assert REPLACED in str(error)
            refused += 1
    return refused


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_an_overwrite_gives_the_old_items_or_says_so(build, tmp_path, kind, remote):
    folder = Location.of(f"memory://{tmp_path}" if remote else tmp_path)
    build(OLD, output=folder, shard_tokens=128, **kind)
    unused, used, started = (ShardReader(folder.url) for _ in range(3))
    windows = ShardReader(folder.url, sequence_length=16)
    old, old_windows = ids_of(used), ids_of(pickle.loads(pickle.dumps(windows)))
    assert started[0]["input_ids"].tolist() == old[0]
    build(NEW, output=folder, shard_tokens=128, **kind)
    assert old_or_refused(unused, old) == len(old)
    assert old_or_refused(pickle.loads(pickle.dumps(used)), old) == len(old)
    assert old_or_refused(windows, old_windows) == len(old_windows)
    assert old_or_refused(started, old) > 0
    old_or_refused(used, old)
    assert ids_of(ShardReader(folder.url)) != old


def test_other_widths_are_not_misread_in_a_forked_worker(build):
    folder = build(OLD, shard_tokens=128)
    reader, old = ShardReader(folder.url), ids_of(ShardReader(folder.url))
    reader[0]
    build(OLD, output=folder, dtype="uint32", shard_tokens=128)
    worker = multiprocessing.get_context("fork").Process(target=old_or_refused, args=(reader, old))
    worker.start()
    worker.join()
    assert worker.exitcode == 0


def test_provenance_is_never_the_new_folders(build):
    folder = build(OLD)
    reader = ShardReader(folder.url)
    assert (len(ids_of(reader)), reader.provenance(20).id) == (60, "b-1")
    build(NEW + OLD, output=folder)
    with pytest.raises(BpeSparkError, match=f"{REPLACED}: _provenance/shard-00000.parquet has"):
        reader.provenance(20)


def test_decode_stops_where_its_folder_is_replaced(build):
    folder = build(OLD, shard_tokens=128)
    texts = decode_documents(folder)
    assert next(texts).decode() == OLD[0]
    build(NEW, output=folder, shard_tokens=128)
    with pytest.raises(BpeSparkError, match=REPLACED):
        list(texts)


def test_a_link_that_moves_on_and_a_folder_that_goes(build, tmp_path):
    (tmp_path / "latest [1]").symlink_to(build(OLD).url)
    reader = ShardReader(tmp_path / "latest [1]")
    (tmp_path / "latest [1]").unlink()
    with pytest.raises(BpeSparkError, match=f"{REPLACED}.* is gone"):
        reader[0]
    (tmp_path / "latest [1]").symlink_to(build(NEW).url)
    with pytest.raises(BpeSparkError, match=f"{REPLACED}.* has changed"):
        reader[0]


def test_the_same_bytes_are_no_replacement(build, tmp_path):
    folder = build(OLD, shard_tokens=128).url
    reader, old = ShardReader(folder), ids_of(ShardReader(folder))
    shutil.copytree(shutil.move(folder, tmp_path), folder)
    for file in Path(folder).rglob("*"):
        os.utime(file, (1, 1))
    assert ids_of(reader) == old


def test_mds_has_hashes_and_names_that_do_not_recur(build):
    folder, names = build(OLD, format="mds", shard_tokens=128), []
    for texts in (OLD, NEW):
        build(texts, output=folder, format="mds", shard_tokens=128)
        for entry in json.loads((folder / "index.json").read_bytes())["shards"]:
            names.append(entry["raw_data"]["basename"])
            digest = xxhash.xxh3_128_hexdigest((folder / names[-1]).read_bytes())
            assert entry["raw_data"]["hashes"] == {"xxh3_128": digest}
    assert len(set(names)) == len(names) > 2


@pytest.mark.parametrize("length", [None, 8])
def test_folders_with_the_separator_on_other_sides_are_refused(build, length):
    llmc, npy = (build(OLD, format=name).url for name in ("llmc", "npy"))
    for folders in ([llmc, npy], [npy, llmc]):
        with pytest.raises(BpeSparkError, match=f"{llmc} has the separator before.*bpe-spark mix"):
            ShardReader(folders, sequence_length=length)
    bare = [build(OLD, format=name, no_eos=True).url for name in ("llmc", "npy")]
    assert ShardReader(bare, sequence_length=length).documents == 120
