"""Tokenizers against the first one, with weights and with a parallel text."""

import json

import pytest
import tokenizers

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.cli.summaries import summary_lines
from bpe_spark.evaluation.metrics import gini
from tests.support import write_jsonl

NAMES = ["openai-community/gpt2", "HuggingFaceTB/SmolLM3-3B"]
GROUPS = {
    "code": ["for (i = 0; i < n; i++) {\n        total += i;\n}"] * 9,
    "hi": ["नदी ऊपर उठती है।"],
    "en": ["The river rises."],
}


def length(name, group):
    peer = tokenizers.Tokenizer.from_pretrained(name)
    return sum(len(peer.encode(text, add_special_tokens=False)) for text in GROUPS[group])


@pytest.fixture
def evaluate(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(groups, **options):
        files = [write_jsonl(tmp_path / f"{name}.jsonl", GROUPS[name]) for name in groups]
        bpe_spark.evaluate(spark, files, NAMES, tmp_path / "out", overwrite=True, **options)
        return json.loads((tmp_path / "out/report.json").read_text())

    return run


def test_source_code_is_no_baseline_for_hindi(evaluate, tmp_path):
    report = evaluate(["code", "hi"])
    assert report["baseline"] is None
    assert {group["cost"]["word"] for group in report["tokenizers"][0]["groups"]} == {None}
    assert "name it with --baseline" in summary_lines(report)[-1]
    assert "Cost against" not in (tmp_path / "out/report.html").read_text()
    first, second = (length(name, "code") + length(name, "hi") for name in NAMES)
    assert report["tokenizers"][1]["against_first"] == {
        "tokens": pytest.approx(second / first - 1),
        "embedding_parameters": (128_256 - 50_257) * 4096,
    }
    assert summary_lines(report)[0] == "Against gpt2, on this corpus, at a model width of 4,096:"
    assert f"{second / first - 1:+.1%} tokens  +319M embedding" in summary_lines(report)[1]


def test_weights_and_a_parallel_text(evaluate, tmp_path):
    for name in ("en", "hi"):
        (tmp_path / f"{name}.txt").write_text(GROUPS[name][0] + "\n")
    weights = {"hi.jsonl": 3, "./en.jsonl": 1}
    report = evaluate(
        GROUPS, group_weights=weights, parity_texts=["en.txt", "hi.txt"], max_groups=2
    )
    assert report["baseline"].endswith("en.jsonl")
    first, second = (
        3 * length(name, "hi") / len(GROUPS["hi"][0].encode()) + length(name, "en") / 16
        for name in NAMES
    )
    assert report["tokenizers"][1]["against_first"]["tokens"] == pytest.approx(second / first - 1)
    for name, tokenizer in zip(NAMES, report["tokenizers"], strict=True):
        english, hindi = length(name, "en"), length(name, "hi")
        assert tokenizer["parity"]["languages"] == [
            {"name": "en.txt", "tokens": english, "cost": 1},
            {"name": "hi.txt", "tokens": hindi, "cost": hindi / english},
        ]
        assert tokenizer["parity"]["gini"] == pytest.approx(
            (hindi - english) / 2 / (hindi + english)
        )
    assert any(line.startswith("Gini") for line in summary_lines(report))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_weights": {"fr": 1}}, "No document is in the group 'fr'.*group_weights"),
        ({"group_weights": "en"}, "after a name, as in en=5"),
        ({"group_weights": {"en.jsonl": -1}}, "after a name, as in en=5"),
        ({"group_weights": {"en.jsonl": 0}}, "is 0"),
        ({"parity_texts": "en.jsonl"}, "two or more"),
        ({"parity_texts": ["en.jsonl", "gone"]}, "gone does not exist"),
    ],
)
def test_refusals(evaluate, options, message):
    with pytest.raises(BpeSparkError, match=message):
        evaluate(["en"], **options)


def test_gini():
    assert (gini([7, 7, 7]), gini([0, 0, 0, 8]), gini([0, 0])) == (0, 0.75, 0)
