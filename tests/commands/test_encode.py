import json
import logging
from pathlib import Path

import pytest

from bpe_spark.commands.arguments import EncodeArguments
from bpe_spark.commands.encode import encode_source
from bpe_spark.errors import BpeSparkError
from bpe_spark.readers.dataframe import FrameSource
from bpe_spark.readers.discovery import plan
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.source import Source
from bpe_spark.shards.reader import ShardReader
from bpe_spark.shards.verify import verify_shards
from bpe_spark.spark.classic import ClassicRunner
from bpe_spark.storage import Location
from bpe_spark.storage.commit import WORK_FOLDER
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.tokenizer import Tokenizer
from tests.shards.building import decode_documents, make_texts, make_tokenizer, write_jsonl
from tests.tokenizer.subwords import subword_model

TEXTS = make_texts(600)
TOKENIZER = make_tokenizer()
NO_SPARK = ClassicRunner(lambda: pytest.fail("Spark was started"))


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A file that is cut into several splits and ends in a bad record, and a folder."""
    monkeypatch.setattr(plan, "_MIN_SPLIT_BYTES", 8000)
    large = write_jsonl(tmp_path / "large.jsonl", [*TEXTS[:500], ""])
    large.write_text(large.read_text() + "{broken\n")
    write_jsonl(tmp_path / "more" / "small.jsonl", TEXTS[500:])
    paths = [Location.of(large), Location.of(tmp_path / "more")]
    return Source(paths, ReadOptions(on_error="skip"))


def encode(runner, source, output, tokenizer=TOKENIZER, overwrite=False, **settings):
    settings = {"shard_tokens": 3000, "allow_special": False} | settings
    options = EncodeArguments(input="in", output=output, tokenizer=tokenizer, **settings)
    destination = Destination(Location.of(output), overwrite)
    return encode_source(runner, source, tokenizer, destination, options)


def subword_tokenizer(name):
    return Tokenizer.from_model(subword_model(name))


def stored_ids(output):
    return [row["input_ids"][:-1].tolist() for row in ShardReader(output)]


def decoded(output):
    return [document.decode() for document in decode_documents(Location.of(output))]


def contents(output):
    return {str(f.relative_to(output)): f.read_bytes() for f in output.rglob("*") if f.is_file()}


def traced_texts(reader):
    """Each document's text, fetched from the file and line that its provenance names."""
    traces = map(reader.provenance, range(len(reader)))
    return [json.loads(Path(t.file).read_text().split("\n")[t.line - 1])["text"] for t in traces]


def test_shards_keep_the_order_and_the_manifest_reconciles(runner, source, tmp_path):
    output = tmp_path / "out"
    manifest = encode(runner, source, output)
    assert len(source.corpus(None).splits) > 3
    assert verify_shards(Location.of(output)) == manifest
    assert decoded(output) == traced_texts(ShardReader(output)) == TEXTS
    assert manifest["records"] == {
        **dict.fromkeys(["filtered", "excluded", "duplicate", "overlong"], 0),
        "read": 602,
        "written": 600,
        "empty": 1,
        "rejected": 1,
        "without_tokens": 0,
    }
    assert json.loads((output / manifest["input"]["rejects_file"]).read_text())["line"] == 502
    lengths = [len(ids) + 1 for ids in TOKENIZER.encode_batch(TEXTS)]
    assert manifest["sources"] == {
        str(tmp_path / "large.jsonl"): {"documents": 500, "tokens": sum(lengths[:500])},
        str(tmp_path / "more"): {"documents": 100, "tokens": sum(lengths[500:])},
    }
    sizes = [shard["tokens"] for shard in manifest["shards"]]
    assert min(sizes) >= 750 and max(sizes) <= 3000
    assert Tokenizer.load(output / "_tokenizer").sha256 == manifest["tokenizer"]["sha256"]

    assert encode(NO_SPARK, source, output) == manifest
    with pytest.raises(BpeSparkError, match="overwrite"):
        encode(NO_SPARK, source, output, format="npy")
    encode(runner, source, output, overwrite=True, format="npy")
    assert verify_shards(Location.of(output))["layout"]["format"] == "npy"


def test_a_shuffle_resumes_on_other_workers_to_the_same_bytes(
    runner, source, tmp_path, monkeypatch, caplog
):
    class OneSlot(ClassicRunner):
        slots = 1

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("bpe_spark.shards.writing.plan._LEAST_GROUP_TOKENS", 1)
    settings = {"format": "olmo", "shuffle": True, "seed": 3, "validation_fraction": 0.2}
    clean, resumed = tmp_path / "clean", tmp_path / "resumed"
    encode(runner, source, clean, **settings)
    texts = decoded(clean)
    assert sorted(texts) == sorted(TEXTS)
    assert max(map(TEXTS.index, texts[:30])) > 400
    sides = [traced_texts(ShardReader(clean, split=side)) for side in ("train", "validation")]
    assert sides[0] + sides[1] == texts
    assert not set(sides[0]) & set(sides[1])

    one_slot = OneSlot(lambda: runner.context)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(OutputFolder, "finish", interrupt)
        encode(one_slot, source, resumed, **settings)
    for lost in ("done/groups/train/1.json", "groups/train/2/train-0.npy.pending"):
        (resumed / WORK_FOLDER / lost).unlink()
    kept = (resumed / WORK_FOLDER / "groups/train/0/train-0.npy.pending").stat()
    with caplog.at_level(logging.INFO, "bpe_spark"):
        encode(one_slot, source, resumed, **settings)
    assert caplog.text.count("are already done") == 2
    assert (resumed / "train/shard-00000.npy").stat().st_mtime_ns == kept.st_mtime_ns
    assert contents(resumed) == contents(clean)


def test_a_dataframe_becomes_parquet_that_spark_reads(spark, runner, tmp_path):
    frame = spark.range(0, 40, 1, 2).selectExpr("id", "concat('text ', id) as text")
    encode(
        runner,
        FrameSource(runner, frame, ReadOptions()),
        tmp_path,
        format="parquet",
        shard_tokens=100,
    )
    rows = spark.read.parquet(str(tmp_path)).collect()
    eos = TOKENIZER.vocab_size - 1
    assert sorted(map(tuple, rows)) == sorted(
        (str(n), "DataFrame", [*TOKENIZER.encode(f"text {n}"), eos]) for n in range(40)
    )
    assert ShardReader(tmp_path).provenance(-1)[1:] == ("dataframe/rows-000001.parquet", 20, "39")


def test_a_bad_record_stops_the_job_and_leaves_no_manifest(runner, source, tmp_path):
    with pytest.raises(BpeSparkError, match=r"large\.jsonl.*502"):
        encode(runner, Source(source.paths, ReadOptions()), tmp_path / "out")
    with pytest.raises(BpeSparkError, match="not a finished output"):
        ShardReader(tmp_path / "out")


def test_what_the_tokenizer_cannot_do_is_refused_before_spark(source, tmp_path):
    foreign = Tokenizer.deserialize(TOKENIZER.tokenizer_json())
    for settings, message in [
        ({"eos": "<none>"}, "no token '<none>'. Give eos"),
        ({"bos": "<none>"}, "Give bos"),
        ({"format": "parquet", "pack": 4, "pad": "<none>"}, "Give pad"),
        ({"tokenizer": foreign}, "Name it with eos"),
        ({"tokenizer": make_tokenizer(65_537), "dtype": "uint16"}, "65,536, does not fit"),
        ({"tokenizer": subword_tokenizer("unigram"), "dropout": 0.1}, "Leave dropout out"),
        ({"dropout": 0.1, "segmentation": "shortest"}, "Give one of them"),
        ({"seed": 1}, "Add shuffle=True or dropout"),
    ]:
        with pytest.raises(BpeSparkError, match=message):
            encode(NO_SPARK, source, tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_dropout_gives_each_document_the_ids_that_it_has_alone(runner, source, tmp_path):
    manifest = encode(runner, source, tmp_path / "out", dropout=0.3, seed=5)
    assert stored_ids(tmp_path / "out") == [TOKENIZER.encode(t, dropout=0.3, seed=5) for t in TEXTS]
    assert manifest["tokens"] > sum(len(ids) + 1 for ids in TOKENIZER.encode_batch(TEXTS))
    assert decoded(tmp_path / "out") == TEXTS
    for changed in ({"dropout": 0.3, "seed": 6}, {"dropout": 0.2, "seed": 5}):
        with pytest.raises(BpeSparkError, match="overwrite"):
            encode(NO_SPARK, source, tmp_path / "out", **changed)


def test_unigram_shards_decode_to_the_text(runner, source, tmp_path):
    tokenizer, output = subword_tokenizer("unigram"), tmp_path / "out"
    manifest = encode(runner, source, output, tokenizer, segmentation="shortest")
    assert stored_ids(output) == tokenizer.encode_batch(TEXTS, segmentation="shortest")
    assert decoded(output) == TEXTS
    assert manifest["tokenizer"]["losses"] == {}


def test_classic_bpe_warns_of_its_losses_and_is_refused_for_nanotron(runner, tmp_path, caplog):
    corpus = write_jsonl(tmp_path / "a.jsonl", ["the fox", " the\nfox", "a ☃", "\n"])
    source, output = Source([Location.of(corpus)], ReadOptions()), tmp_path / "out"
    with pytest.raises(BpeSparkError, match="nanotron cannot load it"):
        encode(runner, source, output, subword_tokenizer("separate"), format="nanotron")
    encode(runner, source, output, subword_tokenizer("separate"))
    assert decoded(output) == ["the fox", "the fox", "a <unk>", ""]
    losses = verify_shards(Location.of(output))["tokenizer"]["losses"]
    assert losses == {"respaced_documents": 2, "unknown_tokens": 1}
    assert "respaced documents: 2, unknown tokens: 1" in caplog.text
    assert Tokenizer.load(output / "_tokenizer").kind == "char-bpe"


def test_documents_that_lack_the_id_field_are_counted_and_warned_of(runner, tmp_path, caplog):
    corpus = Location.of(write_jsonl(tmp_path / "a.jsonl", TEXTS[:7]))
    corpus.write_bytes(corpus.read_bytes() + b'{"text": "a", "url": "u"}')
    manifest = encode(
        runner, Source([corpus], ReadOptions(id_field="url")), tmp_path / "out", id_field="url"
    )
    assert manifest["documents_without_id"] == 7
    assert "no 'url' for id_field, so no ID: 7" in caplog.text
