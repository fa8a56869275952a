"""Deletes and column mapping, in tables built here. `make tables` has Spark write them."""

import json
import shutil
import sys
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyroaring import BitMap64

from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.source import Source
from bpe_spark.storage import Location
from bpe_spark.storage.inputs import change_of
from tests.readers.reading import read, refusal

TEXTS = [f"text {row}" for row in range(12)]
VECTOR = "ab/deletion_vector_d2c639aa-8816-431a-aaf6-d3fe2512ff61.bin"
VECTOR_IN_LOG = "ab^-aqEH.-t@S}K{vb[*k^"


def commit(table, *actions):
    (log := table / "_delta_log").mkdir(parents=True, exist_ok=True)
    (log / f"{len(list(log.iterdir())):020}.json").write_text("\n".join(map(json.dumps, actions)))


def column(name, stored, number, kind="string"):
    mapping = {"delta.columnMapping.physicalName": stored, "delta.columnMapping.id": number}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapping}


def struct(*fields):
    return {"type": "struct", "fields": fields}


def set_columns(table, *fields, mode="name", partitions=()):
    features = ["deletionVectors", "columnMapping"]
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": features, "writerFeatures": features}
    metadata = {"id": "t", "format": {"provider": "parquet", "options": {}}}
    metadata |= {"schemaString": json.dumps(struct(*fields)), "partitionColumns": partitions}
    metadata["configuration"] = {"delta.columnMapping.mode": mode}
    commit(table, {"protocol": protocol}, {"metaData": metadata})


def added(path="a.parquet", **more):
    facts = {"path": path, "size": 1, "modificationTime": 0, "dataChange": True}
    return {"add": facts | {"partitionValues": {}} | more}


def delete(table, rows, **changes):
    data = bytes.fromhex("d1d33964") + BitMap64(rows).serialize()
    (table / VECTOR).parent.mkdir(exist_ok=True)
    (table / VECTOR).write_bytes(
        b"\1" + len(data).to_bytes(4) + data + zlib.crc32(data).to_bytes(4)
    )
    vector = {"storageType": "u", "pathOrInlineDv": VECTOR_IN_LOG, "offset": 1}
    vector |= {"sizeInBytes": len(data), "cardinality": len(rows)} | changes
    removed = {"remove": {"path": "a.parquet", "dataChange": True}}
    commit(table, removed, added(deletionVector=vector))


@pytest.fixture
def delta(tmp_path):
    set_columns(table := tmp_path / "table", column("text", "text", 1))
    pq.write_table(pa.table({"text": TEXTS}), table / "a.parquet", row_group_size=3)
    commit(table, added())
    return table


def facts(table):
    (only,) = Source([Location.of(table)], ReadOptions()).inputs.files
    return only


@pytest.mark.parametrize("where", [None, "text <> ''"])
@pytest.mark.parametrize("split_bytes", [None, 100])
def test_deleted_rows_are_no_records_and_the_rest_keep_their_numbers(delta, split_bytes, where):
    delete(delta, [0, 3, 4, 5, 8, 11])
    result = read(delta, split_bytes=split_bytes, where=where)
    assert result.corpus.has_cut_files == bool(split_bytes)
    assert result.lines == [2, 3, 7, 8, 10, 11]
    assert result.texts == [TEXTS[line - 1] for line in result.lines]
    assert result.stats.records == 6
    assert read(delta / "a.parquet").texts == result.texts
    assert not result.corpus.unread


def test_a_random_prefix_is_no_way_past_the_log(delta):
    (delta / "zO").mkdir()
    dead = shutil.copy(delta / "a.parquet", delta / "zO")
    assert "not among the live files" in refusal(dead)
    assert "does not list it" in refusal(delta / "zO")


def test_a_deleted_row_is_never_a_bad_record(delta):
    texts = pa.array([b"\xff", b"good"]).view(pa.string())
    pq.write_table(pa.table({"text": texts}), delta / "a.parquet")
    delete(delta, [0])
    assert read(delta).texts == ["good"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.unlink(), "does not exist"),
        (lambda file: file.write_bytes(file.read_bytes()[:-6]), "cut short"),
        (lambda file: file.write_bytes(file.read_bytes().replace(b"\7", b"\6")), "checksum"),
    ],
)
def test_a_damaged_vector_stops_the_job(delta, damage, cause):
    delete(delta, [7])
    damage(delta / VECTOR)
    message = refusal(delta, on_error="skip")
    assert f"Cannot read {delta / VECTOR}" in message and cause in message


@pytest.mark.parametrize(
    ("row", "count", "cause"), [(12, 1, "a row that is not there"), (1, 2, "the table counts 2")]
)
def test_a_vector_of_another_file_stops_the_job(delta, row, count, cause):
    delete(delta, [row], cardinality=count)
    assert cause in refusal(delta)


def test_a_host_without_pyroaring_is_told(delta, monkeypatch):
    delete(delta, [1])
    monkeypatch.setitem(sys.modules, "pyroaring", None)
    assert "pip install pyroaring" in refusal(delta)


def test_deletes_and_mapping_change_a_files_facts_and_nothing_else_does(delta):
    plain = facts(delta)
    assert plain.version == read(delta).corpus.files[0].version  # as release 0.2 recorded it
    delete(delta, [1])
    deleted = facts(delta)
    set_columns(delta, column("text", "text", 1), column("more", "col-2", 2))
    assert facts(delta) == deleted
    set_columns(delta, column("old", "text", 1), column("text", "col-2", 2))
    for old, new in [(plain, deleted), (deleted, facts(delta))]:
        assert old[:3] != new[:3] and "other deletes or columns" in change_of(old, new)


def test_tables_that_share_a_file_must_agree_on_its_deletes(delta, tmp_path):
    set_columns(clone := tmp_path / "clone", column("text", "text", 1))
    commit(clone, added(f"file:{delta}/a.parquet"))
    assert read(tmp_path).texts == TEXTS
    delete(delta, [1])
    assert read(clone).texts == TEXTS
    for paths in ([tmp_path], [delta, clone]):
        assert "is in two tables" in refusal(*paths)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_are_found_at_every_depth(tmp_path, mode):
    def field(number, kind):
        name = f"col-{number}" if mode == "name" else f"anything {number}"
        return pa.field(name, kind, metadata={"PARQUET:field_id": str(number)})

    text = pa.string()
    fields = [field(1, text), field(2, pa.struct([field(3, text)]))]
    fields += [field(4, pa.list_(pa.struct([field(5, text)])))]
    fields += [field(6, pa.map_(text, pa.struct([field(7, text)])))]
    values = [["dropped"] * 2, [("body",), None], [[("hi",)], None], [[("k", ("v",))], None]]
    pq.write_table(pa.table(values, schema=pa.schema(fields)), tmp_path / "a.parquet")
    turns = {"type": "array", "elementType": struct(column("said", "col-5", 5))}
    tags = {"type": "map", "keyType": "string", "valueType": struct(column("tag", "col-7", 7))}
    set_columns(
        tmp_path,
        column("text", "col-8", 8),
        column("doc", "col-2", 2, struct(column("new", "col-9", 9), column("main", "col-3", 3))),
        column("turns", "col-4", 4, turns | {"containsNull": True}),
        column("tags", "col-6", 6, tags | {"valueContainsNull": True}),
        column("year", "col-10", 10, "integer"),
        mode=mode,
        partitions=["year"],
    )
    commit(tmp_path, added(partitionValues={"col-10": "987"}))
    assert (read(tmp_path).texts, read(tmp_path).stats.empty) == ([], 2)
    result = read(tmp_path, text_field="doc.main", id_field="year")
    assert (result.texts, result.ids) == (["body"], ["987"])
    assert result.corpus.files[0].folder_fields == {"year": "987"}
    where = "turns[1].said = 'hi' AND tags['k'].tag = 'v' AND doc.new IS NULL AND year < 1000"
    assert read(tmp_path, where=where, text_template="{year} {doc.main}").texts == ["987 body"]
    assert "has no column 'col-1'" in refusal(tmp_path, where="\"col-1\" = 'dropped'")


@pytest.fixture
def iceberg(tmp_path):
    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("lake")
    rows = pa.table({"text": TEXTS})
    table = catalog.create_table("lake.table", rows.schema, f"file://{tmp_path}/table")
    table.append(rows)
    return table


def add_deletes(table, path, content, rows):
    pq.write_table(pa.table(rows), path)
    deletes = DataFile.from_args(
        content=content,
        file_path=f"file://{path}",
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=path.stat().st_size,
    )
    deletes.spec_id = 0
    with table.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(deletes)


def test_position_deletes_reach_only_the_earlier_file_that_they_name(iceberg, tmp_path):
    (first,) = (task.file.file_path for task in iceberg.scan().plan_files())
    later, path = tmp_path / "table/data/later.parquet", tmp_path / "table/data/deletes.parquet"
    rows = {"file_path": [first, first, f"file://{later}", "other"], "pos": [0, 11, 0, 5]}
    add_deletes(iceberg, path, DataFileContent.POSITION_DELETES, rows)
    pq.write_table(pa.table({"text": ["later"]}), later)
    iceberg.add_files([f"file://{later}"], check_duplicate_files=False)
    assert read(tmp_path).texts == [*TEXTS[1:11], "later"]
    for damaged in ({"pos": [0]}, {"file_path": [first], "pos": pa.array([None], "int64")}):
        pq.write_table(pa.table(damaged), path)
        assert f"Cannot read {path}, which says what was deleted" in refusal(tmp_path)
    path.write_bytes(path.read_bytes()[:-9])
    assert f"Cannot read {path}, which says what was deleted" in refusal(tmp_path)


def test_equality_deletes_are_refused_by_name(iceberg, tmp_path):
    path = tmp_path / "table/data/deletes.parquet"
    add_deletes(iceberg, path, DataFileContent.EQUALITY_DELETES, {"text": TEXTS[:1]})
    assert f"{tmp_path}/table has equality deletes" in refusal(tmp_path)
