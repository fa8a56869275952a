"""What the release wrote, the working tree accepts, resumes, reads and writes again."""

import gzip
import json
import os
import pickle
import re
import shlex
import shutil
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

import bpe_spark as package
from bpe_spark import Tokenizer
from bpe_spark.storage.inputs import INPUTS_NAME
from tests.release import program
from tests.support import SPARK_PROPERTIES, bpe_spark, contents, make_texts, write_jsonl

pytestmark = pytest.mark.spark

NO_JAVA = os.environ | {"JAVA_HOME": "/no/java/here"}
# What the release did not write, or wrote with less in it or another name for the tokenizer.
NEWER = (INPUTS_NAME, "parent_ids.json", "_tokenizer/tokenizer_config.json", ".ds.metadata")
# The release took the largest group for a baseline, even source code, and ordered samples by it.
OTHER_FIGURES = {"baseline", "cost", "samples", "group_weights", "against_first", "parity"}
REPORT = ("report.html", "report.json")
CALLS = program.CALLS | program.REGEX_CALLS
WORK = "_bpe-spark-work"
PARTS = [Path(program.PROSE, f"part-{number}.jsonl.gz") for number in range(3)]


def write_corpus(folder):
    """Little text, in files that padding makes large enough to be a split each."""
    (folder / program.PROSE).mkdir(parents=True)
    for seed, part in enumerate(PARTS):
        records = [
            {"id": f"{seed}-{row}", "group": "ab"[row % 2], "text": text, "padding": " " * 10_000}
            for row, text in enumerate(make_texts(80, seed))
        ]
        lines = "".join(json.dumps(record) + "\n" for record in records)
        (folder / part).write_bytes(gzip.compress(lines.encode(), compresslevel=0))
    with write_jsonl(folder / program.DIRTY, make_texts(20, seed=9)).open("a") as dirty:
        dirty.write('{"text": "cut sho\n{"text": 5}\n{"text": ""}\n')


@pytest.fixture(scope="module")
def written(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    write_corpus(folder)
    (folder / "job.toml").write_text(program.CONFIG)
    properties = SPARK_PROPERTIES | {
        "spark.master": "local[1]",  # two workers would each compile every kernel
        "spark.python.daemon.module": "bpe_spark.spark.local_daemon",
    }
    release("write_outputs.py", json.dumps(properties), cwd=folder)
    shuffled = json.loads((folder / "finished/shuffled/_manifest.json").read_text())
    assert shuffled["records"]["rejected"]
    return folder


@pytest.fixture(autouse=True)
def out(written, monkeypatch):
    """The release's finished outputs, where it wrote them: some hold their own path."""
    monkeypatch.chdir(written)
    shutil.rmtree("out")
    return shutil.copytree(Path("finished"), Path("out"))


@pytest.fixture(scope="module")
def answers(written):
    return json.loads((written / "answers.json").read_text())


def comparable(folder):
    files = {name: data for name, data in contents(folder).items() if not name.endswith(NEWER)}
    if files.pop("report.html", None):
        files["report.json"] = json.loads(
            files["report.json"],
            object_hook=lambda own: {key: own[key] for key in own.keys() - OTHER_FIGURES},
        )
    for name in (name for name in files if name.endswith("_manifest.json")):
        files[name] = manifest = json.loads(files[name])
        manifest["files"] = [f for f in manifest["files"] if not f["name"].endswith(NEWER + REPORT)]
        for key in ("documents_spelling_special_tokens", "cuts", "cut_documents"):
            manifest.pop(key, None)
        manifest.get("layout", {}).pop("tokenizer_name", None)
        del manifest["xxh3_128"]
    return files


def assert_as_released(name):
    ours, released = comparable(Path("out", name)), comparable(Path("finished", name))
    assert sorted(ours) == sorted(released)
    for file in released:
        assert ours[file] == released[file], file


def stamps(paths):
    """They change when a file is written or replaced, even by the same bytes."""
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in paths}


def succeeds(arguments, **settings):
    done = bpe_spark(*arguments, **settings)
    assert done.returncode == 0, done.stderr
    return done


def interrupted(moment):
    folder = Path("out", moment.partition("/")[0])
    shutil.rmtree(folder)
    return shutil.copytree(Path("interrupted", moment), folder)


@contextmanager
def spoiled(paths):
    """These inputs look unchanged, but a run that reads them again fails."""
    saved = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}

    def write(change):
        for path, (data, modified) in saved.items():
            path.write_bytes(change(data))
            os.utime(path, ns=(modified, modified))

    write(lambda data: data[:100].ljust(len(data), b"\0"))
    try:
        yield
    finally:
        write(bytes)


@pytest.mark.parametrize("name", CALLS)
def test_a_call_accepts_its_finished_output(spark, out, name):
    before, last_rdd = stamps(out.rglob("*")), spark.sparkContext.emptyRDD().id()
    manifest = CALLS[name](spark, f"out/{name}")
    assert manifest == json.loads(Path("finished", name, "_manifest.json").read_text())
    assert stamps(out.rglob("*")) == before
    assert spark.sparkContext.emptyRDD().id() == last_rdd + 1, "It gave Spark work."


@pytest.mark.parametrize("name", program.COMMANDS)
def test_a_command_accepts_its_finished_output_without_java(out, name):
    before = stamps(out.rglob("*"))
    assert "already finished" in succeeds(program.arguments(name), env=NO_JAVA).stderr
    assert stamps(out.rglob("*")) == before


@pytest.mark.parametrize("name", program.CALLS)
def test_a_call_writes_the_same_files_afresh(spark, out, name):
    shutil.rmtree(out / name)
    program.CALLS[name](spark, f"out/{name}")
    assert_as_released(name)


@pytest.mark.parametrize("name", [name for name in program.COMMANDS if name not in program.CALLS])
def test_a_command_writes_the_same_files_afresh(out, name):
    shutil.rmtree(out / name)
    succeeds(program.arguments(name))
    assert_as_released(name)


@pytest.mark.parametrize(
    ("moment", "read", "saved"),
    [
        ("words/step", 1, "1 of 3 splits"),
        ("megatron/parts", 1, "1 of 3 splits"),
        ("shuffled/buckets", 3, "1 of 2 buckets"),
        ("shuffled/shards", 3, r"1 of \d+ shards"),
    ],
)
def test_count_and_encode_resume(spark, caplog, moment, read, saved):
    folder = interrupted(moment)
    shards = [path for path in folder.rglob("shard-*") if WORK not in path.parts]
    assert bool(shards) == moment.endswith("shards")
    before = stamps(shards)
    with spoiled(PARTS[:read]), caplog.at_level("INFO", "bpe_spark"):
        program.CALLS[folder.name](spark, folder)
    assert re.search(f"{saved} are already", caplog.text)
    assert stamps(shards) == before
    assert_as_released(folder.name)


@pytest.mark.parametrize(
    "moment", ["byte-bpe/merges", "wordpiece/merges", "unigram/seeding", "unigram/pruning"]
)
def test_training_resumes(spark, caplog, moment):
    folder = interrupted(moment)
    saved = json.loads((folder / WORK / "checkpoint.json").read_text())
    assert saved.get("is_seeding", False) == moment.endswith("seeding")
    with spoiled(PARTS), caplog.at_level("INFO", "bpe_spark"):
        program.CALLS[folder.name](spark, folder)
    point = f"merge {len(saved['merges'])}" if "merges" in saved else f"round {saved['round']}"
    assert f"from the checkpoint at {point}." in caplog.text
    assert_as_released(folder.name)


def test_an_extension_resumes(spark, caplog):
    folder = interrupted("extended/merges")
    with caplog.at_level("INFO", "bpe_spark"):
        CALLS["extended"](spark, folder)
    assert "from the checkpoint at merge" in caplog.text
    assert_as_released("extended")


@pytest.mark.parametrize("moment", ["regex/merges", "regex-shards/parts"])
def test_a_run_with_a_regex_resumes_in_its_own_dialect(spark, caplog, moment):
    folder = interrupted(moment)
    with caplog.at_level("INFO", "bpe_spark"):
        CALLS[folder.name](spark, folder)
    assert "Resuming the unfinished run" in caplog.text
    ours, released = contents(folder), contents(Path("finished", folder.name))
    names = [name for name in released if name.endswith(("bpe-spark.json", ".bin"))]
    assert names and all(ours[name] == released[name] for name in names)


def test_new_files_are_appended(spark, tmp_path):
    new, before = (
        write_jsonl(tmp_path / "new.jsonl", ["one", "two"]),
        stamps(Path("out/npy").glob("*.npy")),
    )
    for _ in range(2):
        manifest = package.encode(
            spark,
            [program.PROSE, new],
            "out/byte-bpe",
            "out/npy",
            format="npy",
            shard_tokens=20_000,
            append=True,
        )
        assert manifest["documents"] == 242 and stamps(before) == before
    assert "intact" in succeeds(["verify", "out/npy"]).stdout


def test_a_changed_file_stops_an_append(spark):
    times = PARTS[1].stat()
    PARTS[1].touch()
    try:
        with pytest.raises(package.BpeSparkError, match=r"part-1.jsonl.gz has changed"):
            package.encode(
                spark,
                program.PROSE,
                "out/byte-bpe",
                "out/npy",
                format="npy",
                shard_tokens=20_000,
                append=True,
            )
    finally:
        os.utime(PARTS[1], ns=(times.st_atime_ns, times.st_mtime_ns))


def test_every_format_is_mixed(spark):
    folders = [f"out/{name}" for name in program.FORMATS]
    manifest = package.mix(spark, folders, "out/mixed")
    assert manifest["documents"] == 240 * len(folders)
    documents = Counter(item["input_ids"].tobytes() for item in package.ShardReader("out/mixed"))
    assert documents == Counter(
        [item["input_ids"].tobytes() for item in package.ShardReader("out/npy")] * 6
    )


def test_a_regex_keeps_its_pieces():
    pieces = Tokenizer.load("out/regex-table").pieces("a\U000323b0 river\n")
    assert [data.decode() for data, _ in pieces] == ["a\U000323b0", " ", "river", "\n"]


def test_a_command_resumes():
    folder = interrupted("run/merges")
    saved = json.loads((folder / "tokenizer" / WORK / "checkpoint.json").read_text())
    tables = stamps(folder.glob("words-*/*"))
    said = succeeds(program.arguments("run")).stderr
    assert f"from the checkpoint at merge {len(saved['merges'])}." in said
    assert tables and stamps(tables) == tables
    assert_as_released("run")


@pytest.mark.parametrize("query", program.QUERIES)
def test_a_command_prints_what_it_printed(answers, query):
    assert succeeds(shlex.split(query), env=NO_JAVA).stdout == answers[query]


def test_verify_finds_every_output_intact():
    for name in ("run", "shuffled", "evaluation"):
        assert "intact" in succeeds(["verify", f"out/{name}"], env=NO_JAVA).stdout


def test_tokenizers_and_shards_open(answers):
    for name, each in program.open_objects().items():
        assert program.use(each) == answers[name], name


@pytest.mark.parametrize("name", [*program.MODELS, *program.FORMATS, "packed", "windows"])
def test_a_pickle_opens(out, answers, name):
    assert program.use(pickle.loads((out / "pickles" / name).read_bytes())) == answers[name]


def test_saved_stages_load(spark, answers):
    assert program.use_stages(spark) == answers["stages"]


def test_stages_fitted_afresh_give_the_same_rows(spark, out, answers):
    shutil.rmtree(out / "stages")
    program.save_stages(spark)
    assert program.use_stages(spark) == answers["stages"]
