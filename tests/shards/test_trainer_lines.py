"""The trainers' lines that end a command. `make interop` runs them with the trainers."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy
import pyarrow.parquet as pq
import pytest

import bpe_spark
from bpe_spark.cli.next_steps import tell_how_to_read
from bpe_spark.storage import Location
from tests.shards.building import encode, make_texts, make_tokenizer, write_jsonl

TEXTS, TOKENIZER, ODD_NAME = make_texts(300), make_tokenizer(300), 'it\'s "here"'


@pytest.fixture
def told(caplog):
    def told(folder):
        """Give each line without its label."""
        caplog.clear()
        with caplog.at_level("INFO", "bpe_spark"):
            tell_how_to_read(folder)
        return [message.partition(": ")[2] for message in caplog.messages]

    return told


@pytest.fixture
def write(build, tmp_path):
    def write(name=ODD_NAME, texts=TEXTS, scheme="", **options):
        output, options = f"{scheme}{tmp_path}/{name}", {"validation_fraction": 0.2} | options
        return build(texts, tokenizer=TOKENIZER, output=Location.of(output), **options)

    return write


def test_the_lines_for_python_read_the_training_split(write, told):
    folder = write(format="npy")
    ours, theirs = (eval(line, {"bpe_spark": bpe_spark, "numpy": numpy}) for line in told(folder))
    assert 0 < len(ours) < len(TEXTS) and len(theirs) == ours.tokens


@pytest.mark.parametrize("name", [ODD_NAME, "plain"])
def test_a_shell_gives_megatron_each_shard_with_its_weight(write, told, name):
    flags = told(folder := write(name, shard_tokens=500))[1]
    assert ("jq" in flags) == (name == "plain")
    if name == "plain" and not shutil.which("jq"):
        pytest.skip("jq is not installed")
    expected = []
    for flag, split in ("--train-data-path", "train"), ("--valid-data-path", "validation"):
        expected.append(flag)
        for file in sorted(Path(folder.url, split).glob("*.bin")):
            expected += [str(file.stat().st_size // 2), str(file.with_suffix(""))]
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {flags}"], text=True)
    assert words.splitlines() == expected


@pytest.mark.parametrize(
    ("width", "flags"), [("uint16", ["-i", "-j"]), ("uint32", ["--input_bin", "--input_val_bin"])]
)
def test_each_of_llmcs_programs_gets_its_flags(write, told, width, flags):
    folder = write(format="llmc", width=width)
    words = shlex.split(told(folder)[1])[:4]
    assert words[::2] == flags
    assert words[1::2] == [f"{folder}/{split}/shard-*.bin" for split in ("train", "validation")]


def test_streamings_cache_follows_the_output(write, told):
    def line(texts):
        return told(write(texts=texts, scheme="memory://", format="mds"))[1]

    first, second = (
        eval(line(texts), {"StreamingDataset": dict, "batch_size": 2})
        for texts in (TEXTS, TEXTS[1:])
    )
    assert first["remote"] == second["remote"] and first["local"] != second["local"]


def test_the_dataset_card_lists_the_splits_and_changes_with_them(tmp_path):
    out, cards = tmp_path / "out", []
    for number in range(2):
        write_jsonl(tmp_path / f"in/{number}.jsonl", TEXTS[number::2])
        options = {"format": "parquet", "validation_fraction": 0.2, "append": True}
        manifest = encode(tmp_path / "in", out, TOKENIZER, **options)
        cards.append(json.loads((out / ".huggingface.yaml").read_text()))
    documents = {
        files["split"]: pq.read_table(list(out.glob(files["path"]))).num_rows
        for files in cards[1]["configs"][0]["data_files"]
    }
    assert documents == {name: split["documents"] for name, split in manifest["splits"].items()}
    assert cards[0] != cards[1] and pq.read_table(out).num_rows == len(TEXTS)


def test_an_older_folder_is_not_offered_to_trl(told):
    *_, last = told(Location.of(Path(__file__).parents[1] / "stored/v3/shards/parquet"))
    assert "SFTTrainer" not in last
