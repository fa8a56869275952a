"""`--source-field` on files: from a record, or from the folder that it lies in; and its mix."""

import csv
import json
import logging
from collections import Counter

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

from bpe_spark import BpeSparkError
from bpe_spark.commands.arguments import MixPreviewArguments
from bpe_spark.commands.mix import preview_mix
from tests.shards import building
from tests.shards.building import make_texts, make_tokenizer, mix, traced, write_records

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
    catalog = SqlCatalog("local", uri="sqlite:///:memory:", warehouse=f"file://{folder}")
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
    manifest = building.encode(folder, output, TOKENIZER, **options)
    return manifest, {document["text"]: document for document in traced(output)}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_of_input_gives_the_same_sources(tmp_path, kind):
    (folder := tmp_path / "in").mkdir()
    WRITERS[kind](folder)
    manifest, origins = encode(folder, tmp_path / "out", source_field="lang")
    expected = {text: language or str(folder) for text, language in LANGUAGES.items()}
    assert {text: origin["source"] for text, origin in origins.items()} == expected
    counts = {name: entry["documents"] for name, entry in manifest["sources"].items()}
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
    assert {name: entry["documents"] for name, entry in manifest["sources"].items()} == {
        "a": 2,
        "b": 1,
    }


SIZES = {"en": 900, "de": 300, "el": 100, "rare": 1}


@pytest.fixture(scope="module")
def languages(tmp_path_factory):
    root = tmp_path_factory.mktemp("languages")
    names = [name for name, size in SIZES.items() for _ in range(size)]
    records = [
        {"text": f"{number} {text}", "lang": names[number * 7 % len(names)]}
        for number, text in enumerate(make_texts(len(names)))
    ]
    options = {"source_field": "lang", "validation_fraction": 0.1, "shard_tokens": 8000}
    manifest, _ = encode(write_records(root / "a.jsonl", records), root / "out", **options)
    return root / "out", manifest


def tokens_by_source(folder):
    tokens = Counter()
    for document in traced(folder, split="train"):
        tokens[document["source"]] += len(TOKENIZER.encode(document["text"])) + 1
    return tokens


def test_each_source_has_its_validation_documents_and_one_with_none_is_named(
    languages, tmp_path, caplog
):
    folder, manifest = languages
    held_out = Counter(document["source"] for document in traced(folder, split="validation"))
    assert {name: entry["validation_documents"] for name, entry in manifest["sources"].items()} == {
        name: held_out[name] for name in SIZES
    }
    with caplog.at_level(logging.INFO, "bpe_spark"):
        mix(folder, tmp_path, temperature=1)
    assert f"Validation documents: de: {held_out['de']}, el" in " ".join(caplog.messages)
    assert "Sources with no validation document: 1 (rare)." in caplog.messages


@pytest.mark.parametrize("shuffle", [True, False])
def test_named_weights_set_the_shares_inside_a_folder(languages, tmp_path, shuffle):
    weights, folder = {"en": 5, "de": 2, "el": 3, "rare": 0}, languages[0]
    manifest = mix(folder, tmp_path, weights=weights, tokens=15_000, shuffle=shuffle)
    drawn, available = tokens_by_source(tmp_path), tokens_by_source(folder)
    planned = preview_mix(MixPreviewArguments(shards=folder, weights=weights, tokens=15_000))
    copies = Counter((entry["source"], entry["text"]) for entry in traced(tmp_path, split="train"))
    for name, weight in weights.items():
        facts = manifest["sources"][name]
        assert drawn[name] == facts["tokens"] == pytest.approx(1500 * weight, abs=40)
        assert planned["sources"][name]["tokens"] == 1500 * weight
        assert facts["available_tokens"] == available[name]
        counts = {count for (source, _), count in copies.items() if source == name}
        assert counts <= {int(facts["repeats"]), int(facts["repeats"]) + 1}
    assert manifest["sources"]["el"]["repeats"] > 1


def test_a_weight_of_zero_leaves_a_source_out_of_training(languages, tmp_path):
    mix(languages[0], tmp_path, weights=["en=1", "de=0", "el=0", "rare=0"])
    trained = [document["source"] for document in traced(languages[0], split="train")]
    assert [d["source"] for d in traced(tmp_path, split="train")] == ["en"] * trained.count("en")


def test_a_temperature_evens_out_one_folders_sources_and_weighs_several_folders(
    languages, tmp_path
):
    folder, available = languages[0], tokens_by_source(languages[0])
    sources = mix(folder, tmp_path / "one", temperature=2, tokens=2000)["sources"]
    ratio = sources["en"]["tokens"] / sources["el"]["tokens"]
    assert ratio == pytest.approx((available["en"] / available["el"]) ** 0.5, rel=0.15)
    both = [folder, tmp_path / "one"]
    assert list(mix(both, tmp_path / "two", temperature=2)["sources"]) == list(map(str, both))
    joined = mix(both, tmp_path / "three", weights=dict.fromkeys(SIZES, 1))["sources"]
    assert joined["en"]["available_tokens"] == available["en"] + sources["en"]["tokens"]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"en": 1, "de": 1}, "nothing for 'el', 'rare'"),
        (dict.fromkeys([*SIZES, "fr"], 1), "names 'fr', and the sources are 'de'"),
        (["en=1", 2], "Only some"),
        (["en=1", "en=2"], "twice"),
        ({"en": 0}, "is 0"),
        (["en=-1"], "cannot be"),
        (["=1"], "cannot be"),
    ],
)
def test_weights_that_leave_doubt_are_refused(languages, tmp_path, weights, message):
    with pytest.raises(BpeSparkError, match=message):
        mix(languages[0], tmp_path, weights=weights)
