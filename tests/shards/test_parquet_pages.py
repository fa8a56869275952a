"""Tokens that are read a page at a time are those that Arrow reads."""

import random

import numpy as np
import pyarrow.parquet as pq
import pytest

from bpe_spark import BpeSparkError, ShardReader
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.shards.opened import OpenShard
from tests.shards.building import make_texts


@pytest.mark.parametrize("options", [{}, {"pack": 100, "dtype": "uint32"}])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_any_range_has_arrows_tokens(build, monkeypatch, options, version):
    pages = {"data_page_size": 1000, "data_page_version": version}
    monkeypatch.setattr("bpe_spark.shards.formats.parquet.SMALL_PAGES", pages)
    monkeypatch.setattr("bpe_spark.shards.writing.writer.BATCH_WEIGHT", 20_000)
    (shard,) = ShardFolder.open(build(make_texts(1000), format="parquet", **options)).shards()
    file = pq.ParquetFile(shard.file(".parquet").url)
    expected = file.read()["input_ids"].combine_chunks().flatten().to_numpy()
    assert file.num_row_groups > 2
    read, rng = OpenShard(shard).read, random.Random(0)
    for _ in range(300):
        start = rng.randrange(len(expected))
        stop = min(start + rng.choice([1, 50, 3000, 30_000]), len(expected))
        assert read(start, stop).dtype == expected.dtype
        assert np.array_equal(read(start, stop), expected[start:stop])


@pytest.mark.parametrize("offset", [0, 1, 3, 7, 12, 25])
def test_a_damaged_page_is_named(build, offset):
    folder = build(make_texts(100), format="parquet")
    path = folder / "shard-00000.parquet"
    start = pq.ParquetFile(path.url).metadata.row_group(0).column(2).data_page_offset + offset
    data = path.read_bytes()
    path.write_bytes(data[:start] + bytes(12) + data[start + 12 :])
    with pytest.raises(BpeSparkError, match=r"shard-00000\.parquet is damaged"):
        ShardReader(folder.url)[0]
