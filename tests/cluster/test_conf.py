"""The files in conf/ are ones that the commands and Spark accept."""

from pathlib import Path

import click
import pytest

from bpe_spark.cli.main import cli

CONF = Path(__file__).parents[2] / "conf"
PLACES = ("local", "standalone", "yarn", "kubernetes")


def test_every_file_is_covered_here():
    expected = {f"{place}.{kind}" for place in PLACES for kind in ("toml", "properties")}
    expected.add("kubernetes.yaml")  # `make kubernetes` applies it
    assert {path.name for path in CONF.iterdir()} == expected


@pytest.mark.parametrize("command", ["count", "train", "encode", "run"])
@pytest.mark.parametrize("place", PLACES)
def test_a_job_file_gives_a_command_all_that_it_needs(place, command):
    arguments = ["--config", str(CONF / f"{place}.toml")]
    context = cli.commands[command].make_context(command, arguments, click.Context(cli))
    assert context.params["output"]
    assert context.params.get("words") or context.params["input"]
    assert not {"key", "secret"} & context.params["storage_options"].keys()


@pytest.mark.parametrize("place", PLACES)
def test_spark_reads_the_properties(spark, place):
    path, jvm = CONF / f"{place}.properties", spark.sparkContext._jvm
    loaded = jvm.org.apache.spark.util.Utils.getPropertiesFromFile(str(path))
    lines = [line.split() for line in path.read_text().splitlines() if line and line[0] != "#"]
    assert loaded.size() == len(lines)
    for name, value in lines:
        assert name.startswith("spark.")
        assert loaded.apply(name) == value


def test_the_local_job_file_runs(shell, tmp_path):
    root = CONF.parent
    shell.config = CONF / "local.toml"
    flags = ("--input", root / "examples/sample.jsonl", "--output", tmp_path / "out")
    shell("run", *flags).succeeds()
    assert (tmp_path / "out/shards/_manifest.json").exists()
