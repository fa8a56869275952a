"""One short job over Spark Connect. `make connect` has the others."""

import sys

import pytest

from bpe_spark.commands.arguments import RunArguments
from bpe_spark.commands.run import run_command
from bpe_spark.spark.inline import InlineRunner
from tests.cluster.connect import connect_server
from tests.cluster.processes import Command
from tests.support import contents, make_texts, write_jsonl


@pytest.mark.spark
def test_a_client_without_java_gets_the_bytes_of_one_process(tmp_path):
    corpus = write_jsonl(tmp_path / "a.jsonl", make_texts(100) * 2)
    flags = ("--input", corpus, "--vocab-size", 400, "--workers", 2, "--deduplicate")
    with connect_server(tmp_path) as server:
        run = ("run", *flags, "--output", tmp_path / "remote", "--remote", server.url)
        command = [sys.executable, "-m", "bpe_spark", *run]
        Command(command, tmp_path / "run.log", JAVA_HOME="/a-client-needs-no-java").succeeds()
    options = {"input": corpus, "vocab_size": 400, "deduplicate": True}
    run_command(InlineRunner(), RunArguments(output=tmp_path / "local", **options))
    remote, local = (contents(tmp_path / name) for name in ("remote", "local"))
    assert remote.keys() == local.keys()
    assert {name for name in local if remote[name] != local[name]} <= {"shards/_manifest.json"}
