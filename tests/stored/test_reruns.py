"""A command that is run again on what an older release left, finished or not."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import bpe_spark
from bpe_spark import BpeSparkError, ShardReader, Tokenizer
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.source import Source
from bpe_spark.storage import Location
from bpe_spark.storage.inputs import INPUTS_NAME
from bpe_spark.storage.manifest import seal, write_recorded
from tests.support import contents, write_jsonl

STORED = Path(__file__).parent
CORPUS, TOKENIZER = STORED / "v1/corpus.jsonl", STORED / "v1/tokenizers/byte-bpe"
ANSWERS = {"text_template": "{question}: {answer}", "loss_on": "answer", "source_field": "language"}
REGEX = r"\w+|\W"


def restored(name, tmp_path, corpus=CORPUS):
    """A copy of the sample, as if its release had read the corpus where it lies now."""
    folder = shutil.copytree(STORED / name, tmp_path / "out")
    fingerprint = Source([Location.of(corpus)], ReadOptions()).inputs.fingerprint
    for path in (*folder.rglob("_manifest.json"), *folder.rglob("run.json")):
        record = json.loads(path.read_text())
        record["identity"]["input"] = fingerprint
        path.write_text(json.dumps(seal(record)))
    return folder


def encode(spark, folder, corpus=CORPUS, **options):
    return bpe_spark.encode(spark, corpus, TOKENIZER, folder, **{"format": "npy"} | options)


def count(spark, folder):
    return bpe_spark.count(spark, CORPUS, folder)


def train(spark, folder, **options):
    return bpe_spark.train(spark, input=CORPUS, output=folder, **{"vocab_size": 268} | options)


def evaluate(spark, folder):
    return bpe_spark.evaluate(spark, CORPUS, TOKENIZER, folder, names="byte-bpe")


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("v1/shards/npy", encode),
        ("v2/shards/megatron", lambda *given: encode(*given, format="megatron")),
        ("v1/words", count),
        ("v2/words", count),
        ("v1/tokenizers/byte-bpe", train),
        ("v2/tokenizers/trained", train),
        ("v1/evaluation", evaluate),
        ("v2/evaluation", evaluate),
    ],
)
def test_an_output_of_an_older_reader_is_not_taken_as_this_ones(spark, tmp_path, name, call):
    folder = restored(name, tmp_path)
    before = contents(folder)
    with pytest.raises(BpeSparkError, match=r"another release wrote it.*overwrite"):
        call(spark, folder)
    assert contents(folder) == before


def test_another_release_with_the_same_reader_changes_nothing(spark, tmp_path, monkeypatch):
    manifest = encode(spark, tmp_path)
    monkeypatch.setattr("bpe_spark.storage.output.__version__", "99.0")
    assert encode(spark, tmp_path) == manifest


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("v2/shards/megatron", {"format": "megatron"}),
        ("v3/shards/parquet", {"format": "parquet", "deduplicate": True} | ANSWERS),
    ],
)
def test_an_older_folder_takes_an_append(spark, tmp_path, name, options):
    """Its list of files is made to name a copy of its corpus."""
    corpus = STORED / ("v3/records.jsonl" if "loss_on" in options else "v1/corpus.jsonl")
    folder, old = shutil.copytree(STORED / name, tmp_path / "out"), shutil.copy(corpus, tmp_path)
    manifest = json.loads((folder / "_manifest.json").read_text())
    listed = Source([Location.of(old)], ReadOptions()).inputs.stored
    files = {file["name"]: file for file in manifest["files"]}
    files[INPUTS_NAME] = write_recorded(Location.of(folder), INPUTS_NAME, listed)
    (folder / "_manifest.json").write_text(
        json.dumps(seal(manifest | {"files": [*files.values()]}))
    )
    record = {"text": "new", "question": "why", "answer": "so", "language": "en"}
    (new := tmp_path / "new.jsonl").write_text(corpus.read_text() + json.dumps(record))
    appended = encode(spark, folder, new, append=True, **options | {"deduplicate": True})
    assert len(ShardReader(folder)) == appended["documents"] == manifest["documents"] + 1
    assert len({tuple(pq.read_schema(file).names) for file in folder.glob("*.parquet")}) <= 1


@pytest.mark.parametrize(
    ("name", "corpus", "options", "difference"),
    [
        ("v1/shards/pointer", "v1/pointer.txt", {}, "reads some inputs differently"),
        ("v2/shards/labels", "v2/samples.tar", {}, "reads some inputs differently"),
        ("v1/shards/npy", "v1/corpus.jsonl", {"bos_id": 5}, "its bos was None and is now 5"),
        ("v1/shards/npy", "v1/corpus.jsonl", {"include": "*.jsonl"}, "its include was"),
    ],
)
def test_any_other_is_refused_with_what_differs(spark, tmp_path, name, corpus, options, difference):
    folder = restored(name, tmp_path, STORED / corpus)
    before = contents(folder)
    with pytest.raises(BpeSparkError, match=f"{difference}.*overwrite"):
        encode(spark, folder, STORED / corpus, **options)
    assert contents(folder) == before


def test_overwrite_replaces_what_was_misread(spark, tmp_path):
    samples = STORED / "v2/samples.tar"
    folder = restored("v2/shards/labels", tmp_path, samples)
    assert encode(spark, folder, samples, overwrite=True)["documents"] == 3


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_unfinished_shards_start_again(spark, tmp_path, caplog, release):
    folder = restored(f"{release}/unfinished/shards", tmp_path)
    with caplog.at_level("INFO", "bpe_spark"):
        encode(spark, folder)
    assert caplog.text.count("Starting it again") == 1 and "already done" not in caplog.text
    encode(spark, tmp_path / "afresh")
    assert contents(folder) == contents(tmp_path / "afresh")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("v2/unfinished/byte-bpe", {}),
        ("v1/unfinished/regex", {"vocab_size": 264, "pattern": REGEX}),
    ],
)
def test_a_checkpoint_resumes_on_its_documents(spark, tmp_path, caplog, name, options):
    folder = restored(name, tmp_path)
    with caplog.at_level("INFO", "bpe_spark"):
        train(spark, folder, **options)
    assert "Going on from the checkpoint" in caplog.text
    train(spark, tmp_path / "afresh", **options)
    assert Tokenizer.load(folder).tokens == Tokenizer.load(tmp_path / "afresh").tokens


def test_a_checkpoint_goes_with_words_that_were_misread(spark, tmp_path, caplog):
    corpus = write_jsonl(tmp_path / "other.jsonl", ["one two three " * 9])
    folder = restored("v2/unfinished/byte-bpe", tmp_path, corpus)
    for output in (folder, tmp_path / "afresh"):
        with caplog.at_level("INFO", "bpe_spark"):
            bpe_spark.train(spark, input=corpus, output=output, vocab_size=268)
    assert "Going on from the checkpoint" not in caplog.text
    assert Tokenizer.load(folder).sha256 == Tokenizer.load(tmp_path / "afresh").sha256


def test_a_folder_with_no_list_of_files_is_mixed_and_not_appended_to(spark, tmp_path):
    folder = restored("v1/shards/npy", tmp_path)
    with pytest.raises(BpeSparkError, match="bpe-spark mix"):
        encode(spark, folder, append=True)
    folders = [*(STORED / "v1/shards").glob("[!p]*"), STORED / "v1/shards/parquet"]
    bpe_spark.mix(spark, [*folders, *(STORED / "v2/shards").glob("[am]*")], tmp_path / "mixed")
    assert len(ShardReader(tmp_path / "mixed")) == 3 * 6 + 3 * 4
