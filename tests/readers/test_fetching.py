"""The ranges that are fetched of a remote file, with the reader's memory scaled down to 1 MiB."""

import gzip
import io
import random
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bpe_spark import BpeSparkError
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_split
from bpe_spark.readers.stats import ReadStats
from bpe_spark.shards.writing.plan import Group
from bpe_spark.spark.runner import task_shares
from bpe_spark.storage import Location
from bpe_spark.storage.remote import RemoteFile
from tests.readers.reading import jsonl, read, refusal

MOST = 1 << 20
RNG = random.Random(0)
TEXTS = [RNG.randbytes(500).hex() for _ in range(6000)]


@pytest.fixture
def fetched(monkeypatch):
    """The size of each range."""
    sizes, wrap = [], RemoteFile.of

    def recorded(file):
        remote = wrap(file)
        return remote._replace(read=lambda a, b: sizes.append(b - a) or remote.read(a, b))

    monkeypatch.setattr(RemoteFile, "of", recorded)
    monkeypatch.setattr("bpe_spark.readers.fetching.MOST_EXPECTED_BYTES", MOST)
    monkeypatch.setattr("bpe_spark.readers.fetching._SAMPLE_BYTES", MOST // 4)
    monkeypatch.setattr("bpe_spark.storage.row_groups._LONGEST_GAP", MOST // 3)
    return sizes


@pytest.fixture
def upload():
    folder = Location.of(f"memory:///{uuid.uuid4().hex}")

    def upload(name, data):
        (folder / name).write_bytes(data)
        return folder / name

    yield upload
    folder.remove_all(folder.files())


def table(rows, **columns):
    file, ids = io.BytesIO(), list(map(str, range(len(TEXTS))))
    pq.write_table(
        pa.table({**columns, "id": ids}), file, rows, use_dictionary=False, write_statistics=False
    )
    return file.getvalue()


@pytest.mark.parametrize(("rows", "share"), [(20, 1.02), (2000, 0.55), (6000, 0.65)])
@pytest.mark.parametrize("field", ["text", "doc.body"])
def test_parquet_comes_in_large_ranges_that_fit_in_memory(fetched, upload, rows, share, field):
    column = TEXTS if field == "text" else [{"body": text} for text in TEXTS]
    data = table(rows, **{field.partition(".")[0]: column}, html=TEXTS[::-1])
    result = read(upload("a.parquet", data), split_bytes=1 << 30, text_field=field)
    assert (result.texts, result.ids[-1]) == (TEXTS, "5999")
    assert max(fetched) <= MOST and sum(fetched) < share * len(data)
    assert len(fetched) < 4 + 1.5 * sum(fetched) / MOST


@pytest.mark.parametrize(("name", "pack"), [("a.jsonl", bytes), ("a.jsonl.gz", gzip.compress)])
def test_a_stream_is_fetched_once_in_large_ranges(fetched, upload, name, pack):
    data = pack(jsonl(TEXTS * 2))
    assert read(upload(name, data), split_bytes=4 << 20).texts == TEXTS * 2
    assert max(fetched) <= MOST and sum(fetched) < 1.05 * len(data)
    assert len(fetched) < 2 * len(data) / MOST  # with the head, and a search for each cut


def test_the_columns_of_a_large_row_group_are_fetched_once(fetched, upload):
    short = [text[:60] for text in TEXTS]
    data = table(6000, a=TEXTS, b=short, c=short[::-1])
    assert (
        len(read(upload("a.parquet", data), split_bytes=1 << 30, text_template="{a}{b}{c}").texts)
        == 6000
    )
    assert sum(fetched) < 1.05 * len(data)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_short_answers_lose_nothing_and_an_early_end_is_refused(upload, monkeypatch, name):
    def short(file):
        remote = wrap(file)
        return remote._replace(read=lambda a, b: remote.read(a, min(b, a + 77_777)) * (a < end))

    file = upload(name, jsonl(TEXTS) if name == "a.jsonl" else table(500, text=TEXTS))
    wrap, end = RemoteFile.of, 1 << 30
    monkeypatch.setattr(RemoteFile, "of", short)
    monkeypatch.setattr("bpe_spark.storage.retries._PAUSES", ())
    assert read(file, split_bytes=MOST).texts == TEXTS
    end = 2 * MOST
    assert "it ends after" in refusal(file)


def test_a_file_that_is_replaced_between_two_splits_is_refused(upload):
    first, second, *_ = read(upload("a.jsonl", jsonl(TEXTS)), split_bytes=MOST).corpus.splits
    list(read_split(first, ReadOptions(), ReadStats()))
    upload("a.jsonl", jsonl(TEXTS[1:]))
    with pytest.raises(BpeSparkError, match="changed during the job"):
        list(read_split(second, ReadOptions(), ReadStats()))


def test_a_small_file_takes_one_request(fetched, upload):
    assert len(read(upload("a.parquet", table(100, text=["a"] * 6000))).texts) == 6000
    assert len(fetched) == 1


def test_a_sample_fetches_little(fetched, upload):
    file = upload("a.parquet", table(100, text=TEXTS))
    (split,) = read(file, split_bytes=1 << 30).corpus.splits
    fetched.clear()
    next(read_split(split.as_sample(), ReadOptions(), ReadStats()))
    assert sum(fetched) < MOST / 2


def test_a_task_gets_neighbouring_splits(upload):
    splits = read(upload("a.jsonl", jsonl(TEXTS)), split_bytes=MOST).corpus.splits
    for items in (splits, [Group("", [split], [0]) for split in splits]):
        assert task_shares(items, 6 * MOST, slots=2) == [items[:3], items[3:]]


def test_a_task_fetches_a_footer_of_a_usual_size_at_once(fetched, upload):
    data = table(15, text=TEXTS, html=TEXTS, more=TEXTS, most=TEXTS)
    assert 1 << 16 < pq.read_metadata(io.BytesIO(data)).serialized_size < len(data) // 128
    split = read(upload("a.parquet", data), split_bytes=MOST).corpus.splits[3]
    fetched.clear()
    assert list(read_split(split, ReadOptions(), ReadStats()))
    assert len(fetched) == 3  # the head, the footer and the rows
