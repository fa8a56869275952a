import json
import math
import shutil
from collections import Counter

import pytest

import bpe_spark
from bpe_spark import BpeSparkError, ShardReader
from bpe_spark.shards.verify import verify_shards
from bpe_spark.shards.writing.sharder import Sharder
from bpe_spark.spark.classic import ClassicRunner
from bpe_spark.storage import Location
from tests.shards.building import BOS, make_texts, make_tokenizer, write_jsonl
from tests.support import bpe_spark as command
from tests.support import contents

TOKENIZER = make_tokenizer()
SETTINGS = {
    "web": (3000, {"format": "llmc", "shard_tokens": 9000}),
    "code": (400, {"format": "mds", "pack": 32, "packing": "best-fit", "dtype": "uint32"}),
    "held": (500, {"format": "parquet", "validation_fraction": 0.2}),
    "other": (5, {"bos": BOS}),
}


@pytest.fixture(scope="module")
def root(spark, tmp_path_factory):
    root = tmp_path_factory.mktemp("mix")
    for seed, (name, (count, options)) in enumerate(SETTINGS.items()):
        texts = [f"{name} {n}{text}" for n, text in enumerate(make_texts(count, seed))]
        corpus = write_jsonl(root / f"{name}.jsonl", texts)
        bpe_spark.encode(spark, corpus, TOKENIZER, root / name, **options)
    return root


def texts_in(folder, split="train"):
    lines = command("decode", folder, "--split", split, "--provenance").stdout.split("\n")[:-1]
    return list(map(json.loads, lines))


@pytest.mark.parametrize("budget", [3000, 100_000])
def test_shares_repeats_and_provenance(spark, root, tmp_path, budget):
    sources = [root / "web", root / "code"]
    manifest = bpe_spark.mix(spark, sources, tmp_path, weights=[3, 2], tokens=budget, format="npy")
    verify_shards(Location.of(tmp_path))
    documents, lengths = (
        texts_in(tmp_path),
        [len(item["input_ids"]) for item in ShardReader(tmp_path)],
    )
    for source, share in zip(sources, (0.6, 0.4), strict=True):
        original = source.with_suffix(".jsonl")
        lines = [json.loads(line) for line in original.read_bytes().splitlines()]
        of_source = [
            (document, n)
            for document, n in zip(documents, lengths, strict=True)
            if document["file"] == str(original)
        ]
        assert all(lines[e["line"] - 1] == {"id": e["id"], "text": e["text"]} for e, _ in of_source)
        said, tokens = manifest["sources"][str(source)], sum(n for _, n in of_source)
        assert (said["tokens"], said["documents"]) == (tokens, len(of_source))
        assert 0 <= tokens - share * budget < max(lengths)
        times, repeats = Counter(document["line"] for document, _ in of_source), said["repeats"]
        assert {times[n + 1] for n in range(len(lines))} == {
            math.floor(repeats),
            math.ceil(repeats),
        }
    tenth = documents[: len(documents) // 10]
    assert {document["source"] for document in tenth} == {
        document["source"] for document in documents
    }


def test_the_bytes_depend_on_the_seed_alone(spark, root, tmp_path, monkeypatch):
    def mixed(name, seed):
        options = {"tokens": 120_000, "shard_tokens": 20_000, "seed": seed, "format": "megatron"}
        bpe_spark.mix(spark, [root / "web", root / "code"], tmp_path / name, **options)
        files = sorted(contents(tmp_path / name).items())
        return b"".join(data for file, data in files if file.endswith(".bin"))

    first, other = mixed("first", 1), mixed("other", 2)
    monkeypatch.setattr("bpe_spark.shards.writing.plan._LEAST_GROUP_TOKENS", 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Sharder, "balance", interrupt)
        mixed("resumed", 1)
    jobs, shuffle = [], ClassicRunner.shuffle
    monkeypatch.setattr(
        ClassicRunner,
        "shuffle",
        lambda *given, **more: jobs.append(given[1]) or shuffle(*given, **more),
    )
    assert mixed("resumed", 1) == first != other
    assert jobs == []


def interrupt(*_, **__):
    raise KeyboardInterrupt


def test_validation_documents_stay_apart(spark, root, tmp_path):
    bpe_spark.mix(spark, [root / "held", root / "code"], tmp_path, tokens=60_000)
    held = sorted(document["id"] for document in texts_in(root / "held", "validation"))
    assert sorted(document["id"] for document in texts_in(tmp_path, "validation")) == held
    assert held and not {document["id"] for document in texts_in(tmp_path)} & {*held}


@pytest.mark.parametrize(
    "options", [{"format": "olmo"}, {"format": "mds"}, {"pack": 64, "packing": "best-fit"}], ids=str
)
def test_one_folder_is_converted_in_its_order(spark, root, tmp_path, options):
    manifest = bpe_spark.mix(spark, root / "web", tmp_path, **options)
    assert verify_shards(Location.of(tmp_path)) == manifest
    assert texts_in(tmp_path) == texts_in(root / "web")
    assert bpe_spark.mix(spark, root / "web", tmp_path, **options) == manifest
    if "pack" in options:
        long = sum(len(item["input_ids"]) > 64 for item in ShardReader(tmp_path))
        assert manifest["cut_documents"] == manifest["cuts"] == long


def test_temperature_and_the_default_budget(root, tmp_path):
    def planned(**options):
        plan = bpe_spark.mix(None, [root / "web", root / "code"], tmp_path, dry_run=True, **options)
        return list(plan["sources"].values())

    web, code = planned()
    assert web["repeats"] == code["repeats"] == 1
    evened = planned(temperature=3, weights=[1, 2])
    ratio = (web["tokens"] / code["tokens"]) ** (1 / 3) / 2
    assert evened[0]["share"] / evened[1]["share"] == pytest.approx(ratio, rel=1e-3)
    assert evened[1]["repeats"] == 1


def test_the_command_and_its_dry_run(root, tmp_path):
    flags = ["--shards", root / "web", "--weight", 3, "--shards", root / "code", "--weight", 2]
    planned = command("mix", *flags, "--tokens", "0.00005B", "--dry-run").stdout
    assert "20,000 tokens, 40.0% of the mix" in planned
    refused = command("mix", *flags, "--tokens", "1B", "--output", tmp_path / "out")
    most = 4 * ShardReader(root / "code").tokens * 5 // 2
    assert refused.returncode == 1 and f"largest budget that fits is {most} " in refused.stderr
    assert (
        "4 times the"
        in command("mix", *flags, "--tokens", most, "--output", tmp_path / "out").stderr
    )
    assert "40.0%" in command("inspect", tmp_path / "out").stdout


def test_folders_that_cannot_be_mixed_are_named(spark, root, tmp_path):
    damaged = shutil.copytree(root / "web", tmp_path / "damaged")
    data = (damaged / "shard-00001.bin").read_bytes()
    (damaged / "shard-00001.bin").write_bytes(data[:-1] + b"\xff")
    bpe_spark.encode(spark, root / "other.jsonl", make_tokenizer(8000), tmp_path / "foreign")
    for folder, problem in [
        (root / "other", "other has other separators"),
        (tmp_path / "foreign", "foreign was encoded with another tokenizer"),
        (damaged, "shard-00001.bin is damaged"),
        (root / "code", "code is given twice"),
    ]:
        with pytest.raises(BpeSparkError, match=problem):
            bpe_spark.mix(spark, [root / "code", folder], tmp_path / "out")


def test_a_dataframe_keeps_its_own_sources(spark, tmp_path):
    rows = [("a", "one", "web"), (None, "two", "code"), ("c", "three", None), ("d", "four", "web")]
    frame = spark.createDataFrame(rows, "id string, text string, kind string").coalesce(1)
    manifest = bpe_spark.encode(
        spark, frame, TOKENIZER, tmp_path / "a", source_field="kind", shuffle=True
    )
    counts = {name: entry["documents"] for name, entry in manifest["sources"].items()}
    assert (counts, manifest["documents_without_id"]) == ({"web": 2, "code": 1, "DataFrame": 1}, 1)
    bpe_spark.mix(spark, tmp_path / "a", tmp_path / "b")
    documents = {
        (document["id"], document["text"], document["source"])
        for document in texts_in(tmp_path / "b")
    }
    assert documents == {(id_, text, kind or "DataFrame") for id_, text, kind in rows}


def test_nanotron_folders_name_one_tokenizer(spark, root, tmp_path):
    command("convert", "--tokenizer", root / "web/_tokenizer", "--output", tmp_path / "tokenizer")
    for name in ("web", "code"):
        corpus = root / f"{name}.jsonl"
        bpe_spark.encode(spark, corpus, tmp_path / "tokenizer", tmp_path / name, format="nanotron")
    bpe_spark.mix(spark, tmp_path / "web", tmp_path / "mixed", tokens=1000)
    names = {file.read_text().splitlines()[0] for file in tmp_path.glob("*/*.metadata")}
    assert names == {f"{tmp_path}/tokenizer|2"}


@pytest.mark.parametrize(
    "second",
    [{"validation_fraction": 0.02}, {}, {"dropout": 0.5, "format": "llmc"}, {"converted": True}],
    ids=str,
)
def test_no_held_out_text_is_trained_on(spark, root, tmp_path, second):
    options, other = dict(second), tmp_path / "other"
    is_converted = options.pop("converted", False)
    bpe_spark.encode(spark, root / "held.jsonl", TOKENIZER, other, shard_tokens=3000, **options)
    if is_converted:
        bpe_spark.mix(spark, other, other := tmp_path / "converted")
    manifest = bpe_spark.mix(spark, [root / "held", other], tmp_path / "mixed")
    train, held = (
        Counter(document["text"] for document in texts_in(tmp_path / "mixed", split))
        for split in ("train", "validation")
    )
    assert not train & held and len(train) + len(held) == 500 and set(train.values()) == {2}
    left_out = [entry["held_out_documents"] for entry in manifest["sources"].values()]
    assert left_out == [0, 1000 - manifest["documents"]] and left_out[1] > 50


def test_shares_are_met_with_what_is_left_for_training(spark, root, tmp_path):
    bpe_spark.encode(spark, root / "held.jsonl", TOKENIZER, tmp_path / "all")
    sources = [root / "held", tmp_path / "all"]
    manifest = bpe_spark.mix(spark, sources, tmp_path / "out", weights=[1, 3], tokens=20_000)
    drawn = [entry["tokens"] for entry in manifest["sources"].values()]
    assert 5000 <= drawn[0] < 5100 and 15_000 <= drawn[1] < 15_100
    assert sum(drawn) == ShardReader(tmp_path / "out").tokens
    held = {document["text"] for document in texts_in(root / "held", "validation")}
    assert not held & {document["text"] for document in texts_in(tmp_path / "out")}
