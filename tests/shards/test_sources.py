"""`--source-field` on files: from a record, or from the folder that it lies in."""

import csv
import json
from collections import Counter

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

from bpe_spark import BpeSparkError
from bpe_spark.shards.decode import decode_range
from bpe_spark.shards.options import DecodeOptions
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.stages.arguments import EncodeArguments
from bpe_spark.stages.encode import encode_stage
from bpe_spark.storage import Location
from tests.shards.building import make_tokenizer

TOKENIZER = make_tokenizer(1000)
LANGUAGES = {"one": "en", "two": "é/= %", "three": "en", "four": None}
ROWS = pa.table({"text": list(LANGUAGES), "lang": list(LANGUAGES.values())})


def write_jsonl(folder):
    (folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS.to_pylist()))


def write_csv(folder):
    with (folder / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([ROWS.column_names, *LANGUAGES.items()])


def write_hive(form):
    layout = {"partitioning": ["lang"], "partitioning_flavor": "hive"}
    return lambda folder: ds.write_dataset(ROWS, folder, format=form, **layout)


def write_iceberg(folder):
    catalog = SqlCatalog("own", uri="sqlite:///:memory:", warehouse=f"file://{folder}")
    catalog.create_namespace("lake")
    table = catalog.create_table("lake.table", ROWS.schema)
    with table.update_spec() as spec:
        spec.add_identity("lang")
    table.append(ROWS)


WRITERS = {
    "jsonl": write_jsonl,
    "csv": write_csv,
    "parquet": lambda folder: pq.write_table(ROWS, folder / "a.parquet"),
    "hive parquet": write_hive("parquet"),
    "hive csv": write_hive("csv"),
    "delta": lambda folder: write_deltalake(folder, ROWS, partition_by=["lang"]),
    "iceberg": write_iceberg,
}


def encode(folder, output, **options):
    arguments = EncodeArguments(input=folder, output=output, tokenizer=TOKENIZER, **options)
    manifest = encode_stage(InlineRunner(), arguments)
    documents = decode_range(Location.of(output), DecodeOptions(provenance=True))
    return manifest, {text.decode(): origin for text, origin in documents}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_of_input_gives_the_same_sources(tmp_path, kind):
    (folder := tmp_path / "in").mkdir()
    WRITERS[kind](folder)
    manifest, origins = encode(folder, tmp_path / "out", source_field="lang")
    expected = {text: language or str(folder) for text, language in LANGUAGES.items()}
    assert {text: origin["source"] for text, origin in origins.items()} == expected
    counts = {name: own["documents"] for name, own in manifest["sources"].items()}
    assert counts == Counter(expected.values())
    with pytest.raises(BpeSparkError, match=r"'language'.* source_field"):
        encode(folder, tmp_path / "other", source_field="language")


def test_a_folder_gives_only_fields_that_are_asked_for_and_absent(tmp_path):
    (folder := tmp_path / "id=7/lang=el").mkdir(parents=True)
    write_jsonl(folder)
    _, origins = encode(folder, tmp_path / "out", source_field="lang")
    assert [origins[text]["source"] for text in ("one", "four")] == ["en", "el"]
    assert origins["one"]["id"] is None


def test_an_append_adds_to_each_source(tmp_path):
    for name in ("in/lang=a/1.txt", "in/lang=b/2.txt", "in/lang=a/3.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
        manifest, _ = encode(tmp_path / "in", tmp_path / "out", source_field="lang", append=True)
    assert {name: own["documents"] for name, own in manifest["sources"].items()} == {"a": 2, "b": 1}
