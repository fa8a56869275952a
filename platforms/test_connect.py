"""Every job and several faults, over Spark Connect."""

import random
import sys
import zlib

import psutil
import pytest
from pyspark.sql import SparkSession

import bpe_spark
from bpe_spark.shards.writing import plan
from bpe_spark.spark import artifacts
from bpe_spark.spark.connect import ConnectRunner
from bpe_spark.spark.failures import JobError
from platforms.everything import comparable
from tests.cluster.connect import connect_server
from tests.cluster.processes import Command, free_port
from tests.support import contents


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with connect_server(tmp_path_factory.mktemp("connect")) as command:
        yield command


@pytest.fixture
def remote(server):
    session = SparkSession.builder.remote(server.url).create()
    yield session
    session.stop()


@pytest.fixture
def cli(tmp_path):
    def start(*arguments):
        command = [sys.executable, "-m", "bpe_spark", *arguments]
        return Command(command, tmp_path / "command.log", JAVA_HOME="/a-client-needs-no-java")

    return start


def test_everything_gives_the_same_bytes(server, do_everything, expected):
    assert comparable(do_everything(sys.executable, server.url)) == comparable(expected)


def test_training_is_one_job_and_fits_the_slots(remote, expected, tmp_path, monkeypatch, caplog):
    jobs, start = [], ConnectRunner.start
    monkeypatch.setattr(
        ConnectRunner, "start", lambda *arguments: jobs.append(arguments[1]) or start(*arguments)
    )
    options = {"vocab_size": 600, "workers": 3, "connect_timeout": 5}
    bpe_spark.train(remote, words=expected / "words", output=tmp_path, **options)
    assert "Only 2 of 3 slices got a slot" in caplog.text and jobs.count("Training") == 1
    assert contents(tmp_path) == contents(expected / "tokenizer")


@pytest.mark.parametrize("end", ["laddr", "raddr"], ids=["leader", "other slice"])
def test_a_killed_task_costs_no_merge(server, cli, expected, tmp_path, end):
    def victims():
        links = ((p, link) for p in server.family() for link in p.net_connections("tcp"))
        return [p for p, link in links if link.raddr and getattr(link, end).port == port]

    port, output = free_port(), tmp_path / "out"
    train = ("train", "--words", expected / "words", "--ties", "lexical", "--remote", server.url)
    flags = ("--workers", 2, "--checkpoint-seconds", 0, "--driver-port", port)
    command = cli(*train, *flags, "--output", output)
    command.until((output / "_bpe-spark-work/checkpoint.json").exists)
    psutil.Process(victims()[0].pid).kill()
    assert "A slice was lost" in command.succeeds()
    cli(*train, "--output", tmp_path / "alone").succeeds()
    assert contents(output) == contents(tmp_path / "alone")


def test_a_shuffle_in_two_stages_gives_the_same_order(
    remote, corpus, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr(plan, "_LEAST_GROUP_TOKENS", 1)
    monkeypatch.setattr("bpe_spark.mixing.writing._MOST_DIRECT_BUCKETS", 2)
    bpe_spark.encode(
        remote, corpus, expected / "tokenizer", tmp_path, shuffle=True, shard_tokens=9000
    )
    shuffled_twice, shuffled_once = (
        [item["input_ids"].tolist() for item in bpe_spark.ShardReader(folder)]
        for folder in (tmp_path, expected / "shards")
    )
    assert shuffled_twice == shuffled_once


@pytest.fixture(scope="module")
def large():
    """Over gRPC's limit, however it is compressed."""
    return random.Random(0).randbytes(130 << 20)


def test_items_tasks_and_shared_values_need_not_fit_in_a_message(remote, large):
    runner, checksum = ConnectRunner(lambda: remote), zlib.crc32(large)
    items = [large[: 65 << 20], b"", large[65 << 20 :]]
    assert runner.map("items", zlib.crc32, items) == list(map(zlib.crc32, items))
    shared = runner.share(large)
    assert runner.map("shared", lambda _: zlib.crc32(shared.value), [0]) == [checksum]
    received = runner.shuffle("task", lambda _: [], [0], 1, lambda *_: zlib.crc32(large), 1)
    assert received == [checksum]


def test_a_message_over_the_limit_is_named_as_the_cause(remote, large, monkeypatch):
    monkeypatch.setattr(artifacts, "_MOST_BYTES_IN_QUERY", 1 << 30)
    with pytest.raises(JobError, match=r"larger than max \(\d+ vs. \d+.*in a rerun too"):
        ConnectRunner(lambda: remote).map("task", lambda _: len(large), [0])


def test_what_a_client_gets_wrong_is_named(server, cli, corpus, tmp_path):
    """Below /proc/self/cwd, each process has files of its own."""
    count = ("count", "--input", corpus, "--output")
    cli(*count, "/proc/self/cwd/out", "--remote", server.url).fails("executors cannot see it")
    unused = f"sc://127.0.0.1:{free_port()}/;token=hidden-word"
    refused = cli(*count, tmp_path / "a", "--remote", unused)
    refused.fails("Cannot reach Spark Connect at 127.0.0.1")
    assert "hidden-word" not in refused.output
    (tmp_path / "bad.jsonl").write_text('{"text": "a"}\n{"text"\n')
    bad = cli(
        "count",
        "--input",
        tmp_path / "bad.jsonl",
        "--output",
        tmp_path / "b",
        "--remote",
        server.url,
    )
    bad.fails("line 2.*--on-error skip")
