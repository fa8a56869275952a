"""Parquet files, Arrow files and Arrow streams."""

import gzip
import uuid

import duckdb
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

from bpe_spark.readers.discovery.files import list_files
from bpe_spark.readers.discovery.plan import plan_corpus
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_split
from bpe_spark.readers.stats import ReadStats
from bpe_spark.storage import Location
from tests.readers.reading import read, refusal

WRITERS = {"parquet": pq.ParquetWriter, "file": pa.ipc.new_file, "stream": pa.ipc.new_stream}
TEXTS = ["a", None, "é\0\u2028", "", "z"]
each_kind = pytest.mark.parametrize("kind", WRITERS)


def stored(kind, columns, rows_per_group=2):
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with WRITERS[kind](sink, table.schema) as writer:
        writer.write_table(table, rows_per_group)
    return sink.getvalue().to_pybytes()


@each_kind
@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.jsonl", "a.gz", "a"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_table_under_any_name(write, kind, name, pack):
    result = read(write(name, pack(stored(kind, {"id": range(5), "text": TEXTS}))))
    assert (result.texts, result.ids) == (["a", "é\0\u2028", "z"], ["0", "2", "4"])
    assert (result.lines, result.stats.empty) == ([1, 3, 5], 2)


@each_kind
@pytest.mark.parametrize(
    "column",
    [
        pa.array(TEXTS, pa.large_string()),
        pa.array(TEXTS, pa.string_view()),
        pa.array(TEXTS, pa.binary()),
        pa.array(TEXTS).dictionary_encode(),
    ],
    ids=lambda column: str(column.type),
)
def test_every_type_of_text(write, kind, column):
    assert read(write("a", stored(kind, {"text": column}, 9))).texts == ["a", "é\0\u2028", "z"]


@each_kind
@pytest.mark.parametrize("texts", [[], [None, None]])
def test_a_table_with_no_documents(write, kind, texts):
    stats = read(write("a", stored(kind, {"text": pa.array(texts, pa.null())}))).stats
    assert stats.records == stats.empty == max(len(texts), 1)


@each_kind
def test_nested_and_dotted_fields(write, kind):
    nested = [{"n": 1, "body": "a"}, None, {"n": None, "body": "b"}]
    path = write("a", stored(kind, {"doc": nested, "x.y": ["p", "q", "r"]}))
    result = read(path, text_field="doc.body", id_field="doc.n")
    assert (result.texts, result.ids) == (["a", "b"], ["1", None])
    assert read(path, text_field="x.y").texts == ["p", "q", "r"]
    assert "the fields are 'doc.n', 'doc.body', 'x.y'" in refusal(path)
    assert "holds int64, not strings" in refusal(path, text_field="doc.n")
    assert "--id-field" in refusal(path, text_field="x.y", id_field="key")


@pytest.mark.parametrize(("kind", "is_cut"), [("parquet", True), ("file", True), ("stream", False)])
def test_groups_are_shared_among_splits_and_rows_keep_their_numbers(write, kind, is_cut):
    texts = [b"row %d" % row for row in range(1, 201)]
    texts[149] = b"caf\xe9"
    path = write("a", stored(kind, {"text": pa.array(texts).view(pa.string())}, 10))
    result = read(path, split_bytes=1000, on_error="skip")
    assert (len(result.corpus.splits) > 3) == is_cut
    assert sum(split.nbytes for split in result.corpus.splits) == path.stat().st_size
    assert result.texts == [f"row {line}" for line in result.lines]
    assert (len(result.texts), result.rejected_lines) == (199, [150])
    assert "row 150: invalid UTF-8" in refusal(path, split_bytes=1000)


@each_kind
@pytest.mark.parametrize("split_bytes", [None, 50])
def test_a_table_cut_short(write, kind, split_bytes):
    path = write("a", stored(kind, {"text": TEXTS})[:-20])
    assert f"Cannot read {path}: it is not a whole" in refusal(path, split_bytes=split_bytes)


def test_joined_arrow_streams(write):
    assert read(write("a.arrow", stored("stream", {"text": ["a"]}) * 2)).texts == ["a", "a"]


def test_a_large_group_comes_in_several_batches(write):
    texts = [f"{row:04} " * 1000 for row in range(2000)]
    result = read(write("a.arrow", stored("file", {"text": texts, "id": range(2000)}, 2000)))
    assert (result.texts, result.ids) == (texts, [str(row) for row in range(2000)])


def test_a_file_from_duckdb_with_uuids(tmp_path):
    key = uuid.UUID(int=2**127 + 5)
    duckdb.sql(f"select '{key}'::uuid as id, 'a' as text").write_parquet(
        str(tmp_path / "a.parquet")
    )
    result = read(tmp_path)
    assert (result.texts, result.ids) == (["a"], [str(key)])


def test_a_folder_saved_by_datasets(write, tmp_path):
    content = stored("stream", {"text": ["a"]})
    write("train/data-00000-of-00001.arrow", content)
    write("train/cache-0123456789abcdef.arrow", content)
    for name in ("dataset_dict.json", "train/state.json", "train/dataset_info.json"):
        write(name, '{"splits": ["train"]}')
    result = read(tmp_path)
    assert (result.texts, len(result.corpus.unread)) == (["a"], 4)


# Small files of repeats, which must be decoded a little at a time.
ROWS, LENGTH = 2000, 200_000
CODED = pa.DictionaryArray.from_arrays([None, 0, *[1] * ROWS], ["a", "x" * LENGTH])
REPEAT_WRITERS = {
    "dictionary": lambda path: pq.write_table(pa.table({"text": CODED}), path, store_schema=False),
    "typed dictionary": lambda path: pq.write_table(pa.table({"text": CODED}), path),
    "prefixes": lambda path: pq.write_table(
        pa.table({"text": CODED.cast("string")}),
        path,
        use_dictionary=False,
        column_encoding="DELTA_BYTE_ARRAY",
    ),
    "arrow": lambda path: feather.write_feather(pa.table({"text": CODED}), path),
}


@pytest.mark.parametrize("layout", REPEAT_WRITERS)
def test_repeats_are_not_expanded_at_once(tmp_path, layout):
    REPEAT_WRITERS[layout](tmp_path / "a")
    options, stats, before = ReadOptions(), ReadStats(), pa.total_allocated_bytes()
    [split] = plan_corpus(list_files([Location.of(tmp_path / "a")], options, {}), options).splits
    held = [pa.total_allocated_bytes() - before for _ in read_split(split, options, stats)]
    assert stats.text_bytes == ROWS * LENGTH + 1
    assert max(held) < stats.text_bytes / 4


def test_rows_that_are_decoded_a_few_at_a_time_come_in_order_and_in_large_batches(tmp_path):
    texts = [f"{row} " * (700_000 if row in (0, 500) else 1000) for row in range(1000)]
    pq.write_table(pa.table({"text": texts, "id": range(1000)}), tmp_path / "a")
    options = ReadOptions()
    [split] = plan_corpus(list_files([Location.of(tmp_path / "a")], options, {}), options).splits
    batches = list(read_split(split, options, ReadStats(), columns=["id"]))
    assert [text.decode() for batch in batches for text in batch["text"].to_pylist()] == texts
    assert [int(id_) for batch in batches for id_ in batch["id"].to_pylist()] == [*range(1000)]
    assert len(batches) < 12
