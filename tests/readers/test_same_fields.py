"""A field means the same in every format and table."""

import json
import random
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bpe_spark import ShardReader
from bpe_spark.readers.filter.columns import as_strings
from tests.chat.talking import assistant, chat, items, small_model, user
from tests.readers.reading import read, refusal
from tests.readers.storing import (
    as_json_type,
    in_each,
    write_arrow,
    write_csv,
    write_delta,
    write_hive,
    write_iceberg,
    write_json_columns,
    write_jsonl,
    write_parquet,
)
from tests.shards.building import encode, make_tokenizer, traced

WRITERS = {
    "jsonl": write_jsonl,
    "parquet": write_parquet,
    "json-columns": write_json_columns,
    "arrow": write_arrow,
    "delta": write_delta,
    "iceberg": write_iceberg,
}
TEXTS = ["Où est la gare?", 'Turn left.\nThen say "merci".', "a\\b", "12", "null"]


def write_floats(folder, rows):
    rows = [row | {"id": float(row["id"]), "year": float(row["year"])} for row in rows]
    write_parquet(folder, rows, score=pa.float32())


def write_decimals(folder, rows):
    rows = [row | {name: Decimal(str(row[name])) for name in ("id", "score")} for row in rows]
    coded = {"year": pa.dictionary(pa.int8(), pa.int16()), "text": pa.string_view()}
    write_arrow(folder, rows, id=pa.decimal128(20, 2), score=pa.decimal128(20, 9), **coded)


def write_cells(folder, rows):
    """Write a CSV. A cell is text as it stands, so each value is written in its `spelling`."""
    spelled = {2.5: "2.5", 2.6: "2.6", 3.0: "3", 1e-7: "0.0000001", True: "true", False: "false"}
    write_csv(
        folder, [row | {name: spelled[row[name]] for name in ("score", "ok")} for row in rows]
    )


def test_the_same_records_give_the_same_tokens_ids_and_sources_everywhere(tmp_path):
    chance, tokenizer = random.Random(0), make_tokenizer(300)
    rows = [
        {
            "id": 12345678901 + number,
            "year": chance.choice([987, 2024]),
            "score": chance.choice([2.5, 2.6, 3.0, 1e-7]),
            "ok": chance.random() < 0.5,
            "text": chance.choice(TEXTS),
        }
        for number in range(30)
    ]
    writers = WRITERS | {
        "floats": write_floats,
        "json-floats": lambda folder, rows: write_jsonl(
            folder, [row | {"id": float(row["id"]), "year": float(row["year"])} for row in rows]
        ),
        "decimals": write_decimals,
        "csv": write_cells,
        "hive": partial(write_hive, names=["year", "ok"]),
        "partitions": partial(write_delta, partition_by=["year", "score", "ok"]),
    }
    folders = in_each(tmp_path, writers, rows)
    for number, template in enumerate([None, "{id} {score} {ok} {year}: {text}"]):
        documents = {}
        for name, folder in folders.items():
            output = tmp_path / f"out-{number}-{name}"
            encode(folder, output, tokenizer, text_template=template, source_field="year")
            documents[name] = sorted(
                (document["id"], document["source"], item["input_ids"].tolist())
                for document, item in zip(traced(output), ShardReader(output), strict=True)
            )
        assert documents == dict.fromkeys(folders, documents["csv"])
        assert [entry[:2] for entry in documents["csv"]] == [
            (f"{r['id']}", f"{r['year']}") for r in rows
        ]


def write_json_content(folder, rows):
    """Write the messages' content as JSON, as `datasets` does if only that is of mixed types."""
    messages = [message for row in rows for message in row["messages"]]
    fields = [[m["role"] for m in messages], as_json_type([m["content"] for m in messages])]
    turns = pa.StructArray.from_arrays(fields, ["role", "content"])
    table = pa.Table.from_pylist([row | {"messages": None} for row in rows])
    lists = pa.ListArray.from_arrays(range(0, len(turns) + 1, 2), turns)
    pq.write_table(table.set_column(1, "messages", lists), folder / "a.parquet")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = small_model(tmp_path_factory.mktemp("model"))
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config["chat_template"] = "{{ mood }}" + config["chat_template"]
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def test_the_same_conversations_give_the_same_tokens_everywhere(tmp_path, model):
    chance = random.Random(0)
    rows = [
        {
            "id": number,
            "messages": [user(chance.choice(TEXTS)), assistant(chance.choice(TEXTS))],
            "chat_template_kwargs": {"mood": "calm"} if number % 2 == 0 else None,
            "system": "Be brief." if number % 3 == 0 else None,
        }
        for number in range(8)
    ]
    folders = in_each(tmp_path, WRITERS | {"json-content": write_json_content}, rows)
    for name, folder in folders.items():
        chat(folder, tmp_path / f"out-{name}", model, where="len(messages) >= 2")
        assert items(tmp_path / f"out-{name}") == items(tmp_path / "out-jsonl"), name
    texts = [document["text"] for document in traced(tmp_path / "out-jsonl")]
    assert ["calm" in text for text in texts] == [True, False] * 4


def test_a_condition_counts_messages_whose_values_differ_in_type(tmp_path, model):
    calls = [{"function": {"name": "alarm", "arguments": {"at": at}}} for at in ("noon", 90)]
    write_jsonl(tmp_path, [{"messages": [user("Set both."), assistant("", tool_calls=calls)]}])
    written = chat(tmp_path / "a.jsonl", tmp_path / "out", model, where="len(messages) >= 2")
    assert written["documents"] == 1


@pytest.mark.parametrize("kind", WRITERS)
def test_a_field_may_name_a_struct_or_lie_inside_one(tmp_path, kind):
    WRITERS[kind](tmp_path, [{"doc": {"body": 'a "b"', "key": {"n": 2.0}}}, {"doc": None}])
    result = read(tmp_path, text_field="doc.body", id_field="doc.key", where="doc is not null")
    assert (result.texts, result.ids, result.stats.filtered) == (['a "b"'], ['{"n": 2}'], 1)
    assert read(tmp_path, text_field="doc.body").texts == ['a "b"']
    assert "Choose another with --text-field" in refusal(tmp_path, text_field="doc")


def test_a_value_is_spelled_whatever_stands_beside_it():
    noon = datetime(2024, 1, 31, 12, tzinfo=UTC)
    for kind in pa.timestamp("s"), pa.timestamp("ns", "Asia/Tokyo"):
        assert as_strings(pa.array([noon], kind)).to_pylist() == ["2024-01-31 12:00:00"]
    assert as_strings(pa.array([b"ab", b"\xff"])).to_pylist() == ["ab", "ff"]
    numbers = [-0.0, 1e22, float("nan"), 100.0]
    assert as_strings(pa.array(numbers)).to_pylist() == ["0", "1" + "0" * 22, None, "100"]


@pytest.mark.parametrize("write", [write_jsonl, write_parquet])
def test_an_id_that_a_float_has_rounded_stops_a_run_with_a_list(tmp_path, write):
    write(tmp_path, [{"id": 2.0, "text": "a"}, {"id": 1.75e18, "text": "b"}])
    assert read(tmp_path).ids == ["2", "1750000000000000000"]
    for options in {"exclude_ids": "list"}, {"text_template": "{id}", "is_id_list": True}:
        assert "2: the ID 1.75e+18 is a float" in refusal(tmp_path, on_error="skip", **options)


def test_a_json_column_that_holds_no_json_is_refused(tmp_path):
    pq.write_table(pa.table({"text": pa.array(["{"]).cast(pa.json_())}), tmp_path / "a.parquet")
    assert f"{tmp_path}/a.parquet: the field 'text' has the type JSON" in refusal(tmp_path)
