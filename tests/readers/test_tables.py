import gzip
import uuid

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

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
