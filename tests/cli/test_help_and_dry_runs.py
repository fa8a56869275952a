"""Help texts, dry runs and progress lines."""

import re
import shlex

import pytest

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.cli.main import cli
from bpe_spark.progress import BYTES, Progress, sized
from tests.shards.building import encode, make_tokenizer
from tests.support import make_texts, write_jsonl

TOKENIZER = make_tokenizer(600)


def help_of(name):
    return cli.commands[name].make_context(name, [], resilient_parsing=True).get_help()


@pytest.mark.parametrize("name", cli.commands)
def test_help_opens_with_an_example_that_parses_and_groups_every_flag(name):
    text = help_of(name)
    heading, *examples = text.partition("\n\n")[0].splitlines()
    assert heading == "Example:" and examples
    for example in map(shlex.split, examples):
        assert example[:2] == ["bpe-spark", name]
        cli.commands[name].make_context(name, example[2:])
    ungrouped = re.findall(r"^  (?:-h, )?(--[\w-]+)", text.partition("\nOther:")[2], re.M)
    assert {*ungrouped} <= {"--help", "--config", "--json"}


def test_the_usual_flags_come_first():
    flags = re.findall(r"^  (--[\w-]+)", help_of("encode"), re.M)
    assert flags[:4] == ["--input", "--tokenizer", "--eos", "--output"]
    assert "--input-key" not in flags


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for number in range(3):
        write_jsonl(folder / f"{number}.jsonl", make_texts(400, seed=number))
    return folder


def estimate(corpus, **options):
    return bpe_spark.encode(None, corpus, TOKENIZER, "unused", dry_run=True, **options)["estimate"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"format": "parquet", "where": "length(text) > 200"},
        {"format": "npy", "pack": 512, "packing": "best-fit", "validation_fraction": 0.1},
    ],
)
def test_a_small_input_is_estimated_whole(corpus, tmp_path, options):
    found, true = estimate(corpus, **options), encode(corpus, tmp_path, TOKENIZER, **options)
    assert (found["documents"], found["tokens"]) == (true["documents"], true["tokens"])
    assert found["shards"] == len(true["shards"])
    written = sum(file["bytes"] for file in true["files"])
    assert found["bytes"] == pytest.approx(written, rel=0.05)


def test_a_larger_input_is_estimated_from_its_start(corpus, monkeypatch):
    whole = estimate(corpus)
    monkeypatch.setattr("bpe_spark.shards.estimate._READ_BYTES", 1)
    assert 0 < abs(estimate(corpus)["tokens"] / whole["tokens"] - 1) < 0.1


@pytest.mark.parametrize("place", [1, 2, 3])
def test_a_huge_document_is_not_estimated_from_small_ones(tmp_path, monkeypatch, place):
    texts = make_texts(40, seed=place)
    texts.insert(place, "\u2603" * (1 << 20))  # a token for each byte
    write_jsonl(tmp_path / "corpus.jsonl", texts)
    whole = estimate(tmp_path)
    monkeypatch.setattr("bpe_spark.shards.estimate._ENCODED_BYTES", 1 << 19)
    assert estimate(tmp_path)["tokens"] == pytest.approx(whole["tokens"], rel=0.01)


def test_a_dry_run_stops_where_the_job_would(corpus):
    assert estimate(corpus, where="length(text) < 0")["tokens"] == 0
    with pytest.raises(BpeSparkError, match="has no token '<none>'"):
        estimate(corpus, eos="<none>")
    with pytest.raises(BpeSparkError, match="line 1: there is no field 'body'"):
        estimate(corpus, text_field="body")


def test_an_append_may_leave_its_separators_to_the_folder(corpus):
    options = {"dry_run": True, "append": True}
    found = bpe_spark.encode(None, corpus, "openai-community/gpt2", "unused", **options)
    assert len(found["files"]) == 3 and "estimate" not in found


def test_progress_gives_a_rate_and_the_time_left():
    encoding = Progress(sized("Encoding", 8e9, BYTES))
    assert encoding.line(0, 8, 25) == "Encoding: 25 s so far."
    assert (
        encoding.line(2, 8, 40) == "Encoding: 25% done, 50 MB of input a second, about 2 min left."
    )
    resumed = Progress("Training", "merges")
    resumed.update(1000, 9000)
    assert resumed.line(3000, 9000, 10) == (
        "Training: 3,000 of 9,000 merges, 200 merges a second, about 30 s left."
    )
