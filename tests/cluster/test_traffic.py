"""What commands ask of an object store, counted at the server."""

import json
import os
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bpe_spark.arrays import Texts
from bpe_spark.commands.arguments import EncodeArguments, MixArguments
from bpe_spark.commands.encode import encode_command
from bpe_spark.commands.mix import mix_command
from bpe_spark.readers.discovery.files import list_files
from bpe_spark.readers.discovery.plan import plan_corpus
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_split
from bpe_spark.readers.stats import ReadStats
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.storage import Location
from bpe_spark.storage.commit import remove_files
from bpe_spark.storage.walk import Walk
from bpe_spark.trainers.slicing import Slicer
from bpe_spark.wordcount.batch import WordBatch
from bpe_spark.wordcount.parquet import write_words
from bpe_spark.wordcount.table import TablePart
from tests.cluster.store import KEY, SECRET
from tests.shards.building import make_tokenizer


@pytest.fixture
def folder(store, output, monkeypatch):
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    store.reset()
    options = {"endpoint_url": store.endpoint, "key": KEY, "secret": SECRET}
    return Location.of(output, options | {"client_kwargs": {"region_name": "us-east-1"}})


def fetched(store, part):
    return sum(size for path, size in store.fetched if part in path.partition("?")[0])


@pytest.mark.parametrize(("files", "slices"), [(1, 8), (4, 8), (8, 4)])
def test_slices_fetch_their_table_once(store, folder, files, slices):
    rng, count = np.random.default_rng(0), 1_200_000 // files
    for number in range(files):
        words = Texts(rng.integers(1, 256, 12 * count + 64, np.uint8), 12 * np.arange(count + 1))
        write_words(folder, f"{number}.parquet", [WordBatch(words, np.ones(count, np.int64))])
    slicer = Slicer({TablePart(folder / name): 1 for name in folder.files()}, 1)
    shares = [rows.text_bytes() for rows in slicer.deal(slices)]
    assert sum(shares) == 12 * count * files and max(shares) < 1.4 * sum(shares) / slices
    assert fetched(store, ".parquet") < 1.2 * sum(folder.files().values())


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_encode_and_mix_fetch_what_they_need(store, folder, tmp_path, kind):
    rng = random.Random(0)
    texts = [rng.randbytes(1000).hex() for _ in range(10_000)]
    if kind == "parquet":
        pq.write_table(
            pa.table({"text": texts}), tmp_path / "a", row_group_size=2000, use_dictionary=False
        )
    else:
        (tmp_path / "a").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    (folder / f"corpus.{kind}").write_bytes(data := (tmp_path / "a").read_bytes())
    store.reset()
    options = {
        "storage_options": folder.options,
        "shard_tokens": "16M",
        "output": f"{folder}/shards",
    }
    arguments = EncodeArguments(
        input=f"{folder}/corpus.{kind}", tokenizer=make_tokenizer(), **options
    )
    nbytes = 2 * encode_command(InlineRunner(), arguments)["tokens"]
    assert fetched(store, "corpus") < 1.2 * len(data) + 9e6  # and two samples, to plan the shards
    assert fetched(store, ".bin") == 0
    assert nbytes < store.received < 1.05 * nbytes
    mix_command(
        InlineRunner(),
        MixArguments(shards=options["output"], **options | {"output": tmp_path / "mix"}),
    )
    assert fetched(store, ".bin") < 2.1 * nbytes  # once for the checksums


def test_small_row_groups_among_other_columns_share_requests(store, folder, tmp_path):
    rng = random.Random(0)
    columns = {name: [rng.randbytes(500).hex() for _ in range(6000)] for name in ("text", "html")}
    pq.write_table(pa.table(columns), tmp_path / "a", row_group_size=50)
    (folder / "corpus.parquet").write_bytes((tmp_path / "a").read_bytes())
    options = ReadOptions()
    splits = plan_corpus(list_files([folder], options, {}), options).splits
    store.reset()
    batches = [batch for split in splits for batch in read_split(split, options, ReadStats())]
    assert sum(map(len, batches)) == 6000
    # One for each input split, after the file's details, its head and a footer of an unusual size.
    assert len(splits) > 4 and len(store.requests) == 4 + len(splits)


@pytest.mark.parametrize(("few_files", "listings"), [(1, 1 + 40), (100, 1 + 16 + 1)])
def test_subfolders_are_listed_apart_unless_they_are_small(
    store, folder, monkeypatch, few_files, listings
):
    monkeypatch.setattr("bpe_spark.storage.walk._FEW_FILES", few_files)
    names = ["00.txt", *(f"{number:02}/in/a.txt" for number in range(40))]
    store.write(folder.url, dict.fromkeys(names, b"a") | {"07": b"", "08/": b""})
    walk = Walk(folder, lambda _: False, may_be_large=True)
    assert sorted(walk.files) == sorted(names)
    assert len(store.seen("list-type")) == listings


def test_a_key_with_two_slashes_is_not_lost(store, folder):
    store.write(folder.url, {"a.txt": b"a", "/b.txt": b"b"})
    assert len(Walk(folder, lambda _: False, may_be_large=True).files) == 2


def test_many_files_go_in_few_requests(store, folder):
    store.write(
        folder.url, {f"work/{n}": b"" for n in range(300)} | {"kept": b"a", "work/[1]": b""}
    )
    remove_files(folder, [f"work/{n}" for n in range(2, 300)])
    assert len(store.seen("^(DELETE|POST)")) == 1 and len(store.requests) < 10
    remove_files(folder, ["work/0", "work/[1]"])
    assert list(folder.files()) == ["kept", "work/1"]
