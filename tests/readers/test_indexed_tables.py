"""Delta and Iceberg tables, written by `deltalake` and `pyiceberg`."""

import json
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import StringType

from bpe_spark.readers.discovery.files import list_files
from bpe_spark.readers.options import ReadOptions
from bpe_spark.storage import Location
from tests.readers.reading import jsonl, parquet, read, refusal

ROWS = pa.table({"text": ["kept", "secret", "deleted"], "lang": ["a b%", "é/=", "a b%"]})


@pytest.fixture
def delta(tmp_path):
    folder = tmp_path / "lake/table"
    write_deltalake(folder, ROWS, partition_by=["lang"])
    DeltaTable(folder).update(new_values={"text": "redacted"}, predicate="text = 'secret'")
    DeltaTable(folder).delete("text = 'deleted'")
    return folder


@pytest.fixture
def iceberg(tmp_path):
    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("lake")
    table = catalog.create_table("lake.table", ROWS.schema, f"file://{tmp_path}/lake/table")
    table.append(ROWS)
    table.overwrite(pa.table({"text": ["redacted"], "lang": ["x"]}), "text = 'secret'")
    table.delete("text = 'deleted'")
    return table


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_only_live_rows_are_read_wherever_the_table_lies(request, tmp_path, kind):
    request.getfixturevalue(kind)
    moved = shutil.move(tmp_path / "lake", tmp_path / "moved")
    for path in ("", "table", "**/*.parquet", "t*"):
        result = read(moved / path)
        assert sorted(result.texts) == ["kept", "redacted"]
        assert list(result.corpus.tables) == [str(moved / "table")]


def test_a_partition_of_a_table_is_read_by_the_index(delta):
    assert read(delta / "lang=a%20b%25").texts == ["kept"]


def test_a_way_past_the_index_is_never_taken_in_silence(delta, tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links/part").symlink_to(delta / "lang=a%20b%25")
    for path in ("links", "links/part"):
        assert "past its index" in refusal(tmp_path / path)
    assert sorted(read(tmp_path).texts) == ["kept", "redacted"]
    assert f"not among the live files of {delta}" in refusal(*delta.glob("*/*.parquet"))
    live = [file.location for file in read(delta).corpus.files]
    assert sorted(read(*live).texts) == ["kept", "redacted"]


def test_the_files_of_a_dropped_table_are_not_taken_for_the_latest(iceberg, tmp_path):
    iceberg.catalog.drop_table("lake.table")
    iceberg.catalog.create_table("lake.table", ROWS.schema, iceberg.location()).append(ROWS)
    assert "a dropped table's files" in refusal(tmp_path / "lake")


@pytest.mark.parametrize("appends", [1, 3])
def test_a_dropped_table_is_noticed_even_when_old_metadata_is_deleted(iceberg, tmp_path, appends):
    catalog, place = iceberg.catalog, f"file://{tmp_path}/again"
    settings = {
        "write.metadata.delete-after-commit.enabled": "true",
        "write.metadata.previous-versions-max": "2",
    }
    table = catalog.create_table("lake.again", ROWS.schema, place, properties=settings)
    for _ in range(6):
        table.append(ROWS[:1])
    assert read(place).texts == ["kept"] * 6
    catalog.drop_table("lake.again")
    table = catalog.create_table("lake.again", ROWS.schema, place, properties=settings)
    for _ in range(appends):
        table.append(ROWS[1:])
    assert "a dropped table's files" in refusal(place)


def test_a_dropped_column_is_gone(iceberg, tmp_path):
    with iceberg.update_schema() as change:
        change.rename_column("lang", "id")
    assert sorted(read(tmp_path).ids) == ["a b%", "x"]
    with iceberg.update_schema() as change:
        change.delete_column("id")
    assert read(tmp_path).ids == [None, None]
    assert "has no column 'lang'" in refusal(tmp_path, id_field="lang")
    with iceberg.update_schema() as change:
        change.add_column("clean", StringType()).delete_column("text")
    for path in (tmp_path, *(tmp_path / "lake/table/data").iterdir()):
        assert "has no column 'text'; its columns are 'clean'" in refusal(path)
    with iceberg.update_schema() as change:
        change.add_column("text", StringType())
    iceberg.append(pa.table({"text": ["new"]}))
    result = read(tmp_path)
    assert (result.texts, result.stats.empty) == (["new"], 2)


def test_a_renamed_column_is_followed(iceberg, tmp_path):
    place = f"file://{tmp_path}/renamed"
    rows = pa.table({"body": ["a", "b"], "doc": [{"old": "x"}, {"old": "y"}]})
    table = iceberg.catalog.create_table("lake.renamed", rows.schema, place)
    table.append(rows)
    with table.update_schema() as change:
        change.rename_column("body", "text").rename_column("doc.old", "new")
    table.append(pa.table({"text": ["c"], "doc": [{"new": "z"}]}))
    assert sorted(read(place).texts) == ["a", "b", "c"]
    assert sorted(read(place, text_field="doc.new").texts) == ["x", "y", "z"]


@pytest.mark.parametrize("split_bytes", [None, 100])
def test_a_column_that_was_added_later_is_empty_in_older_rows(tmp_path, split_bytes):
    groups = WriterProperties(max_row_group_size=1)
    write_deltalake(tmp_path, pa.table({"url": ["u", "v"]}), writer_properties=groups)
    rows = pa.table({"url": ["w"], "text": ["a"]})
    write_deltalake(tmp_path, rows, mode="append", schema_mode="merge")
    result = read(tmp_path, split_bytes=split_bytes)
    assert (result.texts, result.stats.empty) == (["a"], 2)
    result = read(tmp_path, text_field="url", id_field="text")
    assert dict(zip(result.texts, result.ids, strict=True)) == {"u": None, "v": None, "w": "a"}


def test_a_partition_column_is_a_field_like_any_other(delta):
    assert sorted(read(delta, text_field="lang").texts) == ["a b%", "é/="]
    assert read(delta, where="lang = 'é/='", text_template="{lang} {text}").texts == [
        "é/= redacted"
    ]


def test_a_default_fills_the_rows_from_before_its_column(iceberg, tmp_path):
    newest = Path(iceberg.metadata_location.removeprefix("file://"))
    metadata = json.loads(newest.read_text())
    added = {"id": 3, "name": "score", "type": "int", "required": False, "initial-default": 7}
    metadata["schemas"][0]["fields"].append(added)
    newest.write_text(json.dumps(metadata))
    assert read(tmp_path, where="score > 6", text_template="{score}").texts == ["7", "7"]


@pytest.mark.parametrize(("version", "features"), [(3, ["fromTheFuture"]), (4, [])])
def test_an_unknown_reader_feature_is_refused_as_such(tmp_path, version, features):
    write_deltalake(tmp_path, ROWS)
    protocol = {"minReaderVersion": version, "minWriterVersion": 7, "writerFeatures": features}
    protocol |= {"readerFeatures": features} if features else {}
    (tmp_path / f"_delta_log/{1:020}.json").write_text(json.dumps({"protocol": protocol}))
    message = refusal(tmp_path)
    assert "Upgrade deltalake, or read it with Spark" in message
    assert all(feature in message for feature in features)


def test_a_table_on_a_remote_store(delta):
    remote = Location.of(f"memory://{delta}")
    for name in Location.of(delta).files():
        (remote / name).write_bytes((delta / name).read_bytes())
    assert sorted(read(remote).texts) == ["kept", "redacted"]


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_pinned_version_is_kept(request, tmp_path, kind):
    table, paths = request.getfixturevalue(kind), [Location.of(tmp_path / "lake")]
    before = list_files(paths, ReadOptions(), {})
    if kind == "delta":
        DeltaTable(table).create_checkpoint()
        write_deltalake(table, ROWS, mode="overwrite", partition_by=["lang"])
        DeltaTable(table).create_checkpoint()
    else:
        table.overwrite(ROWS)
    assert list_files(paths, ReadOptions(), before.tables).files == before.files
    assert sorted(read(*paths).texts) == ["deleted", "kept", "secret"]


@pytest.mark.parametrize(
    ("kind", "package"), [("delta", "deltalake"), ("iceberg", "pyiceberg.table.metadata")]
)
def test_a_missing_extra_is_named(request, tmp_path, monkeypatch, kind, package):
    request.getfixturevalue(kind)
    monkeypatch.setitem(sys.modules, package, None)
    assert f"pip install 'bpe-spark[{kind}]'" in refusal(tmp_path / "lake")


def test_a_damaged_index_is_refused(delta):
    (delta / f"_delta_log/{2:020}.json").write_text('{"add": {"pa')
    assert f"Cannot read the index of {delta}" in refusal(delta)


def test_hudi_is_refused_by_name(write, tmp_path):
    write("lake/t/.hoodie/hoodie.properties", "")
    write("lake/t/a.parquet", parquet("a"))
    write("lake/b.jsonl", jsonl("b"))
    assert f"{tmp_path}/lake/t is a Hudi table" in refusal(tmp_path / "lake")
    assert read(tmp_path / "lake", exclude="t").texts == ["b"]
