"""Sources that a field names train as the same texts do in an input each."""

import json

import pyarrow.parquet as pq
import pytest

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.commands.arguments import (
    CountArguments,
    EvaluateArguments,
    RunArguments,
    TrainArguments,
)
from bpe_spark.commands.count import count_command
from bpe_spark.commands.evaluate import evaluate_command
from bpe_spark.commands.run import run_command
from bpe_spark.commands.train import train_command
from bpe_spark.spark.inline import InlineRunner
from tests.shards.building import write_records
from tests.support import ROOT

LINES = [json.loads(line)["text"] for line in (ROOT / "examples/sample.jsonl").open()]
NAMES = ["en", "en", "ru", "en", "zh", "ru"]
RECORDS = [{"text": text, "lang": NAMES[n % 6], "id": n} for n, text in enumerate(LINES)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    write_records(root / "all.jsonl", RECORDS)
    for name in set(NAMES):
        records = [record for record in RECORDS if record["lang"] == name]
        write_records(root / f"{name}.jsonl", records)
        write_records(root / f"parallel-{name}.jsonl", records[:2])
    return root


def train(output, **options):
    train_command(InlineRunner(), TrainArguments(output=output, vocab_size=400, **options))
    return Tokenizer.load(output).model.merges


def count(documents, output, **options):
    return count_command(InlineRunner(), CountArguments(input=documents, output=output, **options))


@pytest.mark.parametrize(
    ("named", "bare", "inputs"),
    [
        ({"weights": {"zh": 7, "en": 1, "ru": 0.5}}, {"weights": [7, 1, 0.5]}, "zh en ru"),
        ({"weights": {"zh": 3, "en": 0, "ru": 1}}, {"weights": [3, 1]}, "zh ru"),
        ({"temperature": 9, "min_word_count": 2}, None, "en ru zh"),
        ({"temperature": 9, "superwords_from": 350}, None, "en ru zh"),
        ({"parity_ratios": {"zh": 3, "ru": 2, "en": 1}}, {"parity_ratios": [3, 2, 1]}, "zh ru en"),
    ],
)
def test_weights_and_parity_by_name_equal_those_by_input(root, tmp_path, named, bare, inputs):
    apart = [root / f"{name}.jsonl" for name in inputs.split()]
    expected = train(tmp_path / "apart", input=apart, **(bare or named))
    assert (
        train(tmp_path / "one", input=root / "all.jsonl", source_field="lang", **named) == expected
    )
    assert train(tmp_path / "plain", input=root / "all.jsonl") != expected


def test_parallel_texts_go_by_name(root, tmp_path):
    texts = {name: root / f"parallel-{name}.jsonl" for name in ("zh", "en", "ru")}
    apart = [root / f"{name}.jsonl" for name in texts]
    assert train(
        tmp_path / "one", input=root / "all.jsonl", source_field="lang", parity_texts=texts
    ) == train(tmp_path / "apart", input=apart, parity_texts=list(texts.values()))


def test_a_table_by_source_serves_any_weights_or_none(root, tmp_path):
    table, options = tmp_path / "words", {"source_field": "lang", "partitions": 3, "step_bytes": 1}
    manifest = count([root / f"{name}.jsonl" for name in ("en", "ru", "zh")], table, **options)
    rows = pq.read_table(sorted(table.glob("*.parquet"))).to_pylist()
    for name, facts in manifest["sources"].items():
        nbytes = sum(len(row["word"]) * row["count"] for row in rows if row["source"] == name)
        texts = [record["text"] for record in RECORDS if record["lang"] == name]
        assert nbytes == facts["text_bytes"] == len("".join(texts).encode())
    for number, training in enumerate([{"min_word_count": 2}, {"temperature": 3}]):
        from_files = train(
            tmp_path / f"a{number}", input=root / "all.jsonl", source_field="lang", **training
        )
        assert train(tmp_path / f"b{number}", words=table, **training) == from_files
    with pytest.raises(BpeSparkError, match="nothing for 'ru'"):
        train(tmp_path / "c", words=table, weights={"en": 1, "zh": 1})


def test_run_and_evaluate_take_the_same_sources_and_filters(root, tmp_path):
    (tmp_path / "ids.txt").write_text("0\n")
    reading = {"input": root / "all.jsonl", "source_field": "lang", "where": "lang <> 'zh'"}
    reading |= {"exclude_ids": tmp_path / "ids.txt"}
    weights = {"en": 1, "ru": 4}
    arguments = RunArguments(output=tmp_path / "run", vocab_size=400, weights=weights, **reading)
    shards = run_command(InlineRunner(), arguments)
    arguments = EvaluateArguments(
        output=tmp_path / "report", tokenizers=tmp_path / "run/tokenizer", **reading
    )
    evaluated = evaluate_command(InlineRunner(), arguments)
    counted = json.loads((tmp_path / "run/words/_manifest.json").read_text())
    assert list(shards["sources"]) == list(counted["sources"]) == ["en", "ru"]
    assert evaluated["groups"] == 2
    kept = sum(record["lang"] != "zh" for record in RECORDS[1:])
    assert {manifest["input"]["documents"] for manifest in (shards, evaluated, counted)} == {kept}


def test_a_templates_special_token_is_no_word(tmp_path):
    corpus = write_records(tmp_path / "a.jsonl", [{"a": "x<sep>", "b": "y"}])
    options = {"text_template": "{a}<sep>{b}", "special_tokens": "<sep>", "pattern": "gpt2"}
    count(corpus, tmp_path / "words", **options)
    rows = pq.read_table(tmp_path / "words/words-00000.parquet").to_pylist()
    assert {row["word"]: row["count"] for row in rows} == dict.fromkeys(b"x < sep > y".split(), 1)
