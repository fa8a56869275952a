import json
import os
import shutil
import subprocess
import sys

import pytest

from bpe_spark import Tokenizer
from tests.support import ROOT, SAMPLE, bpe_spark, contents, sample_texts

# Any attempt to start Spark fails here, with a message about Java.
NO_JAVA = {**os.environ, "JAVA_HOME": "/no/java/here"}


def assert_refused(result, *phrases):
    assert result.returncode != 0
    assert result.stderr.count("\n") == 1, result.stderr
    for phrase in phrases:
        assert phrase in result.stderr


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    result = bpe_spark("run", "--input", SAMPLE, "--output", folder, "--vocab-size", 500)
    assert result.returncode == 0, result.stderr
    passing = ("Saving Spark", "Warning: ")
    lines = [line for line in result.stderr.splitlines() if not line.startswith(passing)]
    openings = [line.split()[0] for line in lines if not line.endswith(("left.", "so far."))]
    assert " ".join(openings) == "Counted Trained Encoded Wrote The Read Or"
    return folder


def test_decode_gives_back_every_document(demo_run):
    lines = bpe_spark("decode", demo_run, env=NO_JAVA).stdout.splitlines()
    assert [json.loads(line)["text"] for line in lines] == sample_texts()


def test_verify_finds_a_changed_byte(demo_run, tmp_path):
    assert bpe_spark("verify", demo_run, env=NO_JAVA).stdout.count("intact") == 3
    shards = shutil.copytree(demo_run / "shards", tmp_path / "shards")
    (shard,) = shards.glob("*.bin")
    shard.write_bytes(b"\1\1" + shard.read_bytes()[2:])
    assert_refused(bpe_spark("verify", shards), shard.name, "damaged")


def test_verify_finds_shards_of_another_tokenizer(demo_run, tmp_path):
    mixed = shutil.copytree(
        demo_run, tmp_path / "mixed", ignore=shutil.ignore_patterns("tokenizer")
    )
    shutil.copytree(ROOT / "tests/stored/v1/tokenizers/byte-bpe", mixed / "tokenizer")
    assert_refused(bpe_spark("verify", mixed), "another tokenizer")


def test_tokenize_shows_pieces_as_harmless_text(demo_run):
    text = "The river\x1b[2J 河"
    ids = Tokenizer.load(demo_run / "tokenizer").encode(text)
    shown = bpe_spark("tokenize", "--tokenizer", demo_run / "tokenizer", text, env=NO_JAVA).stdout
    assert shown.startswith('"The"')
    assert shown.endswith(f"IDs: {ids}\n")
    assert "\x1b" not in shown
    piped = bpe_spark("tokenize", "--tokenizer", demo_run / "tokenizer", "--json", "-", input=text)
    assert json.loads(piped.stdout)["ids"] == ids


def test_the_same_command_skips_and_another_is_refused(demo_run):
    before, command = (
        contents(demo_run),
        ["run", "--input", SAMPLE, "--output", demo_run, "--vocab-size"],
    )
    again = bpe_spark(*command, 500, env=NO_JAVA)
    assert (again.returncode, again.stderr.count("already finished")) == (0, 3)
    other = bpe_spark(*command, 501, env=NO_JAVA)
    assert other.returncode == 1
    assert "vocab size was 500 and is now 501" in other.stderr
    assert contents(demo_run) == before


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("count --input {sample}", "Spark needs Java 17"),
        ("count --input {sample}.missing", "sample.jsonl.missing"),
        ("count --input {sample} --pattern gpt4", "no pattern named"),
        ("train --input {sample} --vocab-size 256", "at least 257"),
        ("train --vocab-size 300", "either --words or --input"),
        ("train --words {out}/shards --vocab-size 300", "not a word table"),
        ("train --words {out} --vocab-size 300", "Did you mean"),
        ("encode --input {sample} --tokenizer {out}/tokenizer --eos </s>", "</s>"),
        ("run --input {sample} --vocab-size 300 --eos </s>", "--special-token"),
        ("run --input {sample} --vocab-size 65537 --dtype uint16", "do not fit"),
    ],
)
def test_refusals_come_before_spark(demo_run, tmp_path, arguments, phrase):
    words = [word.format(sample=SAMPLE, out=demo_run) for word in arguments.split()]
    assert_refused(bpe_spark(*words, "--output", tmp_path / "new", env=NO_JAVA), phrase)


def test_flags_override_the_config_file(demo_run, tmp_path):
    config = tmp_path / "job.toml"
    config.write_text(f'input = "{SAMPLE}"\nformat = "megatron"\n[run]\nvocab_size = 501\n')
    command = ["run", "--config", config, "--output", demo_run]
    assert "is now 501" in bpe_spark(*command, env=NO_JAVA).stderr
    assert bpe_spark(*command, "--vocab-size", 500, env=NO_JAVA).returncode == 0


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("vocab-sise = 300", "Did you mean 'vocab-size'?"),
        ("[count]\nformat = 'npy'", "[count]: there is no key 'format'"),
        ("workers = 2.5", "workers cannot be 2.5"),
        ("pattern = ", "line 1"),
    ],
)
def test_a_bad_config_file_is_refused(tmp_path, content, phrase):
    (tmp_path / "job.toml").write_text(content + "\n")
    assert_refused(bpe_spark("count", "--config", tmp_path / "job.toml"), "job.toml", phrase)


def test_a_training_loop_imports_neither_spark_nor_the_readers_of_inputs(demo_run):
    program = (
        "import sys, bpe_spark;"
        f"bpe_spark.ShardReader({str(demo_run / 'shards')!r})[0];"
        "print(sorted({'pyspark', 'numba', 'bpe_spark.readers.content'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_help_and_loading_a_tokenizer_import_nothing_heavy(demo_run):
    program = (
        "import sys, bpe_spark, bpe_spark.cli.main;"
        f"bpe_spark.Tokenizer.load({str(demo_run / 'tokenizer')!r});"
        "print(sorted({'pyspark', 'numba', 'pyarrow'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize(
    "hazard",
    [
        "exec('interrupt()')",
        "type('Finalized', (), {'__del__': interrupt})()",
        "type('Owner', (), {'field': type('Named', (), {'__set_name__': interrupt})()})",
    ],
)
def test_ctrl_c_is_heard_in_what_an_import_runs(tmp_path, hazard):
    """Python would exit by the signal, ignore the interrupt, or raise a RuntimeError for it."""
    (tmp_path / "program.py").write_text(
        "import signal, time\n"
        "from bpe_spark.cli.main import cli, main\n"
        "interrupt = lambda *_: signal.raise_signal(signal.SIGTERM)\n"
        f"cli.command('slow')(lambda: (bool({hazard}), time.sleep(60)))\n"
        "main(['slow'])\n"
    )
    command = [sys.executable, "-m", "program"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr.strip()[:18]) == (130, "Error: Interrupted")
